import time
from collections import Counter
from functools import cache

import numpy as np
import pytest

from broker import BadRequest
from workers.games import Game, load_game
from workers.players.alphabeta import best_move, deepen
from workers.players.alphabeta_kernel import WIN
from workers.players.players import find_anchor


class Plain(Game):
    """A built-in game, seen only through its plain methods."""

    def __init__(self, game):
        vars(self).update(policy_shape=game.policy_shape, max_moves=game.max_moves)
        for method in ("initial", "to_move", "legal", "play", "outcome", "planes", "material"):
            setattr(self, method, getattr(game, method))

    initial = to_move = legal = play = outcome = planes = None


def minimax(game, state, depth):
    """The first player's value of each move."""

    @cache
    def value(state, ply):
        if game.outcome(state) is not None:
            return game.outcome(state) * (WIN - ply)
        if ply == depth:
            return game.material(state)
        values = [value(game.play(state, action), ply + 1) for action in game.legal(state)]
        return min(values) if game.to_move(state) else max(values)

    return {action: value(game.play(state, action), 1) for action in game.legal(state)}


def random_game(game, seed):
    rng, states = np.random.default_rng(seed), [game.initial()]
    while game.outcome(states[-1]) is None:
        states.append(game.play(states[-1], rng.choice(game.legal(states[-1]))))
    return states[:-1]


def after(game, moves, state=None):
    state = state or game.initial()
    for text in moves.split():
        state = game.play(state, game.parse_move(state, text))
    return state


def assert_agrees_with_minimax(game, state, depth):
    values = minimax(game, state, depth)
    best = (min if game.to_move(state) else max)(values.values())
    compiled, plain = (
        best_move(rules, state, depth, np.random.default_rng(7)) for rules in (game, Plain(game))
    )
    assert compiled == plain
    assert compiled.value == values[compiled.action] == best


@pytest.mark.parametrize(
    ("name", "depth", "stride"),
    [("tictactoe", 6, 2), ("reversi", 1, 5), ("reversi", 3, 11), ("tablut", 2, 50)],
)
def test_both_searches_agree_with_minimax(name, depth, stride):
    game = load_game(name)
    for seed in range(3):
        for state in random_game(game, seed)[::-stride]:
            assert_agrees_with_minimax(game, state, depth)


def test_a_side_that_moves_twice_chooses_for_itself_twice():
    game, found = load_game("reversi"), 0
    for seed in range(20):
        states = random_game(game, seed)
        for n in range(1, len(states) - 1):
            if game.to_move(states[n]) == game.to_move(states[n + 1]):
                assert_agrees_with_minimax(game, states[n - 1], 4)
                found += 1
    assert found >= 3


def test_repetition_is_a_draw_that_the_side_behind_takes():
    game = load_game("tablut")
    rows = [".........", ".B.......", *["........."] * 2, "...WKW...", *["........."] * 4]
    state = after(game, "d5-d6 b2-b3 d6-d5", game.from_board(rows, 0))
    for depth in (1, 2, 3):
        assert_agrees_with_minimax(game, state, depth)
    best = best_move(game, state, 3, np.random.default_rng(0))
    assert (game.format_move(state, best.action), best.value) == ("b3-b2", 0)


def test_the_sooner_win_is_taken():
    game = load_game("tictactoe")
    state = after(game, "a1 b1 a2 c2")  # a3 wins now, and b2 two plies later
    for seed in range(10):
        best = best_move(game, state, 5, np.random.default_rng(seed))
        assert (game.format_move(state, best.action), best.value) == ("a3", WIN - 1)


def test_ties_are_broken_evenly_and_by_the_seed():
    game, anchor = load_game("tictactoe"), find_anchor("alphabeta:2")
    moves, again = (
        anchor.moves(game, [game.initial()] * 900, np.random.default_rng(1)) for _ in range(2)
    )
    assert moves == again
    assert all(60 < Counter(moves)[square] < 140 for square in range(9))


@pytest.mark.parametrize("wrap", [lambda game: game, Plain])
def test_a_deadline_ends_a_search_too_deep_to_finish(wrap):
    game, rng = wrap(load_game("tablut")), np.random.default_rng(0)
    with pytest.raises(TimeoutError):
        best_move(game, game.initial(), 30, rng, time.monotonic() + 0.05)
    assert deepen(game, game.initial(), rng, deadline=0).action in game.legal(game.initial())


@pytest.mark.parametrize("name", ["alphabeta", "alphabeta:0", "alphabeta:x", "alphabeta:65"])
def test_a_bad_depth_is_explained(name):
    with pytest.raises(BadRequest, match="depth from 1 to 64"):
        find_anchor(name)

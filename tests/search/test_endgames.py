"""With more simulations than nodes, play is as good as minimax, whatever the network says."""

import numpy as np
import pytest

from tests.support.games import TwoRoads, variant
from workers.arena.human import HumanGame
from workers.arena.match import Match
from workers.arena.score import Results
from workers.games import Game, load_game
from workers.players.alphabeta import best_move
from workers.players.players import NetworkPlayer, find_anchor
from workers.search.evaluation import Evaluation
from workers.search.search import SearchSettings, search


class Graph(Game):
    """Random positions and moves, with cycles, extra turns and many draws."""

    policy_shape = (24,)

    def __init__(self, rng):
        self.max_moves, size = int(rng.integers(1, 7)), int(rng.integers(5, 40))
        widths = [rng.choice([2, 3, 24]), *rng.integers(1, 4, size - 1)]
        self.moves = [rng.integers(1, size, width).tolist() for width in widths]
        self.sides_to_move = rng.integers(2, size=size).tolist()
        self.outcomes = [None, *rng.choice([None] * 8 + [1, 0, 0, -1], size - 1)]

    def initial(self):
        return 0

    def to_move(self, state):
        return self.sides_to_move[state]

    def legal(self, state):
        return list(range(len(self.moves[state])))

    def play(self, state, action):
        return self.moves[state][action]

    def outcome(self, state):
        return self.outcomes[state]

    def planes(self, state):
        return np.full((1, 1, 1), state, np.uint8)


def solve(game, state, moves_left):
    """The first player's outcome under perfect play, and the size of the tree."""
    outcome = game.outcome(state)
    if outcome is not None or not moves_left:
        return outcome or 0, 1
    below = [solve(game, game.play(state, action), moves_left - 1) for action in game.legal(state)]
    outcomes, sizes = zip(*below, strict=True)
    return (min if game.to_move(state) else max)(outcomes), 1 + sum(sizes)


def flat(leaves):
    return Evaluation(np.zeros(len(leaves.actions)), np.zeros(len(leaves.planes)))


def misleading(rng):
    return lambda leaves: Evaluation(
        rng.normal(0, 30, len(leaves.actions)), rng.choice([-1, 1], len(leaves.planes))
    )


def assert_perfect(game, state, moves_left, rng):
    best, nodes = solve(game, state, moves_left)
    settings = SearchSettings(nodes, rng.random() < 0.5, *rng.choice([1, 2, 16], 3).tolist())
    network = flat if rng.random() < 0.5 else misleading(rng)
    (choice,) = search(game, [state], network, settings, rng, [moves_left])
    anchor = best_move(game, state, 8, rng, moves_left=moves_left)
    sign = 1 - 2 * game.to_move(state)
    ends = {a: solve(game, game.play(state, a), moves_left - 1)[0] for a in game.legal(state)}
    for action in {choice.action, anchor.action, *choice.legal[choice.policy > 0].tolist()}:
        assert ends[action] == best
    if sum(end != -sign for end in ends.values()) > 1:  # a forced move is not looked into
        assert choice.value == best * sign
    return best


def test_random_small_games():
    outcomes = set()
    for seed in range(1000):
        game = Graph(rng := np.random.default_rng(seed))
        outcomes.add(assert_perfect(game, 0, game.max_moves, rng))
    assert outcomes == {1, 0, -1}


@pytest.mark.parametrize(("name", "plies"), [("tictactoe", 6), ("reversi", 6), ("tablut", 2)])
def test_the_last_moves_of_the_compiled_games(name, plies):
    game, rng = load_game(name), np.random.default_rng(0)
    for _ in range(12):
        states = [game.initial()]
        while game.outcome(states[-1]) is None:
            states.append(game.play(states[-1], int(rng.choice(game.legal(states[-1])))))
        back = int(rng.integers(1, min(plies, len(states) - 1) + 1))
        assert_perfect(game, states[-1 - back], int(rng.integers(1, plies + 1)), rng)


def test_a_draw_is_held_against_perfect_play():
    """The first player only draws by taking the last one."""
    game = variant(pile=10, outcome=lambda self, state: None if state[0] else state[1] - 1)()
    match = Match(game, NetworkPlayer("flat", flat, 600), find_anchor("alphabeta:12"), 2, opening=0)
    assert match.play().total == Results(0, 2, 0)


@pytest.mark.parametrize(("own_cap", "cap"), [(5, None), (99, 4)])
def test_a_match_is_searched_to_its_cap(own_cap, cap):
    game, player = variant(TwoRoads, max_moves=own_cap)(), NetworkPlayer("flat", flat, 99)
    assert Match(game, player, player, 1, opening=0, max_moves=cap).play().total == Results(1, 0, 0)


@pytest.mark.parametrize(("cap", "verdict"), [(4, "You lose."), (3, "It is a draw.")])
def test_a_person_is_played_to_the_cap(capsys, cap, verdict):
    game = variant(TwoRoads, max_moves=cap)()
    rng = np.random.default_rng(0)
    HumanGame(game, NetworkPlayer("flat", flat, 99), 1, rng, ask=lambda prompt: "0").play()
    assert capsys.readouterr().out.endswith(f"{verdict}\n")


def test_without_a_cap_the_longer_win_will_do():
    (choice,) = search(TwoRoads(), [(0, None)], flat, SearchSettings(99, noise=False))
    assert (choice.action, choice.value) == (0, 1)

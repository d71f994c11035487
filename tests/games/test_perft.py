"""Published counts of move sequences, and the same games in OpenSpiel."""

import random
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pyspiel
import pytest

from workers.games import load_game


def perft(game, state, depth):
    """How many sequences have each length from 1 to `depth`, through the search's own arrays."""
    capacity = 500_000
    states, level, counts = game.state_array([state], capacity), np.zeros(1, np.int32), []
    while True:
        parents, actions = [], []
        for slots in np.array_split(level, len(level) // 5000 + 1):
            seen = states.observe(slots)
            parents.append(np.repeat(slots, np.diff(seen.offsets)))
            actions.append(seen.actions)
        counts.append(sum(map(len, actions)))
        if len(counts) == depth:
            return counts
        level = np.arange(counts[-1], dtype=np.int32) + level[-1] + 1
        assert level[-1] < capacity
        states.step(np.concatenate(parents), np.concatenate(actions), level)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("tablut", [56, 4408, 248_456, 19_159_224]),
        ("reversi", [4, 12, 56, 244, 1396, 8200, 55_092, 390_216, 3_005_320]),
    ],
)
def test_perft(name, counts):
    game = load_game(name)
    assert perft(game, game.initial(), len(counts)) == counts


def test_tictactoe_has_its_known_games_and_positions():
    game = load_game("tictactoe")

    @cache
    def endings(state):
        if (outcome := game.outcome(state)) is not None:
            return Counter([outcome])
        return sum((endings(game.play(state, action)) for action in game.legal(state)), Counter())

    assert endings(game.initial()) == {1: 131_184, -1: 77_904, 0: 46_080}
    assert endings.cache_info().currsize == 5478


CONNECT_FOUR = f"{Path(__file__).parents[2]}/examples/connect_four.py:ConnectFour"
OTHELLO_PASS = 64


@pytest.mark.parametrize(
    ("name", "their_name"),
    [("tictactoe", "tic_tac_toe"), ("reversi", "othello"), (CONNECT_FOUR, "connect_four")],
)
def test_random_games_go_as_in_openspiel(name, their_name):
    game, their_game = load_game(name), pyspiel.load_game(their_name)
    chooser, passes = random.Random(0), 0
    for _ in range(200):
        state, theirs = game.initial(), their_game.new_initial_state()
        while not theirs.is_terminal():
            if theirs.legal_actions() == [OTHELLO_PASS]:
                theirs.apply_action(OTHELLO_PASS)
                passes += 1
            assert game.outcome(state) is None
            assert game.to_move(state) == theirs.current_player()
            assert game.legal(state) == theirs.legal_actions()
            action = chooser.choice(game.legal(state))
            state = game.play(state, action)
            theirs.apply_action(action)
        assert game.outcome(state) == theirs.returns()[0]
    assert (passes > 0) == (name == "reversi")


@pytest.mark.parametrize("name", ["tictactoe", "reversi"])
def test_the_first_plane_holds_the_movers_pieces(name):
    game = load_game(name)
    action = game.legal(game.initial())[0]
    state = game.play(game.initial(), action)
    assert game.planes(state).reshape(2, -1)[:, action].tolist() == [0, 1]

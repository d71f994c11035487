import numpy as np
import pytest

from tests.support.games import Nim, variant
from workers.games import BUILT_IN, load_game
from workers.games.fingerprint import fingerprint

NIM = Nim()


def test_fingerprints_stay_those_that_runs_have_stored():
    assert {name: fingerprint(load_game(name)) for name in BUILT_IN} == {
        "tablut": "38dfcc0b17f9f6d8",
        "reversi": "b1bd49719b99ee36",
        "tictactoe": "031c1797c1e0c9ed",
    }


def test_the_same_rules_written_otherwise_are_the_same_game():
    other = variant(
        name="matches",
        sides=("ann", "bob"),
        legal=lambda _, state: np.array(NIM.legal(state)[::-1], np.int16),
        planes=lambda _, state: NIM.planes(state).astype(bool),
        to_move=lambda _, state: bool(state[1]),
        outcome=lambda _, state: None if state[0] else float(NIM.outcome(state)),
    )
    assert fingerprint(other()) == fingerprint(NIM)


@pytest.mark.parametrize(
    "change",
    [
        {"outcome": lambda _, state: NIM.outcome(state) and -NIM.outcome(state)},
        {"outcome": lambda _, state: NIM.outcome(state) and min(NIM.outcome(state), 0)},
        {"legal": lambda _, state: [0] if state == (4, 1) else NIM.legal(state)},
        {"planes": lambda _, state: NIM.planes(state)[:, ::-1]},
        {"planes": lambda _, state: NIM.planes(state).reshape(1, 4, 3)},
        {"to_move": lambda _, state: 0},
        {"max_moves": 13},
        {"policy_shape": (4,)},
    ],
)
def test_other_behaviour_is_another_game(change):
    assert fingerprint(variant(**change)()) != fingerprint(NIM)


def test_a_game_without_end_takes_a_bounded_number_of_moves():
    played = []
    endless = variant(max_moves=10**30, play=lambda _, state, action: played.append(1) or state)
    assert fingerprint(endless()) != fingerprint(NIM)
    assert len(played) < 3000

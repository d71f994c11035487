"""A slip in a user's game is named, with its position and value, and a sound game passes."""

import random
import re
import subprocess
import time

import numpy as np
import pytest

from broker import BadRequest
from tests.games import sound
from tests.support.games import Nim, variant
from tests.support.processes import PLYFLEET
from workers.games import Symmetry, load_game, square_symmetries
from workers.games.checked import CheckedGame
from workers.games.checks import check_game
from workers.players.players import NetworkPlayer, find_anchor
from workers.search.evaluation import Evaluation

SOUND = ["Nim", "Othello", "Sowing", "Thrifty", "Ring", "Heaps", "Misere"]
NIM = Nim()
ANSWERS = [
    ("outcome", (0, 1), 1e-4, "0.0001"),
    ("outcome", (0, 0), 2, "2"),
    ("outcome", (0, 1), True, "True"),
    ("outcome", (0, 1), float("nan"), "nan"),
    ("outcome", (0, 1), np.array([1, -1]), "[1, -1]"),
    ("planes", (8, 1), np.full((1, 3, 4), -1, np.int8), "-1"),
    ("planes", (8, 1), np.full((1, 3, 4), 256), "256"),
    ("planes", (8, 1), np.full((1, 3, 4), 0.5), "0.5"),
    ("planes", (8, 1), np.full((1, 3, 4), np.nan), "nan"),
    ("planes", (8, 1), np.zeros((1, 4, 3), np.uint8), "(1, 4, 3)"),
    ("planes", (8, 1), [[[0], [0, 0]]], "[[[0], [0, 0]]]"),
    ("to_move", (8, 1), -1, "-1"),
    ("legal", (8, 1), [1, 1, 0], "[1, 1, 0]"),
    ("legal", (8, 1), [-1], "[-1]"),
    ("legal", (8, 1), [0.0], "[0.0]"),
    ("legal", (8, 1), [], "[]"),
]


def slipping(method, position, answer):
    """Nim, with one wrong answer."""

    def slip(self, state):
        return answer if state == position else getattr(NIM, method)(state)

    return variant(**{method: slip})()


def naming(method, position, value):
    return re.escape(f"{method}() of nim gave {value} at the position {position}")


def flat(leaves):
    return Evaluation(np.zeros(len(leaves.actions)), np.zeros(len(leaves.planes)))


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_game_passes(name):
    assert load_game(f"tests.games.sound:{name}").name == name.lower()


@pytest.mark.parametrize(
    ("method", "position", "answer", "value"),
    [*ANSWERS, ("material", (8, 1), None, "None"), ("render", (8, 1), None, "None")],
)
def test_a_wrong_answer_in_one_position_is_named_at_the_start(method, position, answer, value):
    with pytest.raises(BadRequest, match=naming(method, position, value)):
        check_game(slipping(method, position, answer))


@pytest.mark.parametrize(("method", "position", "answer", "value"), ANSWERS)
def test_a_search_names_it_too(method, position, answer, value):
    game = CheckedGame(slipping(method, position, answer))
    with pytest.raises(BadRequest, match=naming(method, position, value)):
        NetworkPlayer("flat", flat, 1000).moves(game, [(9, 0), (8, 1), (4, 0)], None)


def test_a_failure_is_named_with_its_line():
    game = variant(play=lambda self, state, action: NIM.play(state, action % (state[0] - 8)))()
    with pytest.raises(
        BadRequest, match=r"play\(\) of nim failed for \d at .*\(8, 1\), in line \d+ of test_checks"
    ):
        check_game(game)


class Listed(Nim):
    def initial(self):
        return list(super().initial())

    def play(self, state, action):
        return list(super().play(state, action))


@pytest.mark.parametrize(
    "method",
    ["play", "to_move", "legal", "outcome", "planes", "material", "format_move", "render"],
)
def test_a_method_that_changes_one_state_is_named(method):
    def careless(self, state, *arguments):
        answer = getattr(Listed(), method)(state, *arguments)
        if state == [5, 1]:
            state[1] = 0
        return answer

    with pytest.raises(BadRequest, match=rf"^{method}\(\).* at the position \[5, 1\]"):
        check_game(variant(Listed, **{method: careless})())


class SharedHistory(Nim):
    """A repeated position is a draw, but all states have one list of them."""

    def initial(self):
        return self.pile, 0, []

    def play(self, state, action):
        state[2].append(following := super().play(state, action))
        return *following, state[2]

    def outcome(self, state):
        return 0 if state[2].count(state[:2]) > 1 else super().outcome(state)


class CountingOnItself(Nim):
    def initial(self):
        self.moves = 0
        return super().initial()

    def play(self, state, action):
        self.moves += 1
        return super().play(state, action)

    def to_move(self, state):
        return self.moves % 2


class Shuffled(Nim):
    dice = random.Random(0)

    def initial(self):
        return self.dice.choice([9, 10]), 0


class Dice(Nim):
    dice = random.Random(0)

    def play(self, state, action):
        return super().play(state, self.dice.randrange(action + 1))


class Coin(Nim):
    dice = random.Random(0)

    def outcome(self, state):
        return None if state[0] else self.dice.choice([1, -1])


@pytest.mark.parametrize(
    ("game", "method"),
    [
        (SharedHistory, "play"),
        (CountingOnItself, "play"),
        (Shuffled, "initial"),
        (Dice, "play"),
        (Coin, "outcome"),
    ],
)
def test_chance_and_hidden_state_are_refused(game, method):
    with pytest.raises(BadRequest, match=rf"^{method}\(\).* the position \(\d+, \d"):
        check_game(game())


def test_a_false_mirror_is_shown_by_an_illegal_move():
    cells, actions = np.arange(12), np.arange(3)
    mirrors = [Symmetry(cells, actions), Symmetry(cells, actions[::-1])]
    with pytest.raises(
        BadRequest, match=r"symmetries\(\)\[1\] is false.*\(1, .\).*\[0\] into \[2\]"
    ):
        check_game(variant(symmetries=lambda self: mirrors)())


def backwards(self):
    """Actions turned the other way from the board, which only quarter turns show."""
    return square_symmetries(self.board_shape, lambda to: np.append(np.argsort(to), len(to)))


def quarter_turn(self):
    """It moves the start, but twice over it does not. The actions are left as they were."""
    return square_symmetries(self.board_shape, lambda to: np.arange(len(to) + 1))[:2]


def unturned_actions(self):
    """Only the swap of two heaps that differ at the start, so that no game leads to its twin."""
    cells = np.arange(9)
    return [Symmetry(cells, cells), Symmetry(cells.reshape(3, 3)[::-1].ravel(), cells)]


def corner_decides(self, state):
    return int(state[0][0, 0]) if state[2] == 2 else None


@pytest.mark.parametrize(
    "game",
    [
        variant(sound.Othello, symmetries=backwards),
        variant(sound.Heaps, symmetries=unturned_actions),
        variant(sound.Othello, outcome=corner_decides),
        variant(sound.Othello, symmetries=quarter_turn),
        variant(symmetries=lambda self: self.with_mirror(lambda action: action % 2)),
    ],
)
def test_a_false_symmetry_is_refused(game):
    with pytest.raises(BadRequest, match=r"symmetries\(\)\[\d\]"):
        check_game(game())


def test_a_busy_machine_finds_a_false_symmetry_all_the_same(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 4 * time.thread_time())
    with pytest.raises(BadRequest, match=r"symmetries\(\)\[\d\]"):
        check_game(variant(sound.Othello, outcome=corner_decides)())


@pytest.mark.parametrize("method", ["legal", "play", "outcome", "planes", "render"])
def test_a_slow_and_endless_game_is_tried_for_about_a_second(method, monkeypatch):
    clock = [0.0]

    def slow(self, state, *arguments):
        clock[0] += 0.02
        return getattr(sound.Ring(), method)(state, *arguments)

    monkeypatch.setattr(time, "thread_time", lambda: clock[0])
    check_game(variant(sound.Ring, **{method: slow})())
    assert 0.4 < clock[0] < 1.5


@pytest.mark.parametrize("player", [NetworkPlayer("flat", flat, 200), find_anchor("alphabeta:3")])
def test_a_changed_rule_of_a_built_in_game_is_played_by(player):
    game = load_game("tests.games.sound:Misere")
    state = game.initial()
    for square in ("a1", "b2", "b1", "a3", "a2", "c3"):
        state = game.play(state, game.parse_move(state, square))
    [action] = player.moves(game, [state], np.random.default_rng(0))
    assert game.format_move(state, action) != "c1"


def test_names_of_moves_may_differ_by_case_alone():
    game = variant(format_move=lambda self, state, action: "bBc"[action])()
    assert [game.parse_move((9, 0), text) for text in "bBC"] == [0, 1, 2]


RARE = """
from tests.support.games import Nim

class Rare(Nim):
    '''Only always taking one, which random play all but never does, meets the slip.'''
    pile, max_moves = 20, 20
    def initial(self): return 20, 0, 0
    def play(self, state, action): return *super().play(state, action), state[2] + 1
    def outcome(self, state): return 2 if state[2] == 20 else super().outcome(state)
"""


def test_a_command_names_a_slip_that_the_trials_missed(tmp_path):
    (tmp_path / "rare.py").write_text(RARE)
    game = f"{tmp_path}/rare.py:Rare"
    load_game(game)
    match = ["match", "alphabeta:20", "random", "--game", game, "--opening-moves", "0"]
    done = subprocess.run([*PLYFLEET, *match], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: outcome() of rare gave 2 at the position (0, 0, 20);")

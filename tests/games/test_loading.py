"""A user's own game: how it is found, and how a slip in it is reported."""

import sys

import pytest

from broker import BadRequest
from workers.games import IllegalMove, load_game

RACE = """
import numpy as np
from workers import Game

class Race(Game):
    policy_shape = (2,)
    max_moves = 10
    def initial(self): return [0]
    def to_move(self, state): return state[0] % 2
    def legal(self, state): return [0, 1]
    def play(self, state, action): return [state[0] + 1 + 2 * action]
    def outcome(self, state): return 1 if state[0] > 8 else None
    def planes(self, state): return np.full((1, 2, 2), state[0], np.uint8)
"""


def test_a_file_with_six_methods_is_a_whole_game(tmp_path):
    (tmp_path / "random.py").write_text(RACE)
    game = load_game(f"{tmp_path}/random.py:Race")
    assert (game.name, game.board_shape, len(game.symmetries())) == ("race", (1, 2, 2), 1)
    assert game.parse_move([0], "1") == 1
    assert game.render([1]) == "   a b\n 1 1 1\n 2 1 1"
    with pytest.raises(IllegalMove, match="choose from 0, 1"):
        game.parse_move([0], "2")


def test_only_a_built_in_may_have_its_name(tmp_path):
    (tmp_path / "mine.py").write_text(RACE.replace("Race", "TicTacToe"))
    with pytest.raises(BadRequest, match='such as name = "my-tictactoe"'):
        load_game(f"{tmp_path}/mine.py:TicTacToe")
    assert load_game("workers.games.tictactoe:TicTacToe").name == "tictactoe"


def test_a_module_is_found_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "a_race_of_my_own.py").write_text(RACE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    assert load_game("a_race_of_my_own:Race").policy_size == 2


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("policy_shape = (2,)", "policy_shape = 2", "declare policy_shape"),
        ("max_moves = 10", "", "declare max_moves"),
        ("def outcome", "def result", "incomplete; define outcome"),
        ("return [0, 1]", "return [0, 2]", "from 0 to 1"),
        ("return [0, 1]", "return []", "no legal move"),
        ("return [0, 1]", "return 1 / 0", "ZeroDivisionError"),
        ("(1, 2, 2)", "(2, 2)", "planes, rows, columns"),
        ("return 1 if", "return 2 if", "None, 1, 0 or -1"),
        ("return [state[0] + 1 + 2 * action]", "state[0] += 1; return state", "changed the state"),
        ("import numpy", "import nmpy", "cannot import"),
        ("max_moves = 10", "max_moves = 10; name = 'reversi'", "a built-in game's name"),
        ("class Race", "class Chase", "it has Chase"),
        ("Race(Game)", "Race", "subclass of Game"),
    ],
)
def test_a_slip_is_named_at_the_start(tmp_path, right, wrong, complaint):
    (tmp_path / "race.py").write_text(RACE.replace(right, wrong))
    with pytest.raises(BadRequest, match=complaint):
        load_game(f"{tmp_path}/race.py:Race")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("chess", "tablut, reversi, tictactoe"), ("absent.py:Game", "no file"), (":", "no class")],
)
def test_an_unknown_game_is_refused(name, complaint):
    with pytest.raises(BadRequest, match=complaint):
        load_game(name)

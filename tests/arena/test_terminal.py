import numpy as np
import pytest

from broker import BadRequest
from workers.arena.terminal import find_side, play_person
from workers.games import load_game


class FirstMove:
    name = "first move"

    def moves(self, game, states, rng, moves_left):
        return [game.legal(state)[0] for state in states]


@pytest.fixture
def transcript(capsys):
    def play(name, side, *typed):
        lines = list(typed)

        def ask(prompt):
            if not lines:
                raise EOFError
            return lines.pop(0)

        play_person(load_game(name), FirstMove(), side, np.random.default_rng(0), ask)
        return capsys.readouterr().out

    return play


def test_a_bad_move_is_explained_and_asked_again(transcript):
    shown = transcript("tictactoe", 0, "z9", "", "a2", "a1", " B2 ", "c2")
    assert "'z9' is not a square" in shown
    assert "a1 is taken" in shown
    assert shown.endswith("You win.\n")


def test_the_person_can_move_second_and_lose(transcript):
    assert transcript("tictactoe", 1, "a2", "b2").endswith("You lose.\n")


def test_undo_takes_back_a_move_and_its_answer(transcript):
    shown = transcript("tictactoe", 0, "undo", "b2", "moves", "undo", "moves", "quit")
    assert "no move to take back" in shown
    assert shown.index("\nb1 c1 a2 c2 a3") < shown.index("\na1 b1 c1 a2 b2 c2")


def test_the_end_of_input_leaves_the_game(transcript):
    shown = transcript("tablut", 0, "e3-e6", "e3-f3")
    assert "in the way" in shown
    assert "black plays" in shown
    assert shown.endswith("unfinished.\n")


def test_sides_go_by_colour_or_order():
    game = load_game("reversi")
    assert [find_side(game, text) for text in ("BLACK", "white", "first", "Second")] == [0, 1, 0, 1]
    with pytest.raises(BadRequest, match="choose black or white"):
        find_side(game, "red")

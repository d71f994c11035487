import re

import numpy as np
import pytest

from broker import BadRequest
from tests.support.games import Darts, NimForThree, Pig, variant
from workers.arena.human import HumanGame
from workers.arena.terminal import find_side
from workers.games import load_game
from workers.players.players import NetworkPlayer
from workers.search.search import indifferent


class FirstMove:
    name = "first move"

    def moves(self, game, states, rng, moves_left):
        return [game.legal(state)[0] for state in states]


@pytest.fixture
def transcript(capsys):
    def play(game, side, *typed, simulations=None):
        lines, game = list(typed), load_game(game) if isinstance(game, str) else game
        network = NetworkPlayer("flat", indifferent, simulations)

        def ask(prompt):
            if not lines:
                raise EOFError
            return lines.pop(0)

        opponent = FirstMove() if simulations is None else network
        HumanGame(game, opponent, side, np.random.default_rng(0), ask, evaluates=True).play()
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


def test_a_network_gives_hints_and_its_evaluation(transcript):
    shown = transcript(NimForThree(), 2, "hint", "eval", simulations=0)
    assert re.search(r"^ann plays 0 \(expected outcome: ann .0.00, bob .*, cy .*\)$", shown, re.M)
    assert "0  33%\n1  33%\n2  33%\nexpected outcome: ann" in shown
    shown = transcript(variant(pile=7)(), 0, "hint", "eval", "2", simulations=500)
    assert "2 100%  wins in 3\nproven outcome: first +1.00\n" in shown
    assert "(proven outcome: first +1.00)" in shown


def test_an_anchor_gives_hints_and_no_evaluation(transcript):
    shown = transcript("tictactoe", 0, "hint", "eval")
    assert "first move would play a1\nan anchor has no evaluation" in shown


def test_dice_are_shown_and_undo_does_not_roll_the_earlier_ones_again(transcript):
    shown = transcript(Darts(), 0, "0", "undo", "0", "0", "0")
    (target,) = re.findall(r"chance plays (\d+)", shown)
    assert shown.endswith(f"\nYou score {1 - (int(target) - 3) / 4:+g}.\n")
    assert re.search(r"first plays 0\nchance plays 1[123]\n", transcript(Pig(), 1))


def test_of_three_sides_the_player_has_both_others(transcript):
    shown = transcript(NimForThree(), find_side(NimForThree(), "third"), "2", "1")
    assert shown.count("ann plays 0\nbob plays 0\n") == 2
    assert shown.endswith("You win.\n")


def test_sides_go_by_colour_or_order():
    game = load_game("reversi")
    assert [find_side(game, text) for text in ("BLACK", "white", "first", "Second")] == [0, 1, 0, 1]
    with pytest.raises(BadRequest, match="choose black or white"):
        find_side(game, "red")

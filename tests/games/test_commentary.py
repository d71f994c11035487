"""What the board says of a game: its squares, and what each move did."""

import numpy as np
import pytest

from tests.support.games import Nim, Pig, variant
from workers.games import load_game
from workers.games.commentary import Commentary
from workers.games.diagram import Diagram, Difference, compare


def told(game, *names):
    commentary = Commentary(Diagram(game))
    for name in names:
        commentary.play(game.parse_move(commentary.state, name))
    return commentary


def last(game, *names):
    return told(game, *names).describe()["played"][-1]


def test_reversi_says_who_passes_and_counts_the_discs_at_the_end():
    game = load_game("reversi")
    passed = last(game, "d3", "c3", "b3", "b2", "f5", "a3", "a1", "c1")
    assert passed["note"] == "1 disc turns; black has no move and passes"
    wiped = last(game, "d3", "c3", "b3", "d2", "e1", "d6", "d7", "e3", "f4")
    assert wiped["note"].endswith("neither side can move, and black has 13 discs to white's 0")
    assert wiped["note"].startswith(f"{len(wiped['turned'])} discs turn")


@pytest.mark.parametrize(
    ("pieces", "move", "note"),
    [
        ("Wb3 Bc3 Wd2 Kg7 Bh8", "d2-d3", "c3 is captured between d3 and b3"),
        ("Bb2 Wc5 Bd3 Kg7", "d3-d5", "c5 is captured between d5 and the camp at b5"),
        ("Bb3 We4 Kg7", "b3-e3", "e4 is captured between e3 and the throne"),
        ("Kg7 Bb2", "g7-i7", "the king escapes to the edge"),
        ("Kg7 Bf7 Bh8", "h8-h7", "the king is captured between h7 and f7"),
        ("Ke5 Be4 Be6 Bd5 Bf3", "f3-f5", "the king is captured, enclosed on the throne"),
        ("Kg7 Ba1 Wb1 Wc2", "c2-a2", "black has no move left"),
        ("Kg7 Bb2", "g7-g6", ""),
    ],
)
def test_tablut_explains_captures_and_endings(pieces, move, note):
    game, at = load_game("tablut"), {piece[1:]: piece[0] for piece in pieces.split()}
    rows = ["".join(at.get(f"{file}{rank}", ".") for file in "abcdefghi") for rank in range(1, 10)]
    state = game.from_board(rows, int(at[move[:2]] == "B"))
    assert game.explain_move(state, game.parse_move(state, move)) == note


def test_a_repetition_and_the_move_cap_are_named():
    shuffle = ["e3-f3", "d1-c1", "f3-g3", "c1-b1", "g3-f3", "b1-c1"]
    assert last(load_game("tablut"), *shuffle)["note"] == "the position repeats, which is a draw"
    capped = told(variant(max_moves=2)(), "0", "0")
    assert (capped.outcomes, capped.position(2)["turn"]) == ((0, 0), None)
    assert capped.describe()["played"][-1]["note"] == "the game has reached its cap of 2 moves"


def test_a_game_may_explain_its_own_moves_and_dice():
    def explain_move(self, state, action):
        return "the turn's points are lost" * (action == 11)

    game = load_game(variant(Pig, explain_move=explain_move))
    notes = [move["note"] for move in told(game, "0", "11").describe()["played"]]
    assert notes == ["", "the turn's points are lost"]


@pytest.mark.parametrize(
    ("name", "moves", "note"),
    [
        ("othello", ["d3"], "1 piece turns"),
        ("checkers", ["c3d4", "f6e5", "d4f6"], "the piece on e5 is removed"),
        ("breakthrough(rows=5,columns=5)", ["b5b4", "a1a2", "b4b3", "a2b3*"], "the piece on b3 is"),
        ("go(board_size=9)", ["B j8", "W j9", "B h9"], "the piece on j9 is removed"),
        ("amazons", ["X From (7, 10)"], "player0 moves again"),
    ],
)
def test_without_that_the_squares_tell_what_they_can(name, moves, note):
    assert last(load_game(f"openspiel:{name}"), *moves)["note"].startswith(note)


@pytest.mark.parametrize(
    ("text", "squares"),
    [
        ("Turn: x\n  a b c d\n3 x - - - 3\n2 - - - - 2\n1 - - - o 1\n  a b c d", "x..........o"),
        ("3x...\n2....\n1...o\n abcd\n\nScore: 1", "x..........o"),
        ("| x . . .\n| . . . .\n| . . . o", "x..........o"),
        ("x...\n....\n...o\nPile", None),
        ("9 left", None),
    ],
)
def test_squares_are_found_among_other_text(text, squares):
    found = Diagram(variant(Nim, render=lambda self, state: text)()).squares(text)
    assert (found and "".join(symbol or "." for symbol in found)) == squares


def test_a_board_drawn_from_the_movers_side_turns_nothing():
    assert compare(["1", "2", ""], ["2", "1", "2"]) == Difference(end=2)


@pytest.mark.parametrize("name", ["tablut", "reversi", "openspiel:dots_and_boxes"])
def test_a_preview_is_what_the_move_then_shows(name):
    game, rng = load_game(name), np.random.default_rng(0)
    played = told(game)
    while not played.outcomes:
        ply, action = len(played.moves), int(rng.choice(game.legal(played.state)))
        preview = played.option(ply, action, preview=True)
        played.play(action)
        before, after = played.position(ply), played.position(ply + 1)
        changed = dict(enumerate(before["squares"] or ())) | dict(preview.get("changes", ()))
        assert (list(changed.values()) or None, preview.get("text")) == (
            after["squares"],
            after["text"],
        )

"""What the search and the trainer rely on, checked on random games of every game."""

import random
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from workers.games import BUILT_IN, IllegalMove, load_game
from workers.games.checks import check_game
from workers.games.states import ONGOING

CONNECT_FOUR = f"{Path(__file__).parents[2]}/examples/connect_four.py:ConnectFour"


@pytest.fixture(scope="module", params=[*BUILT_IN, CONNECT_FOUR], ids=[*BUILT_IN, "four"])
def game(request):
    return load_game(request.param)


@pytest.fixture(scope="module")
def lines(game):
    """Whole random games, each as its states and the actions between them."""
    chooser, lines = random.Random(0), []
    for _ in range(5):
        states, actions = [game.initial()], []
        while game.outcome(states[-1]) is None:
            actions.append(chooser.choice(game.legal(states[-1])))
            states.append(game.play(states[-1], actions[-1]))
        lines.append((states, actions))
    return lines


def test_declarations_and_states_are_well_formed(game, lines):
    check_game(game)
    assert game.to_move(game.initial()) == 0
    for states, _ in lines:
        assert game.outcome(states[-1]) in (1, 0, -1)
        for state in states:
            planes = game.planes(state)
            assert (planes.shape, planes.dtype) == (game.board_shape, np.uint8)
            assert len(game.render(state).splitlines()) == game.board_shape[1] + 1


def test_play_is_pure(game, lines):
    for states, actions in lines:
        for (state, following), action in zip(pairwise(states), actions, strict=True):
            assert game.play(state, action) == following != state


def test_every_legal_move_reads_back_from_its_name(game, lines):
    states, _ = lines[0]
    for state in states[:-1:3]:
        for action in game.legal(state):
            assert game.parse_move(state, f" {game.format_move(state, action).upper()}\n") == action


@pytest.mark.parametrize("text", ["", "z0", "a1-", "99", "é1", "[red]", "a" * 10_000])
def test_a_mistyped_move_is_explained_briefly(game, text):
    with pytest.raises(IllegalMove, match=r"^.{10,200}$"):
        game.parse_move(game.initial(), text)


def test_no_move_is_accepted_after_the_end(game, lines):
    states, actions = lines[0]
    with pytest.raises(IllegalMove, match="over"):
        game.parse_move(states[-1], game.format_move(states[-2], actions[-1]))


def test_a_turned_game_is_the_same_game(game, lines):
    symmetries, (states, actions) = game.symmetries(), lines[0]
    assert len({symmetry.board.tobytes() for symmetry in symmetries}) in (2, 8)
    start = game.planes(game.initial()).ravel()
    for symmetry in symmetries:
        if not np.array_equal(start[symmetry.board], start):
            continue  # four of Reversi's move the opening discs
        turned = game.initial()
        for state, action in zip(states, actions, strict=False):
            assert (game.planes(turned).ravel() == game.planes(state).ravel()[symmetry.board]).all()
            assert sorted(game.legal(turned)) == sorted(symmetry.actions[game.legal(state)])
            turned = game.play(turned, int(symmetry.actions[action]))
        assert game.outcome(turned) == game.outcome(states[-1])


def test_state_arrays_agree_with_the_plain_methods(game, lines):
    for states, actions in lines:
        middle = len(actions) // 2
        states, actions = states[middle:], actions[middle:]
        array, slots = game.state_array(states[:1], len(states)), np.arange(len(states), dtype="i4")
        for slot, action in enumerate(actions):
            array.step(slots[slot : slot + 1], np.array([action], "i4"), slots[slot + 1 : slot + 2])
        seen = array.observe(slots)
        assert (seen.planes[:-1] == [game.planes(state) for state in states[:-1]]).all()
        assert seen.movers[:-1].tolist() == [game.to_move(state) for state in states[:-1]]
        assert seen.outcomes.tolist() == [ONGOING] * len(actions) + [game.outcome(states[-1])]
        moves = [row.tolist() for row in np.split(seen.actions, seen.offsets[1:-1])]
        assert moves == [*map(game.legal, states[:-1]), []]


def test_verdicts_are_true_and_find_every_winning_move(game, lines):
    def result(state, action, side):
        return (game.outcome(game.play(state, action)) or 0) * (1 - 2 * side)

    for state in (state for states, _ in lines for state in states[-3:-1]):
        seen, side = game.state_array([state], 1).observe(np.zeros(1, "i4")), game.to_move(state)
        for action, verdict in zip(seen.actions.tolist(), seen.verdicts, strict=True):
            assert (verdict == 1) == (result(state, action, side) == 1)
            if verdict == -1 and result(state, action, side) != -1:
                following = game.play(state, action)
                assert -1 in (result(following, reply, side) for reply in game.legal(following))

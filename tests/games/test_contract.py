"""What the search and the trainer rely on, checked on random games of every game."""

import random
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

from tests.support.games import OPENSPIEL_GAMES
from workers.games import BUILT_IN, IllegalMove, load_game
from workers.games.checked import CheckedGame
from workers.games.checks import check_game
from workers.games.outcomes import payoffs
from workers.games.states import ALLOWS_WIN, CHANCE, LOSES, ONGOING, WINS
from workers.games.trials import play_trials

CONNECT_FOUR = f"{Path(__file__).parents[2]}/examples/connect_four.py:ConnectFour"
OWN = [CONNECT_FOUR, *(f"tests.support.games:{name}" for name in ("Pig", "NimForThree", "Darts"))]
VARIANTS = [
    "breakthrough(rows=5,columns=6)",
    "chess(chess960=true)",
    "misere(game=hex(num_cols=3,num_rows=4))",
    "pig(players=3,winscore=20)",
    "maedn(players=3)",
    "zerosum(game=add_noise(game=tic_tac_toe(),epsilon=0.1,seed=1))",
]
SPIELS = [f"openspiel:{name}" for name in (*OPENSPIEL_GAMES, *VARIANTS)]


class Effort(NamedTuple):
    """games: how many are played. moves: how many of each are examined, half at either end."""

    name: str
    games: int = 5
    moves: int = 10_000


class Line(NamedTuple):
    """Part of a random game, as its states and the actions between them."""

    states: list[Any]
    actions: list[int]


@pytest.fixture(
    scope="module",
    params=[
        *map(Effort, (*BUILT_IN, *OWN)),
        *(Effort(name, games=1, moves=12) for name in SPIELS),
        *(pytest.param(Effort(name, 10, 200), marks=pytest.mark.chaos) for name in SPIELS),
    ],
    ids=lambda effort: f"{effort.name.rpartition(':')[2]}-{effort.games}",
)
def effort(request):
    return request.param


@pytest.fixture(scope="module")
def game(effort):
    return load_game(effort.name)


@pytest.fixture(scope="module")
def lines(game, effort):
    """Only OpenSpiel's games may be too long to end, and then only by our cap and not their own."""
    chooser, lines, half = random.Random(0), [], effort.moves // 2
    for _ in range(effort.games):
        states, actions, moves = [game.initial()], [], 0
        while game.outcome(states[-1]) is None:
            dice = game.chance(states[-1])
            if not dice and (moves := moves + 1) > 2000 == game.max_moves:
                break
            actions += chooser.choices(*dice) if dice else [chooser.choice(game.legal(states[-1]))]
            states.append(game.play(states[-1], actions[-1]))
        if len(actions) > effort.moves:
            lines.append(Line(states[: half + 1], actions[:half]))
            states, actions = states[-half - 1 :], actions[-half:]
        lines.append(Line(states, actions))
    return lines


def options(game, state):
    if game.outcome(state) is not None:
        return []
    return list(dice[0] if (dice := game.chance(state)) else game.legal(state))


def is_a_turn(game, state):
    return game.outcome(state) is None and game.chance(state) is None


def identity(state):
    """OpenSpiel's states do not compare."""
    return (state.history(), str(state)) if hasattr(state, "history") else state


def test_declarations_and_states_are_well_formed(game, effort, lines):
    checked = CheckedGame(game)
    if effort.games == 1:
        play_trials(checked, 0.005)
    elif not isinstance(game, CheckedGame):  # which was tried as it was loaded
        check_game(game)
    for state in (state for line in lines for state in line.states):
        assert checked.outcome(state) == game.outcome(state)
        assert options(checked, state) == options(game, state)
        assert game.render(state)
        if is_a_turn(game, state):
            planes = game.planes(state)
            assert (planes.shape, planes.dtype) == (game.board_shape, game.board_dtype)
            assert np.array_equal(checked.planes(state), planes)
            assert checked.to_move(state) == game.to_move(state)


@pytest.mark.parametrize("name", [*BUILT_IN, CONNECT_FOUR])
def test_a_board_is_drawn_row_by_row_and_the_first_side_begins(name):
    game = load_game(name)
    assert game.to_move(game.initial()) == 0
    assert len(game.render(game.initial()).splitlines()) == game.board_shape[1] + 1


def test_play_is_pure(game, lines):
    for states, actions in lines:
        for state, action, following in zip(states, actions, states[1:], strict=False):
            before = identity(state)
            assert identity(game.play(state, action)) == identity(following) != before
            assert identity(state) == before


def test_every_legal_move_reads_back_from_its_name(game, effort, lines):
    for state in lines[0].states[:-1:3]:
        names = {game.format_move(state, action): action for action in options(game, state)}
        assert list(names.values()) == options(game, state)
        caseless = len(set(map(str.upper, names))) == len(names)
        for name in list(names)[: effort.moves // 6]:
            assert game.parse_move(state, f" {name.upper() if caseless else name}\n") == names[name]


def test_a_mistyped_move_is_explained_briefly(game):
    for text in ("", "z0", "a1-", "99999", "é1", "[red]", "a" * 10_000):
        with pytest.raises(IllegalMove, match=r"^.{10,200}$"):
            game.parse_move(game.initial(), text)


def test_no_move_is_accepted_after_the_end(game, lines):
    for states, actions in lines:
        if game.outcome(states[-1]) is not None:
            with pytest.raises(IllegalMove, match="over"):
                game.parse_move(states[-1], game.format_move(states[-2], actions[-1]))


@pytest.mark.parametrize("name", [*BUILT_IN, CONNECT_FOUR])
def test_a_turned_game_is_the_same_game(name):
    game, chooser = load_game(name), random.Random(0)
    symmetries = game.symmetries()
    assert len({symmetry.board.tobytes() for symmetry in symmetries}) in (2, 8)
    start = game.planes(game.initial()).ravel()
    for symmetry in symmetries:
        if not np.array_equal(start[symmetry.board], start):
            continue  # four of Reversi's move the opening discs
        state = turned = game.initial()
        while game.outcome(state) is None:
            assert (game.planes(turned).ravel() == game.planes(state).ravel()[symmetry.board]).all()
            assert sorted(game.legal(turned)) == sorted(symmetry.actions[game.legal(state)])
            action = chooser.choice(game.legal(state))
            state = game.play(state, action)
            turned = game.play(turned, int(symmetry.actions[action]))
        assert game.outcome(turned) == game.outcome(state)


def test_state_arrays_agree_with_the_plain_methods(game, lines):
    for states, actions in lines:
        middle = len(actions) // 2
        states, actions = states[middle:], actions[middle:]
        array, slots = game.state_array(states[:1], len(states)), np.arange(len(states), dtype="i4")
        for slot, action in enumerate(actions):
            array.step(slots[slot : slot + 1], np.array([action], "i4"), slots[slot + 1 : slot + 2])
        seen = array.observe(slots)
        for row, state in enumerate(states):
            own, outcome = slice(*seen.offsets[row : row + 2]), game.outcome(state)
            assert seen.actions[own].tolist() == options(game, state)
            assert np.allclose(seen.outcomes[row], ONGOING if outcome is None else outcome)
            if is_a_turn(game, state):
                assert (seen.planes[row] == game.planes(state)).all()
                assert seen.movers[row] == game.to_move(state)
            elif outcome is None:
                assert seen.movers[row] == CHANCE
                assert np.allclose(seen.probabilities[own], game.chance(state)[1])


def test_verdicts_are_true_and_find_every_winning_move(game, lines):
    def result(state, action, side):
        return (payoffs(game, game.play(state, action)) or {side: 0})[side]

    for state in (s for line in lines for s in line.states[-3:-1] if is_a_turn(game, s)):
        seen, side = game.state_array([state], 1).observe(np.zeros(1, "i4")), game.to_move(state)
        for action, verdict in zip(seen.actions.tolist(), seen.verdicts, strict=True):
            assert (verdict == WINS) == (result(state, action, side) == 1)
            assert verdict != LOSES or result(state, action, side) == -1
            if verdict == ALLOWS_WIN:
                following = game.play(state, action)
                assert -1 in (result(following, reply, side) for reply in game.legal(following))

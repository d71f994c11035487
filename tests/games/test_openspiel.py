"""OpenSpiel's games through the adapter. test_contract.py plays every one that qualifies."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyspiel
import pytest

from broker import BadRequest
from tests.support.games import OPENSPIEL_GAMES, variant
from workers.games import load_game, needs_no_code
from workers.games.checked import CheckedGame
from workers.games.fingerprint import fingerprint
from workers.games.loading import _check_name
from workers.games.symmetry_checks import check_symmetries
from workers.games.trials import play_trials
from workers.games.walks import positions, walk
from workers.models.sources.specs import parse_specs
from workers.players.evaluators import Evaluator
from workers.players.player import Player
from workers.search.search import indifferent

BREAKTHROUGH = "breakthrough(rows=6,columns=6)"


def spiel(name):
    return load_game(f"openspiel:{name}")


def after(game, *actions):
    state = game.initial()
    for action in actions:
        state = game.play(state, action)
    return state


def test_every_other_game_gets_one_line_and_no_noise(capfd):
    for name in set(pyspiel.registered_names()) - set(OPENSPIEL_GAMES):
        with pytest.raises(BadRequest, match=rf"^cannot play openspiel:{name}: .{{10,200}}\Z"):
            spiel(name)
    spiel("quoridor")  # which warns as it is made
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("kuhn_poker", "hides information"),
        ("turn_based_simultaneous_game(game=goofspiel())", "hides information"),
        ("matrix_rps", "at the same time"),
        ("mfg_crowd_modelling", "populations"),
        ("stones_and_gems", "its own random numbers"),
        ("morpion_solitaire", "no observation tensor"),
        ("misere(game=efg_game(filename=absent.efg))", "would read a file"),
        ("breakthrugh", "did you mean breakthrough"),
        ("pig(goal=5)", "no parameter 'goal'; it has .*winscore"),
        ("pig(players=many)", "Wrong type for parameter players"),
        ("pig(players=3", "write NAME"),
        ("pig(winscore=0)", "no player ever has a move"),
        ("breakthrough(rows=3000,columns=3000)", "108,000,000 actions"),
        ("go(board_size=25)", "up to 19"),
        ("quoridor(players=3)", "boxed in"),
    ],
)
def test_a_refusal_says_why(name, reason, capfd):
    with pytest.raises(BadRequest, match=reason):
        spiel(name)
    assert capfd.readouterr() == ("", "")


def test_without_openspiel_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspiel", None)
    monkeypatch.delitem(sys.modules, "workers.games.openspiel.opening", raising=False)
    with pytest.raises(BadRequest, match=r"install plyfleet\[openspiel\]"):
        spiel("pig")


def test_a_name_is_data_and_no_class_may_take_it():
    game = spiel(" misere( game = connect_four(rows=4, columns=5) ) ")
    assert game.name == "openspiel:misere(game=connect_four(rows=4,columns=5))"
    assert needs_no_code(game.name)
    assert fingerprint(load_game(game.name)) == fingerprint(game)
    assert fingerprint(game) != fingerprint(spiel("connect_four(rows=4,columns=5)"))
    with pytest.raises(BadRequest, match="set another"):
        _check_name(variant(name="openspiel:nim")())


@pytest.mark.parametrize("model", ["openspiel:pig(players=3)", "net=openspiel:pig(players=3)"])
def test_a_game_in_place_of_a_model_is_set_right(model):
    with pytest.raises(BadRequest, match=r"--model NAME --game 'openspiel:pig\(players=3\)'"):
        parse_specs([model])


def test_fingerprints_stay_those_that_runs_have_stored():
    names = [BREAKTHROUGH, "pig", "2048", "othello"]
    assert [fingerprint(spiel(name)) for name in names] == [
        "0823000591977759",
        "0a25f50a5360de60",
        "5af1953ab407c2c8",
        "9e8bda3c349e0928",
    ]


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "kinds"),
    [
        (BREAKTHROUGH, (7, 6, 6), "uint8", 12),
        ("othello", (4, 8, 8), "uint8", None),
        ("gomoku(size=7)", (7, 7, 7), "uint8", 1),
        ("catch", (1, 10, 5), "uint8", None),
        ("backgammon", (201, 1, 1), "float32", None),
        ("quoridor(board_size=5)", (11, 9, 9), "float32", None),
    ],
)
def test_an_observation_of_any_rank_becomes_planes(name, shape, dtype, kinds):
    game = spiel(name)
    assert (game.board_shape, game.board_dtype, game.actions_per_square) == (shape, dtype, kinds)


@pytest.mark.chaos
@pytest.mark.parametrize("name", OPENSPIEL_GAMES)
def test_boards_that_travel_as_bytes_have_no_fractions(name):
    game, chooser = spiel(name), random.Random(1)
    for _ in range(8 * (game.board_dtype == "uint8")):
        state = game.initial()
        while not state.is_terminal() and state.move_number() < 500:
            if not state.is_chance_node():
                seen = np.array(state.observation_tensor())
                assert np.array_equal(seen, seen.astype(np.uint8))
            state.apply_action(chooser.choice(state.legal_actions()))


def test_pig_looks_the_same_from_every_seat():
    game, roll, hold, bust = spiel("pig(players=3,winscore=20)"), 0, 1, 0
    first = after(game, roll, 4, hold, roll, bust, roll, bust, roll, 2)
    second = after(game, roll, bust, roll, 4, hold, roll, bust, roll, bust, roll, 2)
    assert [game.to_move(first), game.to_move(second)] == [0, 1]
    for state in (first, second):
        np.testing.assert_allclose(game.planes(state)[:5, 0, 0] * 20, [3, 8, 5, 0, 0], 1e-6)


@pytest.mark.parametrize(
    ("name", "graded", "outcomes"),
    [
        ("tic_tac_toe", False, {1, 0, -1}),
        ("maedn", False, {1, -1}),
        ("catch", False, {1, -1}),
        ("pig(players=3,winscore=4)", True, {(1, -0.5, -0.5), (-0.5, 1, -0.5), (-0.5, -0.5, 1)}),
        ("dots_and_boxes(utility_margin=true)", True, {1, 0.5, 0, -0.5, -1}),
    ],
)
def test_utilities_are_scaled(name, graded, outcomes):
    game = spiel(name)
    seen = {visit.outcome for visit in walk(game)} - {None}
    assert game.graded == graded
    assert seen == outcomes or (name == "maedn" and seen and seen < outcomes)


def test_a_failure_of_openspiel_s_names_the_game_and_its_moves():
    with pytest.raises(BadRequest, match=r"tic_tac_toe failed for the action 4 after \[4\]"):
        after(spiel("tic_tac_toe"), 4, 4)


def test_only_a_game_with_an_opponent_is_cut_short():
    assert (spiel("chess").max_moves, spiel("2048").max_moves) == (2000, 8192)


@pytest.mark.parametrize(
    ("name", "count"),
    [(BREAKTHROUGH, 2), ("connect_four", 2), ("go(board_size=5)", 8), ("checkers", 1)],
)
def test_the_symmetries_that_are_found_hold_in_other_games(name, count):
    game = CheckedGame(spiel(name))
    assert len(game.symmetries()) == count
    check_symmetries(game, play_trials(game, 0.03), 0.03)


@pytest.mark.parametrize("name", [BREAKTHROUGH, "pig(players=3,winscore=10)"])
def test_a_player_follows_one_state_that_its_program_changes_in_place(name):
    game, chooser = spiel(name), random.Random(0)
    player, state, carried = Player.of(game, Evaluator("flat", indifferent)), game.initial(), []
    while not state.is_terminal():
        if state.current_player() == 0:
            before = state.history()
            action = player.move(state, simulations=60)
            carried.append(sum(move.visits for move in player.last.moves) > 60)
            assert state.history() == before
        else:
            action = chooser.choice(state.legal_actions())
        state.apply_action_with_legality_check(action)
    assert any(carried)


def test_a_player_takes_only_states_of_its_own_game():
    player = Player.of(spiel(BREAKTHROUGH), Evaluator("flat", indifferent))
    own = pyspiel.load_game("breakthrough(columns=6,rows=6)").new_initial_state()
    assert player.move(own, simulations=0) in own.legal_actions()
    others = [pyspiel.load_game(name).new_initial_state() for name in ("breakthrough", "pig")]
    for stranger in (*others, "b" * 36):
        with pytest.raises(BadRequest, match="a state of"):
            player.move(stranger)
        with pytest.raises(BadRequest, match="a state of"):
            player.moves([own, stranger])


def test_threads_do_not_see_each_other_s_boards():
    game, interval = spiel(BREAKTHROUGH), sys.getswitchinterval()
    states = list(positions(game))
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(game.planes, states))
    finally:
        sys.setswitchinterval(interval)
    assert np.array_equal(together, list(map(game.planes, states)))

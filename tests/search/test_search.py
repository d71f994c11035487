from concurrent.futures import Future
from functools import cache

import numpy as np
import pytest

from broker import BadRequest, ModelError
from workers.games import Game, load_game
from workers.search.evaluation import Evaluation, Leaves
from workers.search.search import Search, SearchSettings, search

TABLUT, REVERSI, TICTACTOE = map(load_game, ["tablut", "reversi", "tictactoe"])
BEST = SearchSettings(32, noise=False)


def ignorant(leaves):
    logits, values = np.zeros(len(leaves.actions)), np.zeros(len(leaves.planes))
    return Evaluation(logits, values, version=7)


def after(game, moves, state=None):
    state = state or game.initial()
    for text in moves.split():
        state = game.play(state, game.parse_move(state, text))
    return state


def tablut(board, side):
    return TABLUT.from_board(board.split(), TABLUT.sides.index(side))


@cache
def minimax(game, state):
    """The outcome of perfect play, for the first player."""
    if (outcome := game.outcome(state)) is not None:
        return outcome
    outcomes = [minimax(game, game.play(state, action)) for action in game.legal(state)]
    return min(outcomes) if game.to_move(state) else max(outcomes)


def assert_plays_perfectly(game, states, settings):
    choices = search(game, states, ignorant, settings, np.random.default_rng(0))
    for state, choice in zip(states, choices, strict=True):
        best = minimax(game, state)
        assert minimax(game, game.play(state, choice.action)) == best
        assert choice.value == best * (1 - 2 * game.to_move(state))
        for action in choice.legal[choice.policy > 0].tolist():
            assert minimax(game, game.play(state, action)) == best


def random_positions(game, plies, count):
    rng, states = np.random.default_rng(1), []
    while len(states) < count:
        state = game.initial()
        for _ in range(plies):
            if game.outcome(state) is None:
                state = game.play(state, int(rng.choice(game.legal(state))))
        if game.outcome(state) is None:
            states.append(state)
    return states


@pytest.mark.parametrize("plies", [4, 5, 6])
def test_solves_tictactoe_endings_for_either_side(plies):
    states = random_positions(TICTACTOE, plies, 60)
    choices = search(TICTACTOE, states, ignorant, SearchSettings(400), np.random.default_rng(0))
    for state, choice in zip(states, choices, strict=True):
        assert minimax(TICTACTOE, TICTACTOE.play(state, choice.action)) == minimax(TICTACTOE, state)


def test_a_forced_move_costs_one_simulation():
    state = after(TICTACTOE, "a1 b2 b1")
    (choice,) = search(TICTACTOE, [state], ignorant, SearchSettings(32))
    assert (TICTACTOE.format_move(state, choice.action), choice.simulations) == ("c1", 1)


def test_solves_reversi_endings_in_which_a_side_moves_twice():
    def passes(state):
        following = [REVERSI.play(state, action) for action in REVERSI.legal(state)]
        going = [child for child in following if REVERSI.outcome(child) is None]
        return any(REVERSI.to_move(child) == REVERSI.to_move(state) for child in going)

    states = [state for state in random_positions(REVERSI, 57, 120) if passes(state)]
    states = [state for state in states if len(REVERSI.legal(state)) > 1]
    assert len(states) > 10
    choices = search(REVERSI, states, ignorant, SearchSettings(200), np.random.default_rng(0))
    for state, choice in zip(states, choices, strict=True):
        assert minimax(REVERSI, REVERSI.play(state, choice.action)) == minimax(REVERSI, state)


class Nim(Game):
    """Take one to three; who takes the last wins. Taking exactly two earns another turn."""

    policy_shape = (4,)
    max_moves = 10

    def initial(self):
        return 10, 0

    def to_move(self, state):
        return state[1]

    def legal(self, state):
        return range(1, min(3, state[0]) + 1)

    def play(self, state, action):
        left, mover = state[0] - action, state[1]
        return left, mover if action == 2 or left == 0 else 1 - mover

    def outcome(self, state):
        return None if state[0] else 1 - 2 * state[1]

    def planes(self, state):
        return np.array(state, np.uint8).reshape(2, 1, 1)


def test_solves_a_plain_python_game_with_extra_turns():
    states = [(left, mover) for left in range(1, 8) for mover in (0, 1)]
    assert_plays_perfectly(Nim(), states, SearchSettings(300))


KING_HAS_ONE_WAY_OUT = """
    ....B....
    .........
    ..B......
    .B.......
    .........
    ...B.....
    .BKB.....
    .........
    B........
"""


@pytest.mark.parametrize("simulations", [1, 32])
def test_white_takes_the_escape(simulations):
    state = tablut(KING_HAS_ONE_WAY_OUT, "white")
    (choice,) = search(TABLUT, [state], ignorant, SearchSettings(simulations))
    assert (TABLUT.format_move(state, choice.action), choice.value) == ("c7-c9", 1)
    assert choice.policy[choice.legal == choice.action] == 1


def test_black_takes_the_king():
    state = tablut(KING_HAS_ONE_WAY_OUT.replace(".BKB.....", ".BK......"), "black")
    (choice,) = search(TABLUT, [state], ignorant, SearchSettings(1))
    assert TABLUT.outcome(TABLUT.play(state, choice.action)) == -1
    assert choice.value == 1


def test_black_blocks_the_escape_and_the_target_holds_only_blocks():
    state = tablut(KING_HAS_ONE_WAY_OUT.replace("...B.....", "........."), "black")
    (choice,) = search(TABLUT, [state], ignorant, SearchSettings(32))
    moves = [choice.action, *choice.legal[choice.policy > 0].tolist()]
    assert {TABLUT.format_move(state, action)[-2:] for action in moves} <= {"c8", "c9"}


def test_white_finds_the_move_that_opens_two_escapes():
    board = """
        ....B....
        .........
        .........
        .........
        ....K....
        ....B....
        .........
        .........
        .........
    """
    state = tablut(board, "white")
    (choice,) = search(TABLUT, [state], ignorant, SearchSettings(200, noise=False))
    assert choice.value == 1
    assert TABLUT.format_move(state, choice.action) in ("e5-e3", "e5-c5", "e5-g5")


@pytest.mark.parametrize(("white_value", "repeats"), [(-0.8, True), (0.8, False)])
def test_a_repetition_is_sought_when_behind_and_shunned_when_ahead(white_value, repeats):
    def biased(leaves):
        black_moves = leaves.planes[:, 3, 0, 0]
        return ignorant(leaves)._replace(values=np.where(black_moves, -white_value, white_value))

    state = after(TABLUT, "e3-f3 a4-b4 f3-g3 b4-b3 g3-g2 b3-b4")
    (choice,) = search(TABLUT, [state], biased, SearchSettings(400, noise=False, considered=128))
    state_before = after(TABLUT, "e3-f3 a4-b4 f3-g3")
    assert (TABLUT.play(state, choice.action).cells[:-1] == state_before.cells[:-1]) == repeats
    assert choice.value == pytest.approx(0 if repeats else white_value, abs=0.1)


def test_a_position_that_recurs_within_the_tree_is_a_draw():
    state = after(TABLUT, "e3-f3 a4-b4")
    states = TABLUT.state_array([state], 5)
    outcomes = []
    for slot, text in enumerate(["f3-g3", "b4-b3", "g3-f3", "b3-b4"]):
        action = TABLUT.parse_move(state, text)
        parent, move, child = np.array([[slot], [action], [slot + 1]], np.int32)
        states.step(parent, move, child)
        outcomes.append(states.observe(child).outcomes[0])
        state = TABLUT.play(state, action)
    assert outcomes == [2, 2, 2, 0]


def test_the_target_is_the_improved_policy_and_not_the_visit_counts():
    (choice,) = search(TABLUT, [TABLUT.initial()], ignorant, SearchSettings(32))
    # Only 16 of the 56 moves were visited, but nothing was learnt that sets them apart.
    np.testing.assert_allclose(choice.policy, np.full(56, 1 / 56), rtol=1e-5)
    assert choice.version == 7


def test_noise_is_fresh_for_each_root_and_each_move():
    rng, states = np.random.default_rng(0), [TABLUT.initial()] * 20
    first, second = (
        [choice.action for choice in search(TABLUT, states, ignorant, SearchSettings(4), rng)]
        for _ in range(2)
    )
    assert len(set(first)) > 10
    assert first != second
    assert len({choice.action for choice in search(TABLUT, states, ignorant, BEST)}) == 1


def test_without_simulations_moves_are_samples_of_the_bare_policy():
    state, chances = after(TICTACTOE, "a1 a2 b1 b2 c3 b3"), np.array([0.1, 0.2, 0.7])

    def fixed(leaves):
        return ignorant(leaves)._replace(logits=np.tile(np.log(chances), len(leaves.planes)))

    choices = search(TICTACTOE, [state] * 4000, fixed, SearchSettings(0), np.random.default_rng(0))
    shares = np.bincount([choice.action for choice in choices])[TICTACTOE.legal(state)] / 4000
    np.testing.assert_allclose(shares, chances, atol=0.03)  # though the first one wins at once
    np.testing.assert_allclose(choices[0].policy, chances, rtol=1e-5)


def test_requests_hold_many_leaves_of_many_games():
    sizes = []

    def counting(leaves):
        sizes.append(len(leaves.planes))
        return ignorant(leaves)

    search(TABLUT, [TABLUT.initial()] * 10, counting, SearchSettings(32))
    assert sizes == [10, 160, 80, 40, 40]


def test_one_tree_keeps_several_requests_in_flight():
    futures = []

    def later(leaves):
        futures.append(Future())
        futures[-1].set_result(ignorant(leaves))
        return futures[-1]

    settings = SearchSettings(2000, noise=False, leaves=32, in_flight=2)
    running, answered, most = Search(TABLUT, [TABLUT.initial()], later, settings), 1, 0
    while running.advance():
        most, answered = max(most, len(futures) - answered), answered + 1
    assert (most, running.simulations) == (2, 2000)


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [(Evaluation(np.zeros(9), [np.nan]), "NaN"), (Evaluation(np.zeros(8), [0]), "8 logits")],
)
def test_a_broken_network_is_reported(answer, complaint):
    with pytest.raises(ModelError, match=complaint):
        search(TICTACTOE, [TICTACTOE.initial()], lambda leaves: answer, BEST)


def test_a_finished_game_and_bad_settings_are_refused():
    with pytest.raises(BadRequest, match="over"):
        search(TICTACTOE, [after(TICTACTOE, "a1 a2 b1 b2 c1")], ignorant, BEST)
    with pytest.raises(BadRequest, match="0 or more"):
        SearchSettings(-1)


def test_leaves_select_their_moves_from_whole_policies():
    leaves = Leaves(np.zeros((2, 1, 1, 1)), np.array([0, 1, 3]), np.array([3, 0, 2]))
    assert leaves.select(np.arange(8).reshape(2, 2, 2)).tolist() == [3, 4, 6]

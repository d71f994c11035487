"""The tree that a `Player` keeps: following a game, proofs, repetition, memory and the clock."""

import time
from concurrent.futures import Future
from functools import cache

import numpy as np
import pytest

from broker import ModelError, Unavailable
from tests.search.test_endgames import Graph, misleading
from tests.search.test_search import KING_HAS_ONE_WAY_OUT, TABLUT, TICTACTOE, after, tablut
from tests.search.test_search_reference import Endless, evaluate
from tests.support.games import Nim, Pig, TwoRoads, solve, variant
from tests.support.waiting import wait_until
from workers import Player
from workers.games.states import ALLOWS_WIN, DRAWS
from workers.players.evaluators import Evaluator
from workers.search.equality import deep_equal
from workers.search.reused_tree import Limits, ReusedTree
from workers.search.search import indifferent


def player_of(game, network=indifferent, **options):
    return Player.of(game, Evaluator("", network, in_flight=2), **{"nodes": 20_000} | options)


def inherited(player, state, **limits):
    """The visits that the state had before it was asked about."""
    found = player.analyse(state, simulations=1, **limits)
    return sum(move.visits for move in found.moves) - found.simulations


def favourite(leaves):
    """Likes each position's first move."""
    logits = np.zeros(len(leaves.actions))
    logits[leaves.offsets[:-1]] = 6
    return indifferent(leaves)._replace(logits=logits)


def test_the_tree_is_kept_over_moves_and_only_for_the_same_history():
    player, state = player_of(TABLUT, favourite), TABLUT.initial()
    state = TABLUT.play(state, player.move(state, simulations=500))
    state = TABLUT.play(state, TABLUT.legal(state)[0])
    assert inherited(player, state) > 50
    assert inherited(player, state, moves_left=9) == 0
    player.move(TABLUT.initial(), simulations=500)
    assert inherited(player, TABLUT.from_board(TABLUT.rows(state), 0)) == 0


def test_the_tree_is_kept_over_dice():
    game = variant(Pig, goal=60)()
    player, state = player_of(game), game.play(game.play(game.initial(), 0), 13)
    player.move(state, simulations=300)
    assert inherited(player, game.play(game.play(state, 0), 12)) > 3


@pytest.mark.parametrize("copies", [False, True])
def test_a_state_may_be_changed_in_place(copies):
    def play(self, state, action):
        assert action in self.legal(state)
        return list(Nim.play(self, state, action))

    members = {"copy_state": lambda _, state: list(state)} if copies else {}
    player, state = player_of(variant(play=play, **members)()), [4, 0]
    player.analyse(state, simulations=50)
    state[:] = 1, 1
    assert player.move(state) == 0
    state[:] = 12, 0
    player.analyse(state, simulations=60)
    state[:] = 11, 1
    assert (inherited(player, state) > 0) == copies


class Secret:
    """A state that cannot be hashed, and whose `==` lies."""

    __hash__ = None

    def __init__(self, pile, mover):
        self.facts = {"pile": np.array([pile]), "mover": [mover]}

    def __getitem__(self, index):
        return int([*self.facts.values()][index][0])

    def __eq__(self, other):
        return True


def test_states_that_look_alike_are_told_apart():
    blind = variant(
        play=lambda self, state, action: Secret(*Nim.play(self, state, action)),
        planes=lambda self, state: np.zeros((1, 1, 1), np.uint8),
        board_dtype="uint8",
        board_shape=(1, 1, 1),
    )()
    player = player_of(blind)
    for pile in (9, 6, 7, 5, 10, 7):
        assert player.move(Secret(pile, 0), simulations=2000) + 1 == pile % 4
    player.move(Secret(40, 0), simulations=300)
    assert inherited(player, Secret(37, 0)) > 3
    assert inherited(player, Secret(50, 0)) == 0


def test_what_cannot_be_compared_is_not_the_same():
    loop, other = [], []
    loop.append(loop), other.append(other)
    assert not deep_equal(loop, other)
    assert not deep_equal((1, lambda: 0), (1, lambda: 0))
    assert not deep_equal(np.zeros(4), np.zeros((2, 2)))
    assert deep_equal({"a": (np.int8(1), {2}, None)}, {"a": (np.int8(1), {2}, None)})


@pytest.mark.parametrize("change", [{"version": 2}, {"digest": "b"}])
def test_another_version_starts_afresh(change):
    identity = {"version": 1, "digest": "a"}
    player = player_of(Endless(), lambda leaves: evaluate(leaves)._replace(**identity))
    player.move(1, simulations=50)
    assert inherited(player, 1) == 50
    identity |= change
    assert inherited(player, 1) == 0
    assert player.analyse(1, simulations=1).version == identity["version"]


def test_wins_are_the_shortest_and_losses_the_longest_all_through_a_game():
    for seed in range(250):
        game = Graph(rng := np.random.default_rng(seed))

        @cache
        def score(state, left, game=game):
            """For the first side: 100 less the plies to its win, or the like for the second."""
            if (outcome := game.outcome(state)) is not None or not left:
                return 100 * (outcome or 0)
            scores = [score(game.play(state, action), left - 1) for action in game.legal(state)]
            best = min(scores) if game.to_move(state) else max(scores)
            return best - np.sign(best)

        player, state, left = player_of(game, misleading(rng), nodes=2000), 0, game.max_moves
        while left and game.outcome(state) is None:
            action = player.move(state, simulations=100_000, moves_left=left)
            reached = score(game.play(state, action), left - 1)
            assert reached - np.sign(reached) == score(state, left)
            action = action if rng.random() < 0.7 else rng.choice(game.legal(state))
            state, left = game.play(state, action), left - 1


def test_the_win_that_is_proven_first_is_not_the_one_played():
    best = player_of(TwoRoads()).analyse((0, None), simulations=200).moves[0]
    assert (best.action, best.value, best.plies) == (1, 1, 4)


def test_a_forced_move_is_not_thought_about():
    player, state = player_of(TICTACTOE), after(TICTACTOE, "a1 b2 b1")
    assert TICTACTOE.format_move(state, player.move(state, seconds=600)) == "c1"
    assert player.last.simulations == 1


def test_thorough_verdicts_are_true_and_miss_no_repetition():
    rng, slots, seen = np.random.default_rng(0), np.array([[0], [1]], np.int32), set()
    for _ in range(6):
        state, last = TABLUT.initial(), [None, None]
        while TABLUT.outcome(state) is None:
            going_on = [a for a in TABLUT.legal(state) if a // 32 == last[0]]
            action = rng.choice(
                going_on if going_on and rng.random() < 0.7 else TABLUT.legal(state)
            )
            array, before = TABLUT.state_array([state], 2), state
            array.step(slots[0], np.array([action], np.int32), slots[1])
            state = TABLUT.play(state, action)
            moved = [n for n in range(81) if state.cells[n] and not before.cells[n]]
            last, found = [last[1], moved[0]], array.observe(slots[1], True)
            for move, verdict in zip(found.actions.tolist(), found.verdicts, strict=True):
                following = TABLUT.play(state, move)
                assert (verdict == DRAWS) == (TABLUT.outcome(following) == 0)
                if verdict == ALLOWS_WIN:
                    assert 1 in TABLUT.state_array([following], 1).observe(slots[0]).verdicts
                seen.add(verdict)
    assert seen >= {DRAWS, ALLOWS_WIN}


@pytest.mark.parametrize("white_value", [0.9, -0.9])
def test_a_repetition_that_the_policy_ignores_is_seen(white_value):
    """White's likeliest move, g3-f3, would let Black repeat by b3-b4, its least likely."""
    state = after(TABLUT, "e3-f3 a4-b4 f3-g3 b4-b3")
    back = TABLUT.parse_move(state, "g3-f3")
    repeat = TABLUT.parse_move(TABLUT.play(state, back), "b3-b4")

    def network(leaves):
        logits = 9.0 * (leaves.actions == back) - 30 * (leaves.actions == repeat)
        values = np.where(leaves.planes[:, 3, 0, 0], -white_value, white_value)
        return indifferent(leaves)._replace(logits=logits, values=values)

    player = player_of(TABLUT, network)
    if white_value > 0:
        assert player.move(state, simulations=400) != back
    else:
        state = after(TABLUT, "g3-g2 b3-b4", state)
        assert TABLUT.outcome(TABLUT.play(state, player.move(state, simulations=400))) == 0


def test_a_transposition_is_not_evaluated_again():
    rows = []
    player = player_of(TICTACTOE, lambda leaves: rows.extend(leaves.planes) or indifferent(leaves))
    found = player.analyse(TICTACTOE.initial(), simulations=3000)
    assert len(rows) < found.simulations / 2


@pytest.mark.parametrize("game", [TABLUT, Pig()], ids=["tablut", "pig"])
def test_a_full_tree_is_pruned_and_goes_on(game):
    state = game.initial()
    kept = ReusedTree(game, state, favourite, 2000, None, 2)
    while kept.step(Limits(), 9000 - kept.simulations):
        pass
    assert (kept.here["visits"], kept.here["pending"], len(kept.nodes)) == (9001, 0, 2000)
    nodes, states = kept.nodes[: kept.node_count], [state]
    for slot, node in enumerate(nodes[1:], 1):
        edge, parent = kept.edges[node["via"]], nodes[node["parent"]]
        assert edge["child"] == slot
        assert parent["first"] <= node["via"] < parent["end"]
        states.append(game.play(states[node["parent"]], int(edge["action"])))
    seen = kept.states.observe(np.arange(len(nodes), dtype=np.int32))
    wanted = game.state_array(states, len(states)).observe(np.arange(len(nodes), dtype=np.int32))
    assert (seen.outcomes == wanted.outcomes).all()
    assert seen.actions.tolist() == wanted.actions.tolist()


def test_pruning_loses_no_proof():
    game, state = variant(Pig, max_moves=7)(), ((0, 0), 2, 0, False, 0)
    found = player_of(game, nodes=2000).analyse(state, simulations=10**6, moves_left=7)
    assert found.proven
    assert found.simulations > 2000
    assert found.value == pytest.approx(solve(game)(state)[0])


def test_it_ponders_until_it_is_called():
    rows = []
    counting = lambda leaves: rows.extend(leaves.planes) or favourite(leaves)  # noqa: E731
    with player_of(TABLUT, counting, ponder=True) as player:
        state = TABLUT.play(TABLUT.initial(), player.move(TABLUT.initial(), simulations=10))
        wait_until(lambda: len(rows) > 1000)
        assert inherited(player, TABLUT.play(state, TABLUT.legal(state)[0])) > 100


def test_a_late_answer_is_not_waited_for():
    player = player_of(TABLUT, lambda leaves: Future())
    state = tablut(KING_HAS_ONE_WAY_OUT.replace("...B.....", "........."), "black")
    assert TABLUT.format_move(state, player.move(state, seconds=0.05))[-2:] in ("c8", "c9")


def test_it_uses_its_time():
    player, began = player_of(TABLUT, nodes=2000), time.monotonic()
    player.move(TABLUT.initial(), seconds=0.4)
    assert time.monotonic() - began >= 0.19


def test_on_the_clock_a_failure_is_raised_only_with_no_search_in_hand():
    failure = None

    def failing(leaves):
        if failure:
            raise failure
        return indifferent(leaves)

    player, state = player_of(TABLUT, failing), TABLUT.initial()
    action = player.move(state, simulations=100)
    failure = Unavailable("gone")
    assert player.move(state, seconds=0.1) == action
    with pytest.raises(Unavailable):
        player.move(state, simulations=10)
    with pytest.raises(Unavailable):
        player.move(after(TABLUT, "e3-f3")._replace(earlier=b""), seconds=600)
    failure = ModelError("broken")
    with pytest.raises(ModelError):
        player.move(state, seconds=600)
    failure = None
    assert player.analyse(state, simulations=10).simulations == 10

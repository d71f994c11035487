"""Actors against a real server and a real worker, with a network that needs no TensorFlow."""

import gc
import threading
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from broker import BadRequest, Client, TensorSpec
from broker.registry.directory import Limits
from broker.registry.presence import Heartbeat
from broker.registry.store import Registry
from broker.wire.episodes import decode_episode
from tests.support.games import Darts, NimForThree, Pig, TwoRoads, variant
from tests.support.serving import FactorySource, manifest_of
from tests.support.waiting import wait_until
from workers import Model
from workers.games import load_game
from workers.games.outcomes import payoffs
from workers.players.local import LocalNetwork
from workers.players.remote import RemoteNetwork
from workers.runs.settings import store
from workers.search.evaluation import Leaves
from workers.search.forest import Forest
from workers.search.search import Choice
from workers.selfplay.actor import Actor, past_opponent
from workers.selfplay.pool import ActorSettings
from workers.selfplay.trajectory import Trajectory

TICTACTOE = load_game("tictactoe")
CONNECT_FOUR = f"{Path(__file__).parents[2]}/examples/connect_four.py:ConnectFour"
WHOLE_GAMES = {"opening_moves": 0, "quick_share": 0, "past_share": 0}


def network_for(game, board_shape=None):
    class Network(Model):
        """Its weights are its logit for each higher action: 1 is nearly flat, -9000 is greedy."""

        inputs = {"board": TensorSpec(game.board_dtype, board_shape or game.board_shape)}
        outputs = {
            "policy": TensorSpec("float32", game.policy_shape),
            "value": TensorSpec("float32", (1,)),
        }

        def __init__(self, weights):
            self.logits = np.arange(game.policy_size, dtype=np.float32) * float(weights) / 100

        def predict(self, batch):
            rows = len(batch["board"])
            return {"policy": np.tile(self.logits, (rows, 1)), "value": np.zeros((rows, 1), "f4")}

    return Network


def actor_for(fleet, game=TICTACTOE, **plan):
    return Actor(
        fleet, fleet.info("m"), game, ActorSettings(**{"seed": 0, **plan}), threading.Event()
    )


def step_until(actor, condition):
    for _ in range(20_000):
        if condition():
            return
        actor.step()
    pytest.fail(f"the actor never got there: {actor.totals.stats()}")


def episodes(server, fleet):
    entries, signature = server.redis.xrange("plyfleet:{m}:episodes"), fleet.info("m").signature
    return [decode_episode(fields[b"body"], signature, 1 << 26) for _, fields in entries]


def publish(transport, weights):
    manifest = manifest_of(network_for(TICTACTOE)(weights), "tictactoe")
    return Registry(transport, "m").publish(manifest, weights).latest.number


def trainer(transport, **stats):
    heartbeat = Heartbeat(transport, "m", "trainer", lambda: {"state": "collecting", **stats})
    heartbeat.beat()
    return heartbeat


@pytest.fixture
def worker(serve):
    return serve("m", network_for(TICTACTOE), game="tictactoe")


def test_the_search_sees_the_move_cap(server, fleet, serve):
    serve("m", network_for(TwoRoads()))
    actor_for(fleet, TwoRoads(), games=8, simulations=99, **WHOLE_GAMES).run()
    assert [episode.returns.tolist() for episode in episodes(server, fleet)] == [[1, -1, 1, -1]] * 8


@pytest.mark.parametrize("name", ["tictactoe", "reversi", "tablut"])
def test_episodes_replay_as_the_games_that_were_played(server, fleet, serve, name):
    game = load_game(name)
    game.max_moves = min(game.max_moves, 30 if name == "tablut" else 60)
    serve("m", network_for(game), game=name)
    actor = actor_for(fleet, game, games=6, games_at_once=4, simulations=4, **WHOLE_GAMES)
    actor.run()
    played, outcomes = episodes(server, fleet), []
    for episode in played:
        state, movers = game.initial(), []
        legal = np.split(episode.legal.indices, episode.legal.offsets[1:-1])
        for step, action in enumerate(episode.actions.tolist()):
            assert (episode.observations["board"][step] == game.planes(state)).all()
            assert legal[step].tolist() == game.legal(state)
            movers.append(game.to_move(state))
            state = game.play(state, action)
        assert game.outcome(state) is not None or len(movers) == game.max_moves
        outcomes.append(game.outcome(state) or 0)
        assert episode.returns.tolist() == [outcomes[-1] * (1 - 2 * mover) for mover in movers]
        np.testing.assert_allclose(episode.policies.to_dense(game.policy_size).sum(1), 1, 1e-4)
        assert episode.version == 0
        if name == "tictactoe" and outcomes[-1]:
            assert episode.extras["search_value"][-1] == 1
    stats = actor.totals.stats()
    assert len(played) == stats.games == 6
    assert stats.positions == sum(len(episode.actions) for episode in played)
    assert list(stats.results.values()) == [outcomes.count(outcome) for outcome in (1, 0, -1)]


@pytest.mark.parametrize("algorithm", ["alphazero", "reinforce"])
@pytest.mark.parametrize("game", [Pig(), NimForThree(), Darts()], ids=lambda game: game.name)
def test_any_game_replays_from_its_moves(server, fleet, serve, game, algorithm):
    serve("m", network_for(game))
    actor = actor_for(fleet, game, games=12, simulations=4, quick_share=0.2, algorithm=algorithm)
    actor.run()
    played, sides, skipped = episodes(server, fleet), len(game.sides), 0
    for episode in played:
        moves, plies = episode.extras["moves"].tolist(), episode.extras["plies"].tolist()
        states = list(accumulate(moves, game.play, initial=game.initial()))
        turns = sum(game.chance(state) is None for state in states[:-1])
        assert game.outcome(states[-1]) is not None or turns == game.max_moves
        final, skipped = payoffs(game, states[-1]) or (0,) * sides, skipped + turns - len(plies)
        for step, ply in enumerate(plies):
            assert episode.actions[step] == moves[ply]
            assert (episode.observations["board"][step] == game.planes(states[ply])).all()
            own, *others = np.roll(final, -game.to_move(states[ply]))
            assert episode.returns[step] == own
            assert sides < 3 or episode.extras["other_returns"][step].tolist() == others
    assert len(played) > 6
    assert skipped
    assert actor.totals.games == 12


def test_a_game_that_the_first_roll_ends_counts_and_makes_no_episode(server, fleet, serve):
    game = variant(Darts, outcome=lambda _, s: 0.5 if s[0] == 4 else (0 if s[2] == 3 else None))()
    serve("m", network_for(game))
    actor = actor_for(fleet, game, games=20, simulations=2, **WHOLE_GAMES)
    actor.run()
    unplayed = 20 - len(episodes(server, fleet))
    assert actor.totals.stats().payoffs == (unplayed / 2,) != (0,)
    assert f"(thrower {unplayed / 40:+.2f})" in str(actor.totals)


def test_each_of_three_sides_has_its_own_lambda_returns():
    game = variant(NimForThree, pile=2)()
    trajectory = Trajectory(game, np.random.default_rng(0))
    for value, *others in ([0.1, 0.2, 0.3], [0.4, 0.5, 0.6]):
        planes, legal = game.planes(trajectory.state), np.int32([0])
        trajectory.play(Choice(0, value, planes, legal, np.ones(1), 1, 0, np.array(others)), True)
    extras = trajectory.episode(game.board_shape, searched=True).extras
    second = 0.15 * np.array([0.6, 0.4, 0.5]) + 0.85 * np.array([0, 1, -1])
    first = 0.15 * np.array([0.1, 0.2, 0.3]) + 0.85 * second
    found = np.column_stack([extras["lambda_return"], extras["other_lambda_returns"]])
    np.testing.assert_allclose(found, [first, np.roll(second, -1)], rtol=1e-5)


def test_a_lambda_return_takes_in_the_moves_that_are_not_kept():
    trajectory = Trajectory(TICTACTOE, np.random.default_rng(0))
    moves = zip(
        [0, 3, 1, 4, 2], [0.2, 0.4, 0, -0.6, 1], [True, True, False, False, True], strict=True
    )
    for action, value, kept in moves:
        planes, legal = TICTACTOE.planes(trajectory.state), np.int32([action])
        trajectory.play(Choice(action, value, planes, legal, np.ones(1), 1, 0), kept)
    second = 0.15 * (0.4 - 0.85**2 * 0.6) - 0.85**3
    returns = trajectory.episode(TICTACTOE.board_shape, searched=True).extras["lambda_return"]
    np.testing.assert_allclose(returns, [0.15 * 0.2 - 0.85 * second, second, 1], rtol=1e-5)


def test_requests_have_low_priority_and_several_are_in_flight(server, fleet, worker):
    worker.stop()
    actor = actor_for(fleet, in_flight=3)
    actor.step()
    wait_until(lambda: server.redis.xlen("plyfleet:{m}:requests:low") == 3)
    assert server.redis.xlen("plyfleet:{m}:requests") == 0


def test_a_seed_gives_the_same_games(server, fleet, worker):
    for seed in (1, 1, 2):
        actor_for(fleet, games=8, in_flight=1, seed=seed, quick_share=0).run()
    lines = [episode.actions.tolist() for episode in episodes(server, fleet)]
    assert lines[:8] == lines[8:16] != lines[16:]


def test_random_openings_reach_what_a_settled_policy_never_would(server, fleet, worker, transport):
    number = publish(transport, b"-9000")
    wait_until(lambda: fleet.predict("m", TICTACTOE.planes(TICTACTOE.initial())).version == number)
    actor_for(fleet, games=400, algorithm="reinforce", past_share=0).run()
    played = episodes(server, fleet)
    boards = {board.tobytes() for episode in played for board in episode.observations["board"]}
    assert len(boards) > 300
    for episode in played:  # and no random move passes for the policy's
        assert (episode.actions == episode.legal.indices[episode.legal.offsets[:-1]]).all()


def test_quick_moves_are_played_but_not_kept(server, fleet, worker):
    actor = actor_for(fleet, games=40, games_at_once=8, simulations=8, opening_moves=0)
    actor.run()
    steps = sum(len(episode.actions) for episode in episodes(server, fleet))
    assert 80 < steps == actor.totals.positions < 240  # of about 320 moves


def test_it_follows_a_trainer_that_starts_later(server, fleet, worker, transport):
    actor = actor_for(fleet, games_at_once=8, **WHOLE_GAMES)
    step_until(actor, lambda: actor.totals.games >= 8)
    with trainer(transport, settled=False):
        step_until(actor, lambda: actor.totals.waiting == "the trainer is starting")
    store(Registry(transport, "m"), {"algorithm": "mine", "search": False})
    with trainer(transport, settled=True):
        step_until(actor, lambda: any(e.policies is None for e in episodes(server, fleet)[-1:]))
        simulations, games = actor.totals.simulations, actor.totals.games
        step_until(actor, lambda: actor.totals.games >= games + 20)
    assert actor.totals.simulations == simulations
    assert episodes(server, fleet)[0].policies is not None


def test_only_the_current_versions_steps_are_kept_against_a_past_one(
    server, fleet, worker, transport
):
    number = publish(transport, b"-9000")
    wait_until(lambda: fleet.predict("m", TICTACTOE.planes(TICTACTOE.initial())).version == number)
    actor_for(fleet, games=40, algorithm="reinforce", past_share=1, opening_moves=0).run()
    sides, boards = set(), set()
    for episode in episodes(server, fleet):
        pieces = episode.observations["board"].sum(axis=(1, 2, 3))
        assert (episode.version, len(set(pieces % 2))) == (number, 1)
        assert (episode.actions == episode.legal.indices[episode.legal.offsets[:-1]]).all()
        sides.add(pieces[0] % 2)
        boards.add(episode.observations["board"].tobytes())
    assert sides == {0, 1}
    assert len(boards) > 10  # the greedy version against itself would play one game


def test_games_go_on_when_the_past_version_is_gone(server, fleet, worker, monkeypatch):
    monkeypatch.setattr("workers.selfplay.actor.past_opponent", lambda info: 99)
    actor_for(fleet, games=10, past_share=1, opening_moves=0, quick_share=0).run()
    assert len(episodes(server, fleet)) == 10


@pytest.mark.parametrize(
    ("versions", "current", "opponent"),
    [([0], 0, None), (range(4), 3, 0), (range(20), 13, 8), (range(30), 14, 12), ([3, 5, 7], 7, 3)],
)
def test_the_past_opponent_seldom_changes(versions, current, opponent):
    info = SimpleNamespace(versions=versions, labels={"current": current})
    assert past_opponent(info) == opponent


def test_it_waits_for_a_live_trainer_that_is_behind(server, fleet, worker, transport, caplog):
    caplog.set_level("INFO")
    actor = actor_for(fleet, games_at_once=4, algorithm="reinforce")
    with trainer(transport, untrained=5, episodes_per_round=10):
        step_until(actor, lambda: actor.totals.waiting)
        positions = actor.totals.positions
        assert fleet.info("m").episode_backlog > 15
        for _ in range(5):
            actor.step()
        assert actor.totals.positions <= positions + 4
        assert "waiting: the trainer is behind" in caplog.text
    games = actor.totals.games
    step_until(actor, lambda: actor.totals.games > games + 10)
    assert not actor.totals.waiting


def test_with_no_trainer_it_fills_the_backlog_and_keeps_the_rest(server, fleet, serve):
    serve("m", network_for(TICTACTOE), game="tictactoe", limits=Limits(max_episode_backlog=10))
    wait_until(lambda: fleet.info("m").limits.max_episode_backlog == 10)
    actor, ids = actor_for(fleet, games=25, games_at_once=4, **WHOLE_GAMES), []
    step_until(actor, lambda: actor.totals.waiting)
    assert "too many episodes" in actor.totals.waiting
    while not actor.done:
        ids += [episode.id for episode in episodes(server, fleet)]
        server.redis.xtrim("plyfleet:{m}:episodes", 0, approximate=False)
        step_until(actor, lambda: actor.done or fleet.info("m").episode_backlog == 10)
    ids += [episode.id for episode in episodes(server, fleet)]
    assert len(set(ids)) == len(ids) == 25


def test_no_game_is_lost_to_timeouts_or_a_restart_of_redis(server, worker):
    with Client(server.url, timeout=0.3) as fleet:
        actor = actor_for(fleet, games=8, simulations=8, **WHOLE_GAMES)
        step_until(actor, lambda: actor.totals.positions >= 16)
        server.kill()
        for _ in range(5):
            actor.step()
        server.start()
        actor.run()
        played = episodes(server, fleet)
    assert len(played) == 8
    assert not any(episode.observations["board"][0].any() for episode in played)
    assert actor.totals.positions == sum(len(episode.actions) for episode in played)


def test_a_model_may_take_its_planes_flat(server, fleet, serve):
    serve("m", network_for(TICTACTOE, (18,)))
    actor_for(fleet, games=1, **WHOLE_GAMES).run()
    assert episodes(server, fleet)[0].observations["board"].shape[1:] == (18,)


def test_a_model_that_cannot_play_the_game_is_refused(fleet, worker):
    with pytest.raises(BadRequest, match="cannot play reversi"):
        actor_for(fleet, load_game("reversi"))


def test_a_softmax_is_searched_as_its_logits(fleet, serve, transport):
    class Network(network_for(TICTACTOE)):
        """Its logits are between 0 and 1 too. The weights b"2" put a softmax after them."""

        def __init__(self, weights):
            super().__init__(b"10")
            if weights == b"2":
                self.logits = np.exp(self.logits) / np.exp(self.logits).sum()

    worker = serve("m", Network)
    leaves = Leaves(np.zeros((1, 2, 3, 3), np.uint8), np.int32([0, 3]), np.int32([1, 4, 8]))
    remote = RemoteNetwork(fleet, fleet.info("m"), TICTACTOE)
    answers = [remote(leaves).result() for _ in range(3)]
    wait_until(lambda: worker.counters.requests == 3 + 1)  # one probe
    number = publish(transport, b"2")
    answers.append(wait_until(lambda: (e := remote(leaves).result()).version == number and e))
    answers += [LocalNetwork(Network(weights), "m", TICTACTOE)(leaves) for weights in (b"1", b"2")]
    for answer in answers:
        np.testing.assert_allclose(np.diff(answer.logits), [0.3, 0.4], atol=1e-5)


def test_a_version_that_says_whether_it_ends_in_a_softmax_is_not_probed(fleet, serve):
    network = network_for(TICTACTOE)
    source = FactorySource("m", lambda _: network(b"10"))
    source.manifest = replace(source.manifest, softmax=True)
    serve([source])
    leaves = Leaves(np.zeros((1, 2, 3, 3), np.uint8), np.int32([0, 2]), np.int32([4, 8]))
    remote = RemoteNetwork(fleet, fleet.info("m"), TICTACTOE)
    local = LocalNetwork(network(b"10"), "m", TICTACTOE, softmax=True)
    for answer in (remote(leaves).result(), local(leaves)):  # a probe would have said logits
        np.testing.assert_allclose(np.exp(answer.logits), network(b"10").logits[[4, 8]], atol=1e-5)


def test_the_command_waits_for_its_model_and_stops_on_a_signal(server, fleet, serve, plyfleet):
    process = plyfleet.start("selfplay", "--model", "m").wait_for("no worker is serving 'm'")
    serve("m", network_for(TICTACTOE), game="tictactoe")

    def reported():
        members = fleet.info("m").members
        return [m.stats for m in members if m.role == "selfplay" and m.stats["games"]]

    (stats,) = wait_until(reported)
    assert (stats["sides"], sum(stats["results"].values())) == (["x", "o"], stats["games"])
    if (maps := Path(f"/proc/{process.pid}/maps")).exists():
        assert "tensorflow" not in maps.read_text()
    assert process.stop() == 0
    assert "played" in process.log.splitlines()[-1]


def test_the_command_plays_a_users_game_only_when_told(server, fleet, serve, plyfleet):
    serve("m", network_for(load_game(CONNECT_FOUR)), game=CONNECT_FOUR)
    refused = plyfleet.run("selfplay", "--model", "m", check=False)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "--game" in refused.stderr
    arguments = ("--game", CONNECT_FOUR, "--games", 5, "--simulations", 8, "--quick-share", 0)
    assert "played 5 games" in plyfleet.run("selfplay", "--model", "m", *arguments).stderr
    assert len(episodes(server, fleet)) == 5


def test_a_finished_search_is_freed_with_no_collection(fleet, serve):
    """Its arrays are megabytes, and too few to set a collection off."""
    serve("m", network_for(TICTACTOE))
    actor = actor_for(fleet, games=8, simulations=2)
    gc.collect()
    gc.disable()
    try:
        before = sum(type(each) is Forest for each in gc.get_objects())
        actor.run()
        assert sum(type(each) is Forest for each in gc.get_objects()) == before
    finally:
        gc.enable()

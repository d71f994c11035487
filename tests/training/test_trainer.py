"""`workers.Trainer`, as a user's loop meets it."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest

from broker import BadRequest, Episode
from broker.connection.addresses import record_address
from broker.registry.directory import Directory
from broker.registry.store import Registry
from tests.support.waiting import wait_until
from tests.training import own
from tests.training.rig import MODEL, RUNTIME, push, scripted
from workers import Trainer
from workers.games import load_game
from workers.local.plan import FleetPlan
from workers.models.publishing import read_published
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec
from workers.options.roles import UpOptions
from workers.report.losses import read_losses
from workers.runs.folder import ModelFolder
from workers.selfplay.actor import why_wait
from workers.training.notes import plain_notes, split_numbers
from workers.training.settings import Choices

BOARD = np.zeros((1, 2, 3, 3), np.uint8)


def bias(value):
    return {"bias": np.full(9, value, np.float32)}


@pytest.fixture
def trainer(server, tmp_path, monkeypatch):
    monkeypatch.setattr("workers.training.collector._WAIT_SECONDS", 0.02)
    return partial(Trainer, MODEL, url=server.url, data_dir=tmp_path / "data")


@pytest.fixture
def source(registry):
    source = open_source(ModelSpec(MODEL, f"{own.__file__}:Bias"))
    source.register(registry)
    return source


def versions_of(round):
    return [episode.version for episode in round.episodes]


def push_numbered(fleet, *numbers):
    for number in numbers:
        fleet.push_episode(MODEL, replace(scripted(), version=number))


def test_a_loop_gets_episodes_and_batches_and_its_weights_swap_live(
    trainer, source, serve, fleet, registry
):
    serve([source])
    policies = [([4, 5], [0.75, 0.25])] * 3
    pushed = replace(scripted(extras={"q": [1, 2, 3]}), policies=policies, version=0)
    with trainer(game=load_game("tictactoe"), reuse=10) as loop:
        assert (loop.weights(), loop.version) == ({}, 0)
        push(fleet, 1)
        fleet.push_episode(MODEL, pushed)
        round = next(loop.rounds(episodes=2))
        batches = list(round.batches(20))
        assert loop.publish(bias(3), notes={"loss": np.float32(0.5), "lr": 1}) == 1
        wait_until(lambda: fleet.predict(MODEL, BOARD)["policy"][0, 0] == 3)
        fleet.push_episode(MODEL, round.episodes[1])
        (again,) = next(loop.rounds(episodes=1)).episodes

    np.testing.assert_equal(vars(again), vars(replace(pushed, extras={"q": np.arange(1, 4)})))
    assert [len(batch.actions) for batch in batches] == [20] * 3
    np.testing.assert_equal(np.unique(np.r_[*(b.extras["q"] for b in batches)]), [1, 2, 3, np.nan])
    assert {*np.r_[*(batch.actions for batch in batches)]} > {4, 5, 8}  # turned
    assert all(a.flags.c_contiguous and a.flags.writeable for a in batches[0][1:-1])
    catalog = registry.catalog()
    counts = {"steps": 3, "episodes": 2, "positions": 6}
    assert catalog.latest.notes == {"loss": 0.5, "lr": 1, "losses": {"loss": 0.5}, **counts}
    assert read_losses(Directory(registry.transport), MODEL, catalog) == {3: {"loss": 0.5}}
    assert (fleet.info(MODEL).algorithm, fleet.info(MODEL).search) == ("own loop", True)


def test_episodes_stay_new_until_the_loop_publishes_or_asks_for_more(
    server, trainer, source, fleet
):
    push_numbered(fleet, 0, 1)
    with pytest.raises(KeyboardInterrupt), trainer() as loop:  # noqa: PT012
        for _ in loop.rounds(2):
            raise KeyboardInterrupt
    with trainer() as loop:
        rounds = loop.rounds(2)
        assert versions_of(next(rounds)) == [0, 1]
        push_numbered(fleet, 2, 3)
        assert versions_of(next(rounds)) == [2, 3]
    with trainer() as loop:
        assert versions_of(next(loop.rounds(2))) == [2, 3]
        loop.publish(bias(1))
    server.redis.flushall()
    with trainer(window=0) as loop:
        np.testing.assert_equal(loop.weights(), bias(1))
        fleet.push_episode(MODEL, replace(scripted(-1), version=4))
        round = next(loop.rounds(1))
        assert versions_of(round) == [4]
        assert {*next(round.batches(50)).returns} == {-1}
        server.redis.flushall()
        assert loop.publish(bias(2)) == 2


def test_a_publish_that_was_cut_off_is_finished_at_the_next_start(
    trainer, source, fleet, monkeypatch
):
    def die(*_, **__):
        raise SystemExit

    push_numbered(fleet, 0)
    with trainer() as loop, monkeypatch.context() as patch:
        next(loop.rounds(1))
        patch.setattr(Registry, "publish", die)
        with pytest.raises(SystemExit):
            loop.publish(bias(1))
    with trainer() as loop:
        np.testing.assert_equal(loop.weights(), bias(1))
        push_numbered(fleet, 1)
        assert versions_of(next(loop.rounds(1))) == [1]


def test_a_rollback_is_kept_and_weights_put_in_by_hand_are_not_buried(
    trainer, source, registry, caplog
):
    with trainer() as loop:
        loop.publish(bias(1))
        registry.promote(0)
        assert (loop.publish(bias(2)), loop.superseded) == (2, False)
        assert registry.catalog().labels["current"] == 0
        registry.release()
        registry.publish(*read_published(bias(9), registry))
        assert (loop.superseded, loop.publish(bias(3))) == (True, 4)
        assert registry.catalog().labels.items() >= {"current": 3, "superseded": 4}.items()
        assert "until it calls trainer.weights()" in caplog.text
        np.testing.assert_equal(loop.weights(), bias(9))
        assert loop.publish(bias(10)) == registry.catalog().labels["current"] == 5


def test_the_first_publish_of_a_file_registers_the_model(trainer, fleet, tmp_path):
    graph = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[N, 2, 3, 3] board) => (float[N, 9] policy, float[N, 1] value)
        <int64[1] planes = {1}, float[1] scale = {2}> {
            summed = ReduceSum<keepdims = 0>(board, planes)
            flat = Flatten(summed)
            policy = Mul(flat, scale)
            value = ReduceMean<axes = [1]>(policy)
        }""")
    onnx.save(graph, tmp_path / "first.onnx")
    with trainer(game="tictactoe") as loop:
        with pytest.raises(BadRequest, match="start its worker"):
            loop.publish(bias(1))
        assert (loop.version, loop.publish(tmp_path / "first.onnx")) == (None, 0)
        assert loop.weights()["scale"] == [2]
        info = fleet.info(MODEL)
        assert (info.game, info.algorithm, bool(info.rules)) == ("tictactoe", "own loop", True)


def test_actors_wait_for_a_loop_that_is_behind_and_a_second_loop_stands_by(
    trainer, source, fleet, tmp_path, monkeypatch
):
    def take_over():
        with trainer(data_dir=tmp_path / "second") as second:
            return second.weights()

    monkeypatch.setattr("broker.registry.presence._BEAT_SECONDS", 0.02)
    with ThreadPoolExecutor() as threads, trainer() as loop:
        second = threads.submit(take_over)
        push(fleet, 1)
        next(loop.rounds(1))
        push(fleet, 3)
        wait_until(lambda: why_wait(fleet.info(MODEL)) == "the trainer is behind")
        members = lambda: sorted(member.status.state for member in fleet.info(MODEL).members)  # noqa: E731
        wait_until(lambda: members() == ["standby", "training"])
        wait_until(lambda: any(m.stats["busy_seconds"] for m in fleet.info(MODEL).members))
        loop.publish(bias(1))
    np.testing.assert_equal(second.result(), bias(1))


def test_whole_episodes_may_hold_what_no_batch_can(trainer, registry, fleet):
    open_source(ModelSpec(MODEL, f"{own.__file__}:Talker")).register(registry)
    seen = {"text": ["a", "b"], "speed": np.ones((2, 2))}
    fleet.push_episode(MODEL, Episode(seen, [0, 0], [7, 8], extras={"torque": [[0.5], [1.5]]}))
    with trainer() as loop:
        round = next(loop.rounds(1))
        (episode,) = round.episodes
        assert episode.observations["text"].tolist() == ["a", "b"]
        assert episode.extras["torque"].tolist() == [[0.5], [1.5]]
        with pytest.raises(BadRequest, match="numbers of a fixed shape; 'text'"):
            next(round.batches(4))


def test_bad_input_is_named_and_changes_nothing(trainer, source, registry):
    with pytest.raises(BadRequest, match="inside `with"):
        trainer().publish(bias(1))
    for name, value in (("window", -1), ("reuse", 0), ("game", own.Bias), ("replay_mb", 0.5)):
        with pytest.raises(BadRequest, match=name):
            trainer(**{name: value})
    with trainer() as loop:
        loop.publish(bias(1))
        before = registry.catalog()
        for weights, notes, complaint in (
            ({"bias": np.zeros(8)}, None, r"expected \(9,\), got \(8,\)"),
            (bias(np.nan), None, "NaN"),
            ("missing.onnx", None, "there is no file"),
            (bias(2), {"when": object()}, "numbers and text"),
            (bias(2), {"steps": "many"}, "counts all training steps"),
        ):
            with pytest.raises(BadRequest, match=complaint):
                loop.publish(weights, notes)
        with pytest.raises(BadRequest, match="episodes: expected a whole number"):
            next(loop.rounds(0))
    assert registry.catalog() == before


@pytest.mark.parametrize(
    ("notes", "losses"),
    [
        ({"policy": 1, "value": np.array(2.0), "steps": 5, "by": "me"}, {"policy": 1, "value": 2}),
        ({"Loss": 1, "mean_return": 200, "kl_loss": np.nan}, {"Loss": 1}),
        ({"losses": {"policy": 1}, "lr": 0.1}, {"policy": 1}),
    ],
)
def test_losses_are_read_from_the_notes(notes, losses):
    assert split_numbers(plain_notes(notes))[0] == losses


def test_with_no_url_it_waits_for_the_up_on_its_folder(
    server, trainer, source, tmp_path, monkeypatch
):
    monkeypatch.delenv("PLYFLEET_REDIS")
    monkeypatch.setattr("broker.connection.addresses.DEFAULT_URL", f"unix://{tmp_path}/none")
    (tmp_path / "data/_redis").mkdir(parents=True)
    threading.Timer(0.1, record_address, (tmp_path / "data", server.url, "plyfleet")).start()
    with trainer(url=None) as loop:
        assert (loop.url, loop.version) == (server.url, 0)


def test_weights_are_those_of_a_worker_that_is_still_starting(
    server, trainer, registry, tiny, tmp_path
):
    (tmp_path / "data").mkdir()
    record_address(tmp_path / "data", server.url, "plyfleet")
    pretrained = read_published(tiny, registry)
    with trainer() as loop:
        threading.Timer(0.2, registry.register, (*pretrained, "a worker's file")).start()
        assert len(loop.weights()) == 4


def test_it_needs_only_the_serve_extra(server, source, fleet, tmp_path):
    push(fleet, 1)
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "tensorboard", "numba", "onnx"]))
sys.modules.update(dict.fromkeys(["ai_edge_litert", "flatbuffers"]))
from workers import Trainer
with Trainer({MODEL!r}, url={server.url!r}, data_dir={str(tmp_path)!r}, augment=False) as trainer:
    for round in trainer.rounds(episodes=1):
        trainer.publish({{"bias": next(round.batches(9)).returns}}, notes={{"loss": 1}})
        break
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    assert ModelFolder(tmp_path, MODEL).catalog().latest.notes["episodes"] == 1


def test_plyfleet_trainer_goes_on_from_a_loops_keras_file_only_when_told_to(
    trainer, rig, fleet, registry, tiny, tmp_path
):
    with trainer() as loop:
        loop.publish(tiny)
        push(fleet)
        next(loop.rounds(4))
        loop.publish({name: array + 1 for name, array in loop.weights().items()})
    folder, catalog = ModelFolder(tmp_path / "data", MODEL), registry.catalog()
    assert folder.graphs.find(catalog.latest.manifest)
    with pytest.raises(BadRequest, match="trained by a loop of your own"):
        Choices({}, None, None, RUNTIME).resume(folder, catalog)
    assert FleetPlan(UpOptions(model=[MODEL])).trainer(ModelSpec(MODEL), catalog) is None
    push(fleet)
    assert rig(steps=1).settle().notes.items() >= {"steps": 2, "episodes": 8}.items()

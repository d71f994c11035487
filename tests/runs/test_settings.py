"""An option that is left out is as stored."""

from dataclasses import replace

import numpy as np
import pytest

from broker import BadRequest
from broker.registry.store import Registry
from broker.wire.episodes import encode_episode
from tests.support.serving import Scale, manifest_of
from tests.support.waiting import wait_until
from tests.training.rig import MODEL, RUNTIME, push, scripted, stored_ids
from workers.models.sources.specs import ModelSpec
from workers.runs.folder import ModelFolder
from workers.runs.recalling import with_stored_game
from workers.runs.settings import SERVING, TRAINING, given_among, store
from workers.training.reinforce import Reinforce
from workers.training.replay import Arrival, ReplayLimits, ReplayStore
from workers.training.settings import Choices

MANIFEST = manifest_of(Scale)


@pytest.fixture
def folder(tmp_path):
    return ModelFolder(tmp_path / "data", MODEL)


def resume(folder, registry, algorithm=None, **options):
    choices = Choices(given_among(TRAINING, options), algorithm, None, RUNTIME)
    return choices.resume(folder, registry.find())


def test_a_workers_options_outlast_it_until_they_are_changed(serve, fleet, transport, caplog):
    def restart(**options):
        worker = serve(given=given_among(SERVING, options))
        info = fleet.info("scale")
        worker.stop()
        return info.limits.max_message_bytes >> 20, info.limits.max_batch, info.batched

    usual = restart()
    assert restart(max_message_mb=80, max_batch=3, batching="on") == restart() == (80, 3, True)
    assert restart(max_message_mb=70, batching="off")[::2] == restart()[::2] == (70, False)
    assert "scale: --max-message-mb was 80, and is now 70" in caplog.text
    registry = Registry(transport, "scale")
    notes = [registry.publish(MANIFEST, weights).latest.notes for weights in (b"2", b"3")]
    assert notes == [{"settings": {"max_message_mb": [80, 70], "batching": ["on", "off"]}}, {}]
    assert restart(unset=["max-message-mb", "--max-batch", "batching"]) == restart() == usual


def test_batching_on_holds_only_for_the_graph_that_it_was_given_for(serve, fleet, transport):
    class Alone(Scale):
        batched = False

    def is_batched(version):
        wait_until(lambda: fleet.predict("scale", [1, 1, 1, 1]).version == version)
        return worker.worker.servers[0]._cache.current.batched

    registry, worker = Registry(transport, "scale"), serve(factory=Alone, given={"batching": "on"})
    registry.publish(MANIFEST, b"2")
    assert is_batched(1)
    for number in (2, 3):  # an ONNX file's weights hold its graph
        registry.publish(replace(MANIFEST, architecture={"kind": "onnx"}), b"%d" % number)
        assert not is_batched(number)
    for given, version, expected in [
        ({}, 3, False),
        ({}, 0, True),
        ({"batching": "on"}, 3, True),
        ({}, 3, True),
        ({}, 2, False),
    ]:
        worker.stop()
        registry.promote(version)
        worker = serve(factory=Alone, given=given)
        assert is_batched(version) == expected


def test_a_worker_that_seeded_a_wiped_server_takes_the_restored_settings(
    server, serve, fleet, transport, tmp_path
):
    registry, folder = Registry(transport, "scale"), ModelFolder(tmp_path, "scale")
    registry.publish(MANIFEST, b"2")
    store(registry, {"max_backlog": 7, "batching": "off"})
    folder.mirror(registry)
    server.redis.flushall()
    serve()
    assert fleet.info("scale").batched
    folder.restore(registry)
    wait_until(lambda: (info := fleet.info("scale")).limits.max_backlog == 7 and not info.batched)
    assert fleet.predict("scale", [1, 1, 1, 1])["y"][0] == 2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"unset": ["colour"]}, "expected one of"), ({"unset": ["seed"], "seed": 1}, "both given")],
)
def test_a_bad_unset_is_refused(options, complaint):
    with pytest.raises(BadRequest, match=complaint):
        given_among(TRAINING, options)


def test_a_trainer_goes_on_with_its_options_and_its_own_algorithm(
    rig, registry, fleet, folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        f"from {Reinforce.__module__} import Reinforce\nclass Mine(Reinforce): ..."
    )
    options = {"replay_positions": 900_000, "steps": 3, "learning_rate": 0.01}
    algorithm, first = resume(folder, registry, "mine.py:Mine", **options)
    rig(algorithm=algorithm, settings=first).settle()
    assert (fleet.info(MODEL).algorithm, fleet.info(MODEL).search) == ("mine", False)

    monkeypatch.chdir(folder.path)
    algorithm, second = resume(folder, registry)
    assert (algorithm.name, second.replay.positions, second.steps) == ("mine", 900_000, 3)
    third = resume(folder, registry, reuse=2)[1]
    assert (third.reuse, third.steps, third.learning_rate) == (2, None, 0.01)
    with pytest.raises(BadRequest, match=r"trained with 'mine'.*give --algorithm"):
        resume(ModelFolder(tmp_path / "elsewhere", MODEL), registry)
    (tmp_path / "mine.py").unlink()
    with pytest.raises(BadRequest, match=r"mine\.py, which is gone; give --algorithm"):
        resume(folder, registry)


def test_code_that_redis_names_is_never_imported(registry, folder, tmp_path):
    (tmp_path / "trap.py").write_text("raise SystemExit")
    registry.publish(MANIFEST, b"1")
    store(registry, dict.fromkeys(("algorithm", "game"), f"{tmp_path}/trap.py:Trap"))
    folder.mirror(registry)
    assert with_stored_game(ModelSpec("m"), folder).game is None
    with pytest.raises(BadRequest, match="give --algorithm"):
        resume(folder, registry)


def test_a_replay_past_the_default_with_no_stored_limit_stays_whole(registry, folder):
    folder.path.mkdir(parents=True)
    for limits in (ReplayLimits(900_000), None):
        replay = ReplayStore(folder.replay, limits or resume(folder, registry)[1].replay)
        replay.add(Arrival(f"e{n}", 1000, b"x") for n in range(900))
        assert replay.totals.held == 900_000
        replay.close()
    assert resume(folder, registry, replay_positions=5)[1].replay.positions == 5


def test_an_episode_that_was_accepted_is_stored_under_a_lower_limit(
    server, rig, registry, fleet, transport, tmp_path
):
    running = rig(episodes_per_round=100)
    signature = running.settle().manifest.signature
    store(registry, {"max_message_mb": 2})
    large = scripted(extras={"padding": np.zeros(400_000, np.float32)})
    server.redis.xadd(
        transport.keys(MODEL).episodes, {"body": encode_episode("large", large, signature)}
    )
    store(registry, {"max_message_mb": 1})
    server.redis.hset(transport.keys(MODEL).info, "max_message_bytes", 1 << 20)
    push(fleet, 1)
    running.collect()
    assert stored_ids(tmp_path / "data")[0] == "large"

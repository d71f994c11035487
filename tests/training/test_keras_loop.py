"""The trainer, stepped by hand against a real server."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import asdict
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from broker import BadRequest, ModelError, Unavailable
from broker.queues.episodes import dead_letters
from broker.registry.directory import Directory
from broker.wire.episodes import encode_episode
from tests.support.servers import on_both_servers
from tests.training.rig import MODEL, push, save_tiny_network, scripted, stored_ids
from workers.models.formats.files import export, read_model_file
from workers.models.formats.weights import pack, unpack
from workers.models.runtimes.backend import load_keras
from workers.training.algorithm import Algorithm
from workers.training.alphazero import AlphaZero
from workers.training.checkpoint import Checkpoint
from workers.training.replay import ReplayLimits


def arrays(registry, version):
    return unpack(registry.weights(version))


def publish_filled(registry, value, **options):
    latest = registry.catalog().latest
    filled = {name: np.full_like(a, value) for name, a in arrays(registry, latest).items()}
    return registry.publish(latest.manifest, pack(filled), **options).latest


def is_near(registry, version, value):
    return all(np.allclose(array, value, atol=0.1) for array in arrays(registry, version).values())


@on_both_servers
def test_a_round_starts_at_enough_episodes_takes_all_and_publishes(server, rig, fleet, registry):
    running = rig(reuse=8)
    assert running.settle().number == 0
    push(fleet, 3)
    assert running.settle().number == 0
    assert running.session.stats().untrained == 3
    push(fleet, 3)
    version = running.settle()
    assert registry.catalog().labels == {"latest": 1, "current": 1, "previous": 0}
    assert version.manifest.algorithm == "alphazero"
    losses = version.notes["losses"]
    assert version.notes == {"steps": 9, "episodes": 6, "positions": 18, "losses": losses}
    posted = Directory(registry.transport).report(MODEL, "losses")
    assert posted["points"] == [{"steps": 9, "losses": losses}]
    assert (
        asdict(running.session.stats()).items()
        >= {"untrained": 0, "version": 1, "steps": 9}.items()
    )
    assert running.folder.weights(version) == running.checkpoint.weights
    assert fleet.info(MODEL).episode_backlog == 0
    (point,) = EventAccumulator(str(running.folder.tensorboard)).Reload().Scalars("loss/policy")
    assert (point.step, point.value) == (9, pytest.approx(losses["policy"]))


def test_a_copied_folder_on_an_empty_server_goes_on_as_if_nothing_had_happened(
    server, rig, fleet, registry, tmp_path
):
    running = rig(steps=5)
    running.settle()
    push(fleet)
    running.settle()
    registry.promote(0, "baseline")
    running.settle()
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    push(fleet)
    uninterrupted = running.settle()

    server.redis.flushall()
    resumed = rig(data_dir=tmp_path / "copy", steps=5)
    shutil.rmtree(tmp_path / "data")
    assert resumed.settle().number == 1
    assert registry.catalog().labels["baseline"] == 0
    push(fleet)
    assert resumed.settle().digest == uninterrupted.digest  # so the optimizer came back too


def test_an_episode_counts_once_even_after_eviction_and_a_bad_one_is_set_aside(
    server, rig, registry, transport, tmp_path
):
    running = rig(episodes_per_round=100, replay=ReplayLimits(positions=6))
    signature = running.settle().manifest.signature
    good = [encode_episode(f"e{n}", scripted(), signature) for n in range(5)]
    for body in (*good, b"garbage", good[0], good[4]):
        server.redis.xadd(transport.keys(MODEL).episodes, {"body": body})
        running.collect()
    assert stored_ids(tmp_path / "data") == [f"e{n}" for n in range(5)]
    assert running.session.store.totals.held == 6
    letters = dead_letters(transport, MODEL)
    assert (letters.count, letters.newest[0].body) == (1, b"garbage")
    assert server.redis.xlen(transport.keys(MODEL).episodes) == 0


def test_versions_wait_for_the_interval_and_a_stop_publishes_what_is_left(rig, fleet):
    running = rig(steps=1, publish_seconds=3600)
    running.settle()
    for _ in range(3):
        push(fleet)
        assert running.settle().number == 1
    assert running.checkpoint.progress.steps == 3
    running.stop.set()
    assert running.settle().notes["steps"] == 3


def test_training_continues_from_a_version_published_by_hand_even_in_mid_round(
    rig, fleet, registry
):
    running = rig(steps=2)
    running.settle()
    push(fleet)
    running.collect()
    assert running.loop.step()  # a round, not yet published
    by_hand = publish_filled(registry, 3, label="current")
    assert running.settle() == by_hand
    push(fleet)
    trained = running.settle()
    assert trained.number == by_hand.number + 1
    assert is_near(registry, trained, 3)
    assert registry.catalog().resolve() == by_hand


def test_a_version_that_slips_in_just_before_a_publish_is_not_buried(
    rig, fleet, registry, monkeypatch
):
    def overtaken(*arguments, **options):
        monkeypatch.undo()
        publish_filled(registry, 3)
        return registry.publish(*arguments, **options)

    running = rig(steps=1)
    running.settle()
    push(fleet)
    monkeypatch.setattr(registry, "publish", overtaken)
    assert is_near(registry, running.settle(), 3)


def test_from_applies_once(rig, fleet, registry, tmp_path):
    rig().settle()
    filled = publish_filled(registry, 3)
    export(filled, registry.weights(filled), tmp_path / "three.safetensors")
    publish_filled(registry, 5)
    for start_from, value in (("2", 5), ("1", 3), ("0", None), (tmp_path / "three.safetensors", 3)):
        started = rig(start_from=str(start_from)).settle()
        assert started == registry.catalog().latest
        assert is_near(registry, started, value) if value else started.number == 4
    running = rig(start_from="1", steps=1)
    push(fleet)
    trained = running.settle()
    assert rig(start_from="1").settle() == trained


def test_a_new_size_is_trained_on_the_old_replay(rig, fleet):
    small = rig(MODEL, size=(1, 4), episodes_per_round=100)
    small.settle()
    push(fleet, 10)
    small.settle()
    version = rig(MODEL, size=(1, 6), steps=1).settle()
    assert (version.number, version.manifest.architecture["filters"]) == (2, 6)
    assert version.notes["episodes"] == 10


def test_a_graph_that_it_lacks_pauses_training_but_not_storing(rig, fleet, registry, tmp_path):
    running = rig(steps=1)
    running.settle()
    other = save_tiny_network(tmp_path / "other.keras", hidden=4)
    theirs = registry.publish(*read_model_file(other, registry.catalog())).latest
    push(fleet)
    assert running.settle() == theirs
    assert asdict(running.session.stats()).items() >= {"state": "waiting", "episodes": 4}.items()
    with pytest.raises(ModelError, match="version 1 of 'tictactoe' is not a Keras graph that"):
        rig().settle()


def test_a_version_whose_weights_do_not_fit_is_passed_over(rig, fleet, registry, caplog):
    running = rig(steps=1)
    registry.publish(running.settle().manifest, b"not weights")
    push(fleet)
    assert running.settle().number == 2
    assert "passes over version 1" in caplog.text


def test_weights_that_are_not_finite_are_never_published_or_saved(rig, fleet, caplog):
    class Reckless(AlphaZero):
        learning_rate = 1e38

    running = rig(algorithm=Reckless(), steps=5)
    first = running.settle()
    push(fleet)
    assert running.settle() == first
    assert running.checkpoint.digest == first.digest
    assert running.session.stats().untrained == 0
    assert "diverged" in caplog.text


def test_a_loss_that_overflows_costs_only_the_steps_in_which_it_does(rig, fleet, caplog):
    class Dividing(AlphaZero):
        def loss(self, batch, outputs):
            return {"value": (outputs.value - 1 / batch.returns) ** 2}

    running = rig(algorithm=Dividing(), steps=20, batch_size=2)
    running.settle()
    push(fleet, 1, returns=0)
    push(fleet, 4)
    assert running.settle().notes["losses"]["value"] < 4
    assert "of 20 steps overflowed" in caplog.text


def test_only_the_holder_of_the_lease_works_and_a_replaced_one_cannot_publish(
    server, rig, fleet, transport, tmp_path
):
    first = rig(steps=1)
    first.settle()
    second = rig(data_dir=tmp_path / "second", restart=False, steps=1)
    push(fleet)
    second.settle()
    assert asdict(second.session.stats()).items() >= {"state": "standby", "episodes": 0}.items()
    first.collect()
    assert first.loop.step()  # a round, not yet published

    server.redis.delete(transport.keys(MODEL).trainer)  # as when the holder is frozen
    second.collect()
    assert not first.loop.step()  # it still believes that it leads
    assert first.settle().number == 0
    assert first.session.stats().state == "standby"
    push(fleet)
    assert second.settle().number == 1


def test_a_replay_that_was_moved_away_starts_empty(rig, fleet):
    running = rig(steps=1)
    running.settle()
    push(fleet, 8)
    running.settle()
    for path in running.folder.path.glob("replay.*"):
        path.unlink()
    running = rig(steps=1)
    push(fleet)
    assert running.settle().notes.items() >= {"steps": 2, "episodes": 4}.items()


def test_a_checkpoint_whose_weights_have_rotted_gives_way_to_the_version(rig):
    running = rig()
    version = running.settle()
    replace(running.checkpoint, weights=b"rot").write(running.folder.checkpoint)
    rig().settle()
    assert version.holds(Checkpoint.read(running.folder.checkpoint).weights)


def test_a_folder_of_a_newer_format_is_refused_untouched(rig, tmp_path):
    catalog = tmp_path / "data" / MODEL / "catalog.json"
    catalog.parent.mkdir(parents=True)
    catalog.write_text('{"format": 2}')
    with pytest.raises(Unavailable, match=r"catalog\.json has format 2"):
        rig()
    assert list(catalog.parent.iterdir()) == [catalog]


USER_ALGORITHM = """
import keras
from workers.training.algorithm import Algorithm

class Bonus(Algorithm):
    extras = {"bonus": ()}
    learning_rate = 0.05

    def optimizer(self, learning_rate):
        return keras.optimizers.SGD(learning_rate)

    def loss(self, batch, outputs):
        return {"miss": keras.ops.square(outputs.value - batch.extras["bonus"])}
"""


def test_a_users_algorithm_brings_its_loss_and_optimizer_and_sees_extras(rig, fleet, tmp_path):
    (tmp_path / "mine.py").write_text(USER_ALGORITHM)
    running = rig(algorithm=f"{tmp_path}/mine.py:Bonus", steps=100)
    running.settle()
    push(fleet, extras={"bonus": [-0.5] * 3})
    version = running.settle()
    assert (version.manifest.algorithm, list(version.notes["losses"])) == ("bonus", ["miss"])
    np.testing.assert_allclose(running.network()(scripted().observations)["value"], -0.5, atol=0.2)
    assert len(running.checkpoint.optimizer) == 1  # plain SGD keeps only its count of steps


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda batch, outputs: outputs.value, "must return a dict"),
        (lambda batch, outputs: {"flat": batch.returns}, "does not depend on the network"),
        (lambda batch, outputs: batch.extras["undeclared"], "KeyError: 'undeclared'"),
    ],
)
def test_a_faulty_algorithm_is_named_with_its_fault(rig, fleet, loss, message):
    running = rig(algorithm=type("Faulty", (Algorithm,), {"loss": staticmethod(loss)})())
    running.settle()
    push(fleet)
    with pytest.raises(ModelError, match=f"algorithm 'faulty' failed: .*{message}"):
        running.settle()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "alphaone"}, "unknown algorithm 'alphaone'"),
        ({"learning_rate": float("nan")}, "--learning-rate: expected a number above 0"),
        ({"reuse": 2, "steps": 3}, "give only one"),
        ({"start_from": "missing.keras"}, "there is no file missing.keras"),
        ({"start_from": "99"}, "--from 99: no version 99"),
    ],
)
def test_bad_options_are_explained(rig, options, message):
    with pytest.raises(BadRequest, match=message):
        rig(**options).settle()


def test_the_algorithm_in_the_docs_learns(rig, fleet, tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs/training.md").read_text()
    (tmp_path / "mine.py").write_text(page.split("```python")[1].split("```")[0])
    running = rig(algorithm=f"{tmp_path}/mine.py:Imitation", steps=100)
    running.settle()
    push(fleet, 2)
    push(fleet, 2, extras={"weight": 2})
    running.settle()
    policy = np.asarray(running.network()(scripted().observations)["policy"])
    assert policy[:, scripted().actions].argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("positions", "versions"), [(9, 1), (10, 0), (None, 0)])
def test_long_episodes_start_a_round_sooner(rig, fleet, positions, versions):
    running = rig(steps=1, positions_per_round=positions)
    running.settle()
    push(fleet, 3)
    assert running.settle().number == versions


def test_a_version_holds_the_average_while_training_goes_on_from_the_last_step(rig, fleet):
    class Descent(Algorithm):
        """Each step lowers every logit's bias by 1, on a board with nothing on it."""

        average_steps = 2

        def optimizer(self, learning_rate):
            return load_keras().optimizers.SGD(1.0)

        def loss(self, batch, outputs):
            return {"sum": load_keras().ops.sum(outputs.raw["policy"], axis=1)}

    for last in (-30, -60):
        running = rig(algorithm=Descent(), steps=30)
        running.settle()
        push(fleet)
        running.settle()
        logits = running.network()(np.zeros((1, 2, 3, 3), np.uint8))["policy"]
        np.testing.assert_allclose(logits, last + 1, atol=0.01)

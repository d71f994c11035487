"""`plyfleet trainer` as a real process, while things go wrong."""

import os
import random
import resource
import signal
import threading
import time

import pytest

from broker.wire.episodes import encode_episode
from tests.support.needs import on_linux
from tests.support.waiting import wait_until
from tests.training import crashing
from tests.training.rig import MODEL, push, scripted, stored_ids
from workers.models.formats.files import read_model_file
from workers.runs.folder import ModelFolder
from workers.training.checkpoint import Checkpoint


@pytest.fixture
def start(plyfleet, registry, tiny):
    """`start(...)` runs a trainer of a model that is already registered."""
    manifest, weights = read_model_file(tiny)
    registry.register(manifest, weights, manifest.digest(weights))

    def start(*arguments, data_dir="data", steps=2, **popen):
        options = ["--model", f"{MODEL}={tiny}", "--data-dir", data_dir, "--steps", steps]
        quick = ["--episodes-per-round", 4, "--batch-size", 8, "--publish-seconds", 0]
        return plyfleet.start("trainer", *options, *quick, *arguments, **popen)

    return start


@pytest.fixture
def send(server, registry):
    """`send(id, ...)` adds episodes as a plain client would, so that their ids are known."""

    def send(*ids):
        signature, stream = registry.catalog().signature, registry.transport.keys(MODEL).episodes
        for id in ids:
            server.redis.xadd(stream, {"body": encode_episode(id, scripted(), signature)})

    return send


def wait_for_version(registry, episodes):
    def trained():
        catalog = registry.find()
        return catalog and catalog.latest.notes.get("episodes") == episodes and catalog.latest

    return wait_until(trained, 120, f"a version trained on {episodes} episodes")


def states(fleet):
    return sorted(member.stats["state"] for member in fleet.info(MODEL).members)


def assert_whole(registry, folder):
    """Whatever either catalog names is there, and matches its digest."""
    assert all(registry.weights(version) for version in registry.catalog().versions.values())
    if catalog := folder.catalog():
        assert all(folder.weights(version) for version in catalog.versions.values())


@pytest.mark.parametrize(
    "points",
    [
        ["stored", "uploading"],
        pytest.param(list(crashing.POINTS), marks=pytest.mark.chaos),
    ],
    ids=["two points", "every point"],
)
def test_killed_at_each_point_it_stores_once_and_shows_no_half_version(
    server, start, send, registry, tmp_path, points
):
    folder, ids = ModelFolder(tmp_path / "data", MODEL), ["a", "b", "c", "d"]
    send(*ids)
    for point in points:
        faulty = ("--algorithm", f"{crashing.__file__}:Crashing")
        assert start(*faulty, env={**os.environ, "CRASH_AT": point}).wait(120) == -signal.SIGKILL
        assert_whole(registry, folder)
        assert registry.catalog().highest == (point == "published")
        server.redis.delete(registry.transport.keys(MODEL).trainer)  # not to wait for it to lapse

    unpublished = Checkpoint.read(folder.checkpoint)
    trainer = start("--algorithm", "alphazero").wait_for("training tictactoe")
    assert wait_for_version(registry, 4).digest == unpublished.digest
    send(*ids, "e", "f", "g", "h")
    version = wait_for_version(registry, 8)
    assert (version.number, version.notes["steps"]) == (2, 4)
    assert trainer.stop() == 0
    assert stored_ids(tmp_path / "data") == list("abcdefgh")
    assert folder.catalog() == registry.catalog()
    assert_whole(registry, folder)


@on_linux
def test_it_outlives_a_full_disk_a_wipe_and_an_older_snapshot(
    server, start, send, fleet, registry, tmp_path
):
    trainer = start()
    send("a", "b", "c", "d")
    wait_for_version(registry, 4)

    unlimited = resource.RLIM_INFINITY
    resource.prlimit(trainer.pid, resource.RLIMIT_FSIZE, (4096, unlimited))  # room for its log
    send("e", "f", "g", "h")
    trainer.wait_for("is the disk full?")
    assert fleet.info(MODEL).episode_backlog == 4
    server.redis.save()
    resource.prlimit(trainer.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    wait_for_version(registry, 8)
    before = registry.promote(1, "best")
    folder = ModelFolder(tmp_path / "data", MODEL)
    wait_until(lambda: folder.catalog() == before)

    server.restart()  # from the snapshot, which has four stored episodes still in the stream
    wait_until(lambda: registry.find() == before)
    wait_until(lambda: fleet.info(MODEL).episode_backlog == 0)
    server.redis.flushall()
    wait_until(lambda: registry.find() == before)
    send("i", "j", "k", "l")
    assert wait_for_version(registry, 12).number == 3
    assert trainer.stop() == 0
    assert stored_ids(tmp_path / "data") == list("abcdefghijkl")
    assert_whole(registry, folder)


def test_it_stores_during_a_round_and_at_sigterm_hands_its_folder_to_the_next(
    start, fleet, registry
):
    def stats():
        return next(m.stats for m in fleet.info(MODEL).members if m.stats["state"] != "standby")

    first = start(steps=10**9).wait_for("training tictactoe")
    second = start().wait_for("standing by")
    push(fleet)
    wait_until(lambda: states(fleet) == ["standby", "training"] and stats()["steps"] > 1)
    push(fleet, 3)
    wait_until(lambda: stats().items() >= {"episodes": 7, "untrained": 3}.items())
    assert first.stop() == 0
    cut_short = registry.catalog().versions[1].notes
    assert (cut_short["steps"] > 0, cut_short["episodes"]) == (True, 0)
    assert wait_for_version(registry, 7).notes["steps"] == cut_short["steps"] + 2
    assert second.stop() == 0


@pytest.mark.chaos
def test_a_frozen_trainer_that_wakes_cannot_publish(start, fleet, registry):
    push(fleet)
    first = start(data_dir="first", steps=10**9).wait_for("training tictactoe")
    second = start(data_dir="second").wait_for("standing by")
    wait_until(lambda: states(fleet) == ["standby", "training"])
    first.signal(signal.SIGSTOP)
    second.wait_for("taking over")
    push(fleet)
    theirs = wait_for_version(registry, 4)
    first.signal(signal.SIGTERM)  # which ends its round, and has it try to publish
    first.signal(signal.SIGCONT)
    assert first.wait() == 0
    assert "round of tictactoe" in first.log
    assert registry.catalog().latest == theirs


@pytest.mark.chaos
def test_it_waits_for_a_server_that_starts_late_or_freezes(server, start, fleet, registry):
    server.kill()
    trainer = start().wait_for("trying again")
    server.start()
    push(fleet)
    wait_for_version(registry, 4)
    with server.frozen():
        time.sleep(20)
    push(fleet)
    wait_for_version(registry, 8)
    server.kill()
    assert trainer.stop() == 0


@pytest.mark.chaos
@pytest.mark.timeout(600)
def test_random_kills_lose_and_double_nothing(start, send, fleet, registry, tmp_path):
    chance, done, sent = random.Random(0), threading.Event(), []

    def keep_sending():
        while not done.wait(0.02):
            sent.append(f"e{len(sent)}")
            send(sent[-1], chance.choice(sent))

    sender = threading.Thread(target=keep_sending)
    sender.start()
    try:
        for delay in [random.Random(kill).uniform(0, 1.5) for kill in range(8)]:
            trainer = start("--replay-positions", 300).wait_for("round of")
            time.sleep(delay)
            trainer.kill()
            assert_whole(registry, ModelFolder(tmp_path / "data", MODEL))
    finally:
        done.set()
        sender.join()
    trainer = start()
    wait_until(lambda: fleet.info(MODEL).episode_backlog == 0)
    assert trainer.stop() == 0
    assert stored_ids(tmp_path / "data") == sent


def test_a_model_that_cannot_be_trained_gets_one_line(server, plyfleet):
    result = plyfleet.run("trainer", "--model", "tablt", check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("error: 'tablt' is neither registered nor built in")

"""Managing a run through its data folder, with `up` stopped or running."""

import json
import shutil

import pytest

from broker import Client
from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.local.processes import DOUBLE
from tests.models.builders import scaling_onnx
from tests.runs.pile import FLAT, PILE
from tests.support.serving import Scale, manifest_of
from tests.support.waiting import wait_until
from workers.predict.command import with_pin
from workers.predict.sending import AnsweredRows
from workers.runs.folder import ModelFolder
from workers.runs.keeping import Keeper

MANIFEST = manifest_of(Scale)


def test_a_folder_is_managed_through_a_stopped_and_a_running_up(up, command, tmp_path):
    def start(*arguments, serving):
        running = up("--data-dir=runs", *arguments)
        for model in serving:
            running.process.wait_for(f"serving {model}")
        return running

    def status(model):
        said = command(f"status --data-dir runs --json --window 0 --model {model}")
        return json.loads(said)["models"][model]

    for factor in (2, 3):
        scaling_onnx(tmp_path / f"{factor}.onnx", factor)
    models = ("--model=net=2.onnx", f"--model=pile={FLAT}", f"--model={DOUBLE}")
    first = start(*models, f"--game={PILE}", "--max-backlog=7", serving=["net", "pile", "double"])
    assert status("net")["processes"]
    runs = {model: status(model)["run"] for model in ("net", "double")}
    first.interrupt()

    assert "current is version 1" in command("publish --model net 3.onnx --data-dir runs")
    command("promote --model net 0 --label old --data-dir runs")
    assert status("net")["labels"] == {"current": 1, "previous": 0, "latest": 1, "old": 0}
    assert command("status --data-dir runs").count("it is not running") == 3
    played = command("match current random --model pile --games 2 --simulations 0 --data-dir runs")
    assert "pile@0 against random" in played
    shutil.rmtree(tmp_path / "runs" / "double")

    second = start("--model=net", "--model=pile", serving=["net, version 1", "pile"])
    with second.client() as fleet:
        assert sorted(fleet.models()) == ["net", "pile"]
        assert fleet.info("net").limits.max_backlog == 7
        assert fleet.predict("net", [1, 1, 1], version="old")["y"][0] == 2
        assert "runs/_removed" in command("remove --model pile --data-dir runs")
        assert list(fleet.models()) == ["net"]
        assert fleet.predict("net", [1, 1, 1])["y"][0] == 3
    second.interrupt()
    assert not (tmp_path / "runs" / "double").exists()

    wider = scaling_onnx(tmp_path / "wider.onnx", 2, ("rows", 2, 3))
    third = start(f"--model=net={wider}", "--fresh", serving=["net, version 0"])
    assert status("net")["run"] != runs["net"]
    (aside,) = tmp_path.glob("runs/_removed/*/net")
    assert ModelFolder(aside.parent, "net").catalog().labels["old"] == 0
    command("remove --model net --data-dir runs")
    assert third.process.wait() == 0


@pytest.mark.parametrize("how", ["remove", "delete", "replace"])
def test_the_private_server_brings_back_no_run_that_has_left_the_folder(
    server, transport, command, tmp_path, monkeypatch, how
):
    monkeypatch.delenv("PLYFLEET_REDIS")
    (tmp_path / "runs/_redis").mkdir(parents=True)
    registry, folder = Registry(transport, "m"), ModelFolder(tmp_path / "runs", "m")
    registry.publish(MANIFEST, b"old")
    folder.mirror(registry)  # as the first release did, with no note of it
    if how == "remove":
        command("remove --model m --data-dir runs")
    else:
        shutil.rmtree(folder.path)
    other = None
    assert "no model is registered" in command("status --data-dir runs")
    assert "there is no run in runs/m" in command("status --data-dir runs --model m", status=1)
    if how == "replace":
        with Transport(server.url, "other") as elsewhere:
            Registry(elsewhere, "m").publish(MANIFEST, b"new")
            other = folder.mirror(Registry(elsewhere, "m"))

    Keeper(transport, tmp_path / "runs", private=True).restore(["m"] * (how != "remove"), False)
    assert registry.find() == other
    (aside,) = tmp_path.glob("runs/_removed/*")
    saved = ModelFolder(aside, "m")
    assert saved.weights(saved.catalog().latest) == b"old"


def test_up_refuses_a_redis_with_another_run_of_the_name(server, transport, up, command, tmp_path):
    registry, folder = Registry(transport, "m"), ModelFolder(tmp_path / "a", "m")
    ours = registry.publish(MANIFEST, b"precious", label="best")
    folder.mirror(registry)
    server.redis.flushall()
    theirs = registry.publish(MANIFEST, b"other")
    refused = up("--model=m", "--data-dir=a", "--redis", server.url)
    assert refused.process.wait() == 1
    assert ours.run in refused.log
    assert theirs.run in refused.log
    assert (folder.catalog(), registry.catalog()) == (ours, theirs)

    command("promote --model m --unlabel best --data-dir a")
    assert ("best" in folder.catalog().labels, registry.catalog()) == (False, theirs)
    command("remove --model m")
    assert folder.restore(registry).run == ours.run


def test_a_trainer_that_has_lost_redis_keeps_its_folder_to_itself(
    server, transport, command, tmp_path
):
    registry, folder = Registry(transport, "m"), ModelFolder("plyfleet-data", "m")
    registry.publish(MANIFEST, b"1")
    folder.mirror(registry)
    server.kill()
    with folder.claim():
        assert "a trainer is using" in command("promote --model m 0", status=1)
    assert "pinned" in command("promote --model m 0")
    assert server.url in command("status", status=1)


def test_a_file_in_progress_keeps_its_version_and_a_dead_holders_pin_lapses(
    serve, transport, server
):
    def outgrow():
        for _ in range(12):
            registry.publish(MANIFEST, b"%d" % (registry.catalog().highest + 2))
        return registry.catalog().versions.keys() & {1, 3}

    serve()
    registry = Registry(transport, "scale")
    for weights in (b"2", b"3", b"4"):
        registry.publish(MANIFEST, weights)
    with Client(server.url, timeout=60) as fleet:
        first = AnsweredRows(fleet.predict("scale", [1, 1, 1, 1], version=1), 1, 1, 0.0, "")
    answers = with_pin(iter([first]), transport, "scale")
    next(answers)
    server.redis.zadd(transport.keys("scale").pins, {"3:killed": server.redis.time()[0] * 10**6})
    assert outgrow() == {1}
    answers.close()
    wait_until(lambda: not outgrow())

"""A folder that is copied, moved or put back is not taken for what it once was."""

import json
import re
import shutil
from contextlib import nullcontext

import pytest

from broker import BadRequest
from broker.connection.addresses import record_address, recorded_url
from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.support.serving import Scale, manifest_of
from tests.training.rig import save_tiny_network
from workers.runs.folder import ModelFolder
from workers.runs.keeping import Keeper
from workers.runs.library import FolderEditor

MANIFEST = manifest_of(Scale)


@pytest.fixture
def registry(transport):
    return Registry(transport, "m")


@pytest.fixture
def folder(registry, transport, tmp_path, monkeypatch):
    """Versions 0 and 1, as an `up` with its own server leaves them."""
    monkeypatch.delenv("PLYFLEET_REDIS")
    (tmp_path / "live/_redis").mkdir(parents=True)
    for weights in (b"0", b"1"):
        registry.publish(MANIFEST, weights)
    Keeper(transport, tmp_path / "live", private=True).mirror("m")
    return ModelFolder(tmp_path / "live", "m")


def copy(folder, name):
    data_dir = folder.path.parent
    return ModelFolder(shutil.copytree(data_dir, data_dir.with_name(name)), folder.model)


def start_up(folder, transport):
    keeper = Keeper(transport, folder.path.parent, private=True)
    keeper.restore(["m"], fresh=False)
    keeper.mirror("m")


@pytest.mark.parametrize("edited", [False, True])
def test_a_backup_that_is_put_back_is_what_runs(server, folder, registry, transport, edited):
    backup = copy(folder, "backup")
    later = registry.publish(MANIFEST, b"2")
    folder.mirror(registry)  # as the trainer does, before a kill
    shutil.rmtree(folder.path)
    shutil.move(backup.path, folder.path)
    if edited:
        FolderEditor(folder).promote(0, "best")
    wanted = folder.catalog()
    server.redis.xadd(transport.keys("m").episodes, {"body": b"waiting"})

    start_up(folder, transport)
    assert registry.catalog() == folder.catalog() == wanted
    assert server.redis.xlen(transport.keys("m").episodes) == 1
    (aside,) = folder.path.parent.glob("_removed/*")
    assert ModelFolder(aside, "m").weights(later.latest) == b"2"

    unmirrored = registry.publish(MANIFEST, b"3")
    start_up(folder, transport)
    assert folder.catalog() == unmirrored


def test_a_version_that_a_kill_kept_from_the_folder_outlasts_an_edit(folder, registry, transport):
    unmirrored = registry.publish(MANIFEST, b"2").latest
    FolderEditor(folder).promote(0, "best")
    start_up(folder, transport)
    assert (folder.weights(unmirrored), folder.catalog().labels["best"]) == (b"2", 0)


def test_commands_on_a_copy_leave_the_running_original_alone(server, folder, registry, command):
    record_address(folder.path.parent, server.url)
    before, copied = registry.catalog(), copy(folder, "copy")
    folder.path.parent.with_name("link").symlink_to(folder.path.parent)
    assert [recorded_url(folder.path.parent.with_name(name)) for name in ("link", "copy")] == [
        server.url,
        None,
    ]
    command("promote --model m 0 --data-dir copy")
    assert copied.catalog().labels["current"] == 0
    assert "copy/_removed" in command("remove --model m --data-dir copy")
    assert registry.catalog() == folder.catalog() == before


@pytest.mark.parametrize(("ours", "theirs"), [("version", 1), ("version", 40), ("label", 1)])
def test_copies_that_have_gone_different_ways_are_refused(folder, registry, ours, theirs):
    other = copy(folder, "other")
    if ours == "version":
        FolderEditor(folder).publish(MANIFEST, b"ours")
    before = FolderEditor(folder).promote("latest", "best")
    for number in range(theirs):
        FolderEditor(other).publish(MANIFEST, b"theirs %d" % number)
    stored = other.mirror(registry)
    with pytest.raises(BadRequest, match=r"live/m holds run .* another way: run .* apart.*remove"):
        folder.mirror(registry)
    assert (folder.catalog(), registry.catalog()) == (before, stored)


def test_a_later_change_to_one_copy_takes_no_label_from_the_other(folder, registry):
    other = copy(folder, "other")
    FolderEditor(other).promote(0, "best")
    stored = other.mirror(registry)
    FolderEditor(folder).promote(0)
    with pytest.raises(BadRequest, match="another way"):
        folder.mirror(registry)
    FolderEditor(other).unlabel("best")
    assert (registry.catalog(), "best" in other.mirror(registry).labels) == (stored, False)


@pytest.mark.parametrize("diverged", [False, True])
def test_a_copy_from_another_server_may_be_behind_but_not_apart(server, folder, registry, diverged):
    other = copy(folder, "other")
    with Transport(server.url, "elsewhere") as transport:
        other.restore(elsewhere := Registry(transport, "m"))
        if diverged:
            elsewhere.publish(MANIFEST, b"ours")
        other.mirror(elsewhere)
    theirs = registry.publish(MANIFEST, b"theirs")
    refusal = pytest.raises(BadRequest, match=f"version 2 is {theirs.latest.digest[:12]}, not ")
    with refusal if diverged else nullcontext():
        assert other.mirror(registry) == theirs


@pytest.mark.parametrize("namespace", ["plyfleet", "mine"])
def test_the_advised_removal_takes_the_servers_run_and_not_the_folders(
    server, folder, command, namespace
):
    ours = folder.catalog()
    server.redis.flushall()
    with Transport(server.url, namespace) as transport:
        (registry := Registry(transport, "m")).publish(MANIFEST, b"another run")
        with pytest.raises(BadRequest) as refusal:
            folder.restore(registry)
        advice = re.search("plyfleet (remove .*)`", str(refusal.value))[1]
        command(advice, env={"PLYFLEET_DATA_DIR": "live"})
        assert (folder.catalog(), registry.find()) == (ours, None)


def test_a_model_that_is_published_under_a_running_up_has_its_folder_and_graph(
    server, folder, command, tmp_path
):
    record_address(folder.path.parent, server.url)
    command(f"publish --model new {save_tiny_network(tmp_path / 'net.keras')} --data-dir live")
    new = ModelFolder("live", "new")
    assert new.graphs.find(new.catalog().latest.manifest)


def test_a_removed_run_still_finds_its_game(folder, tmp_path):
    (tmp_path / "games.py").touch()
    folder.local.remember("game", game := f"{tmp_path}/games.py:Nim")
    moved = folder.set_aside()
    assert ModelFolder(moved.parent, "m").local.recall("game") == game
    shutil.move(moved, folder.path)
    assert folder.local.recall("game") == game


def test_a_command_that_finds_up_finds_its_namespace(server, folder, command):
    def namespace(words="", **environment):
        said = command(f"status --json --window 0 --data-dir live {words}", env=environment)
        return json.loads(said)["namespace"]

    record_address(folder.path.parent, server.url, "mine")
    assert namespace() == namespace(f"--redis {server.url}") == "mine"
    assert (
        namespace("--namespace plyfleet") == namespace(PLYFLEET_NAMESPACE="plyfleet") == "plyfleet"
    )

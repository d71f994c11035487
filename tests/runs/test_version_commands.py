import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from broker.registry.presence import Heartbeat
from cli import app
from tests.support.waiting import wait_until
from tests.training.rig import MODEL
from workers.games import load_game
from workers.models.formats.files import read_model_file
from workers.models.resnet.residual import Residual
from workers.runs.folder import ModelFolder


@pytest.fixture
def folder(registry, tmp_path, monkeypatch):
    """Three versions, in Redis and in the default data folder."""
    monkeypatch.chdir(tmp_path)
    network = Residual.for_game(load_game(MODEL))
    for number in range(3):
        notes = {"steps": 10 * number, "losses": {"[red]policy": 1.5}}
        registry.publish(network.manifest(MODEL), network.seed(number), notes=notes)
    folder = ModelFolder("plyfleet-data", MODEL)
    folder.mirror(registry)
    return folder


def run(command, *arguments, status=0, model=MODEL):
    result = CliRunner().invoke(
        app, [command, "--model", model, *arguments], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def test_versions_lists_labels_and_notes(folder):
    lines = run("versions").splitlines()
    assert lines[3].split()[:3] == ["2", "current,", "latest"]
    assert lines[3].split()[-3:] == ["20", "[red]policy", "1.500"]
    report = json.loads(run("versions", "--json"))
    assert (report["mode"], report["labels"]["previous"]) == ("auto", 1)
    assert [version["notes"]["steps"] for version in report["versions"]] == [0, 10, 20]


def test_promote_pins_labels_and_releases_in_redis_and_in_the_folder(folder, registry):
    assert "current is version 1; it is pinned" in run("promote", "previous")
    assert run("promote", "0", "--label", "best") == "best is version 0\n"
    assert (folder.catalog().mode, folder.catalog().labels["best"]) == ("pinned", 0)
    run("promote", "--unlabel", "best")
    assert "current is version 2; it follows" in run("promote", "--release")
    assert folder.catalog() == registry.catalog()
    assert "best" not in registry.catalog().labels


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["promote"], "give one of"),
        (["promote", "1", "--release"], "give one of"),
        (["promote", "9"], "no version 9 is kept"),
        (["promote", "1", "--label", "latest"], "moves by itself"),
        (["promote", "--unlabel", "current"], "always exists"),
        (["promote", "--unlabel", "typo"], "no version 'typo'"),
        (["promote", "--unlabel", "1"], "not a valid label"),
        (["publish", "missing.keras"], "there is no file"),
        (["export", "out.txt"], "exports as .keras"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(folder, registry, arguments, message):
    before = registry.catalog()
    (line,) = run(*arguments, status=1).splitlines()
    assert message in line
    assert registry.catalog() == before


def test_an_exported_file_is_published_under_a_label_or_as_current(folder, registry):
    run("export", "zero.safetensors", "--version", "0")
    assert run("publish", "zero.safetensors", "--label", "trial") == "trial is version 3\n"
    catalog = folder.catalog()
    assert (catalog.labels["current"], catalog.latest.digest) == (2, catalog.versions[0].digest)
    run("export", "one.safetensors", "--version", "current~1")
    assert "current is version 4; it is pinned" in run("publish", "one.safetensors")


def test_the_documented_rollback_ends_on_the_trained_weights(folder):
    run("export", "first.safetensors", "--version", "0")
    run("publish", "first.safetensors", "--label", "trial")
    run("promote", "trial")
    assert "version 2 leads again, and version 3 is a trial" in run("promote", "previous")
    assert "current is version 2" in run("promote", "--release")
    assert folder.catalog().head == 2


@pytest.mark.parametrize("loss", ["wiped", "away"])
def test_versions_and_export_work_from_the_folder_alone(server, folder, loss):
    server.redis.flushall() if loss == "wiped" else server.kill()
    assert json.loads(run("versions", "--json"))["labels"]["current"] == 2
    run("export", "best.safetensors")
    assert folder.catalog().latest.holds(read_model_file("best.safetensors")[1])
    assert "nor is it in plyfleet-data/other" in run("versions", model="other", status=1)


def test_publishing_to_a_wiped_server_restores_the_folder_first(server, folder):
    run("export", "zero.safetensors", "--version", "0")
    server.redis.flushall()
    assert "current is version 3" in run("publish", "zero.safetensors")
    assert sorted(folder.catalog().versions) == [0, 1, 2, 3]


def test_remove_waits_for_members_then_sets_the_folder_aside(server, folder, registry, fleet):
    with Heartbeat(registry.transport, MODEL, "worker", dict) as heartbeat:
        heartbeat.beat()
        assert heartbeat.id in run("remove", status=1)
    wait_until(lambda: not fleet.info(MODEL).members)
    with folder.claim():
        assert "a trainer is using" in run("remove", status=1)

    said = run("remove")
    assert server.redis.keys() == []
    assert folder.mirror(registry) is None
    (aside,) = Path("plyfleet-data/_removed").iterdir()
    assert str(aside / MODEL) in said
    assert len(json.loads(run("versions", "--json", "--data-dir", str(aside)))["versions"]) == 3
    assert "no worker is serving" in run("remove", status=1)

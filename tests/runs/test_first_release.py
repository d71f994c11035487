"""What commit 7e81a7b stored opens whole. `first_release/write.py` says how it was written."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import msgpack
import numpy as np
import pytest

from broker.registry.store import Registry
from tests.training.rig import MODEL, RUNTIME, push, stored_ids
from workers.arena.ledger import Ledger
from workers.games import load_game
from workers.models.formats.exported import load_exported
from workers.models.formats.files import read_model_file
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec
from workers.runs.folder import ModelFolder
from workers.training.settings import Choices

BOARD = np.tril(np.ones((3, 3), np.uint8)) * np.array([1, 0], np.uint8)[:, None, None]
LABELS = {"current": 2, "previous": 1, "latest": 2, "best": 1}


@pytest.fixture
def answers(tmp_path):
    """Unpacks it all. By model and version: the digest, and the policy for `BOARD`."""
    with tarfile.open(Path(__file__).parent / "first_release/written.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "answers.json").read_text())


@pytest.fixture
def keys(server, answers, tmp_path):
    for command in msgpack.unpackb((tmp_path / "keys.msgpack").read_bytes()):
        server.redis.execute_command(*command)


@pytest.mark.parametrize("place", ["redis", "folder"])
def test_every_version_answers_as_it_did(
    request, answers, serve, fleet, transport, tmp_path, place
):
    if place == "redis":
        request.getfixturevalue("keys")
    else:
        for model in answers:
            ModelFolder(tmp_path / "plyfleet-data", model).restore(Registry(transport, model))
    specs = ModelSpec(MODEL), ModelSpec("mine", str(tmp_path / "net.keras"))
    serve([open_source(spec, RUNTIME) if spec.source else open_source(spec) for spec in specs])
    for model, versions in answers.items():
        info = fleet.info(model)
        assert (info.labels, info.algorithm, info.search) == (LABELS, "reinforce", False)
        assert info.limits.max_message_bytes == (80 if place == "redis" else 64) << 20
        for number, (digest, policy) in enumerate(versions):
            reply = fleet.predict(model, BOARD, version=number)
            assert reply.digest == digest
            np.testing.assert_allclose(reply["policy"], policy, atol=1e-5)


def test_training_goes_on_with_its_algorithm_optimizer_and_episodes(
    keys, rig, fleet, registry, tmp_path
):
    folder = ModelFolder(tmp_path / "plyfleet-data", MODEL)
    with closing(sqlite3.connect(folder.replay)) as db:
        bodies = [body for (body,) in db.execute("SELECT body FROM episodes")]
    algorithm, _ = Choices({}, None, None, RUNTIME).resume(folder, folder.restore(registry))
    running = rig(MODEL, folder.path.parent, algorithm=algorithm, steps=2)
    push(fleet, 3)
    version = running.settle()
    assert (version.number, version.manifest.algorithm) == (3, "reinforce")
    assert version.notes.items() >= {"steps": 6, "episodes": 12}.items()
    assert running.checkpoint.optimizer[0] == 6
    assert "waiting" in stored_ids(folder.path.parent)
    assert list(running.session.store.bodies(0, 24)) == bodies
    assert Ledger(load_game(MODEL), folder.ratings).versions()


def test_the_commands_work_on_the_folder(answers, command):
    status = json.loads(command("status --json"))["models"]
    assert [status[model]["labels"] for model in answers] == [LABELS, LABELS]
    assert status[MODEL]["ratings"]
    assert "current is version 1" in command(f"promote --model {MODEL} best")
    assert f"{MODEL}@1 against" in command(f"match current random --model {MODEL} --games 2")


@pytest.mark.parametrize("model", [MODEL, "mine"])
def test_exports_are_the_versions_that_they_were(answers, tmp_path, model):
    digest, policy = answers[model][2]
    for suffix in ("keras", "safetensors"):
        manifest, weights = read_model_file(tmp_path / f"{model}.{suffix}")
        assert manifest.digest(weights) == digest
    exported = load_exported(tmp_path / f"{model}.tflite").model
    np.testing.assert_allclose(
        exported.predict({"board": BOARD[None]})["policy"][0], policy, atol=1e-5
    )

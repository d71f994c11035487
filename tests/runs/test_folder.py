"""The folder as Redis's mirror, with no trainer and no TensorFlow."""

import subprocess
import sys

import pytest

from broker import BadRequest, TensorSpec
from broker.registry.catalog import Manifest
from broker.wire.signature import Signature
from tests.training.rig import MODEL
from workers.runs.folder import ModelFolder

SIGNATURE = Signature({"x": TensorSpec("float32", (1,))}, {"y": TensorSpec("float32", (1,))})
MANIFEST = Manifest(SIGNATURE, {"kind": "test"})


@pytest.fixture
def folder(tmp_path):
    return ModelFolder(tmp_path / "data", MODEL)


def publish(registry, *weights):
    for each in weights:
        catalog = registry.publish(MANIFEST, each)
    return catalog


def all_weights(registry):
    return {n: registry.weights(version) for n, version in registry.catalog().versions.items()}


def test_it_needs_no_tensorflow():
    code = "import sys, workers.runs.library; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_an_unknown_model_leaves_no_folder(folder, registry):
    assert folder.mirror(registry) is None
    assert not folder.path.exists()


def test_versions_labels_and_the_pin_come_back_after_a_wipe(server, folder, registry):
    publish(registry, b"a", b"b", b"c")
    registry.promote(0, "baseline")
    before = registry.promote(1)
    folder.mirror(registry)
    server.redis.flushall()
    assert folder.restore(registry) == registry.catalog() == before
    assert all_weights(registry) == {0: b"a", 1: b"b", 2: b"c"}


def test_a_fresh_seed_is_displaced_and_never_mirrored_over_trained_weights(
    server, folder, registry
):
    publish(registry, b"a", b"b")
    folder.mirror(registry)
    server.redis.flushall()
    registry.register(MANIFEST, b"seed", "origin")
    folder.mirror(registry)
    assert all_weights(registry) == {0: b"a", 1: b"b"}


def test_what_an_older_snapshot_lacks_comes_back(server, folder, registry):
    publish(registry, b"a")
    server.redis.save()
    before = publish(registry, b"b", b"c")
    folder.mirror(registry)
    server.restart()
    assert registry.catalog().highest == 0
    assert folder.mirror(registry) == before
    assert all_weights(registry)[2] == b"c"


def test_it_keeps_only_the_kept_versions_and_no_absolute_path(folder, registry, tmp_path):
    for number in range(100):
        publish(registry, b"%d" % number)
        catalog = folder.mirror(registry)
    assert len(list((folder.path / "versions").iterdir())) == len(catalog.versions) < 30
    assert all(folder.weights(version) == b"%d" % n for n, version in catalog.versions.items())
    assert str(tmp_path) not in (folder.path / "catalog.json").read_text()


def test_a_damaged_file_is_not_restored(server, folder, registry):
    publish(registry, b"a", b"b", b"c")
    folder.mirror(registry)
    next(folder.path.glob("versions/000001-*")).write_bytes(b"rot")
    server.redis.flushall()
    folder.restore(registry)
    assert all_weights(registry) == {0: b"a", 2: b"c"}
    assert registry.catalog().resolve("previous").number == 2


@pytest.mark.parametrize("more", [1, 100])
def test_weights_whose_numbers_redis_gave_to_others_are_kept_aside(server, folder, registry, more):
    publish(registry, b"a")
    server.redis.save()
    ours = publish(registry, b"precious")
    folder.mirror(registry)
    server.restart()
    publish(registry, *(b"%d" % n for n in range(more)))
    folder.mirror(registry)
    (aside,) = folder.path.parent.glob("_displaced/*")
    assert ModelFolder(aside, MODEL).weights(ours.latest) == b"precious"


def test_two_runs_of_one_name_are_refused_by_name_and_left_alone(server, folder, registry):
    ours = publish(registry, b"a", b"precious")
    folder.mirror(registry)
    server.redis.flushall()
    theirs = publish(registry, b"a", b"other", b"more")
    with pytest.raises(BadRequest, match=f"holds run {ours.run} .* another .* run {theirs.run} "):
        folder.mirror(registry)
    assert (folder.catalog(), registry.catalog()) == (ours, theirs)
    assert folder.weights(ours.latest) == b"precious"


def test_a_folder_of_another_signature_is_left_alone(server, folder, registry):
    before = publish(registry, b"a")
    folder.mirror(registry)
    server.redis.flushall()
    registry.publish(Manifest(Signature(SIGNATURE.outputs, SIGNATURE.inputs), {}), b"z")
    with pytest.raises(BadRequest, match="Redis holds another"):
        folder.mirror(registry)
    assert folder.catalog() == before


def test_one_claim_at_a_time(folder):
    with folder.claim() as first, folder.claim() as second:
        assert (first, second) == (True, False)
    with folder.claim() as again:
        assert again

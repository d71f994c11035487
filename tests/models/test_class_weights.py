"""Weights that are published for a class, whose `load` is handed them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from broker import BadRequest
from broker.registry.store import Registry
from tests.models.builders import scaling_class, scaling_onnx
from tests.support.waiting import wait_until
from workers.models.formats.files import export
from workers.models.publishing import read_published
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec
from workers.runs.folder import ModelFolder
from workers.runs.recalling import load_saved

CODE = """
import numpy as np
from workers import Model, TensorSpec

class Line(Model):
    inputs = {"x": TensorSpec("float32", (3,))}
    outputs = {"y": TensorSpec("float32", (3,))}
    held = [np.zeros(3), np.zeros(())]  # in the class, as networks often are

    def load(self, weights):
        for place, array in enumerate(weights.values()):
            array *= 1
            self.held[place] = array
            assert array.max() != 13, "unlucky"

    def predict(self, batch):
        return {"y": batch["x"] * self.held[0] + self.held[1] + %d}
"""


def weights(number, width=3):
    return {"slope": np.full(width, number, "f4"), "bias": float(number)}


@pytest.fixture
def run(transport):
    return Registry(transport, "net")


@pytest.fixture
def start(serve, tmp_path, monkeypatch):
    """`start(edit)` starts a worker on a class that adds `edit` to each answer."""
    monkeypatch.setattr("workers.inference.server._POLL_SECONDS", 0.05)

    def start(edit=0):
        (path := tmp_path / f"edit{edit}.py").write_text(CODE % edit)
        return serve([open_source(ModelSpec("net", f"{path}:Line"))], data_dir=tmp_path)

    return start


def publish(run, published):
    return run.publish(*read_published(published, run)).latest.number


def answer(fleet, version=None):
    return fleet.predict("net", [1, 1, 1], version=version)["y"][0]


def test_every_reply_is_of_its_own_versions_weights(start, run, fleet):
    start()
    with ThreadPoolExecutor(1) as thread:
        publishing = thread.submit(lambda: [publish(run, weights(n)) for n in range(1, 9)])
        while not (publishing.done() and (publishing.result(), answer(fleet))[1] == 16):
            reply = fleet.predict("net", [1, 1, 1])
            assert reply["y"][0] == 2 * reply.version
    assert [answer(fleet, n) for n in range(9)] == list(range(0, 18, 2))


@pytest.mark.parametrize(
    ("bad", "message"),
    [(weights(13), "Line.load failed: AssertionError: unlucky"), (weights(1, 2), "these weights")],
)
def test_weights_that_fail_leave_the_old_version_and_can_be_corrected(
    start, run, fleet, caplog, bad, message
):
    (server,) = start().worker.servers
    publish(run, bad)
    wait_until(lambda: f"keeping version 0: {server.stats().error}" in caplog.text)
    server._heartbeat.beat()
    assert message in fleet.info("net").workers[0].stats["error"]
    assert answer(fleet) == 0
    publish(run, weights(2))
    wait_until(lambda: answer(fleet) == 4)


def test_weights_outlive_a_wipe_an_edit_and_the_worker(start, run, fleet, server, tmp_path):
    worker, folder = start(), ModelFolder(tmp_path, "net")
    publish(run, weights(1))
    wait_until(lambda: answer(fleet) == 2)
    server.redis.flushall()
    wait_until(lambda: (catalog := run.find()) and catalog.head == 1)
    worker.stop()
    folder.mirror(run)
    worker = start(edit=100)
    assert (answer(fleet), answer(fleet, 0), run.catalog().head) == (102, 100, 1)
    worker.stop()
    for number, version in folder.catalog().versions.items():
        saved = load_saved(folder, version, folder.fetch(version, None), threads=1)
        assert saved.predict({"x": np.ones((1, 3), "f4")})["y"][0, 0] == 100 + 2 * number


class Tensor:
    """As PyTorch's with a gradient, which NumPy cannot convert."""

    def detach(self):
        return self

    def cpu(self):
        return np.ones(3, "f4")


def test_what_cannot_be_the_next_version_is_refused(start, run, tmp_path):
    start()
    publish(run, weights(1) | {"slope": Tensor()})
    version = run.catalog().latest
    export(version, run.weights(version), tmp_path / "out.safetensors")
    assert publish(run, tmp_path / "out.safetensors") == 1
    for published, message in [
        (weights(1, 4), r"shapes of version 1.*'slope': expected \(3,\), got \(4,\)"),
        ({"slope": [1, 1, 1]}, "'bias': expected"),
        (weights(np.nan), "NaN or infinity, in 'bias'"),
        ({"slope": "text"}, r"weights\['slope'\] is not an array"),
        ({"layer": weights(1)}, "flatten"),
        ({0: 1}, "cannot name"),
        ({}, "no arrays"),
        ([1], "expected {name: array}"),
        (scaling_onnx(tmp_path / "other.onnx", 2, ("rows", 2, 3)), "signature never changes"),
    ]:
        with pytest.raises(BadRequest, match=message):
            read_published(published, run)


def test_arrays_need_a_class_that_loads_or_a_keras_network(source, run, tmp_path):
    source("net", scaling_class(tmp_path / "scale.py", 2)).register(run)
    with pytest.raises(BadRequest, match=r"defines load\(self, weights\)"):
        read_published(weights(1), run)


def test_published_onnx_files_swap_in_a_worker_that_has_only_the_name(serve, run, fleet, tmp_path):
    publish(run, scaling_onnx(tmp_path / "net.onnx", 2))
    serve([open_source(ModelSpec("net"))])
    assert answer(fleet) == 2
    publish(run, scaling_onnx(tmp_path / "net.onnx", 3))
    wait_until(lambda: answer(fleet) == 3)

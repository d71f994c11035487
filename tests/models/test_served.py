"""Users' models through real `plyfleet worker` processes: the examples, and upgrades under load."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from broker import BadRequest
from examples.image_shapes import SHAPES, draw
from tests.gateway.conftest import Gateway
from tests.models.builders import scaling_class, scaling_onnx
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
ROW = [1.0, 2.0, 3.0]


def run_example(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


@contextmanager
def steady_load(fleet, factors):
    """Callers that check every reply against the factor of the version that it names."""
    seen, stop = set(), threading.Event()

    def call(seed):
        random = np.random.default_rng(seed)
        while not stop.wait(0.002):
            x = random.random((random.integers(1, 9), 3), np.float32)
            reply = fleet.predict("net", x)
            np.testing.assert_array_equal(reply["y"], x * factors[reply.version])
            seen.add(reply.version)

    def wait_for(version):
        seen.clear()
        wait_until(lambda: version in seen or any(caller.done() for caller in callers))

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call, seed) for seed in range(3)]
        try:
            yield wait_for
        finally:
            stop.set()
    for caller in callers:
        caller.result()


def test_an_onnx_upgrade_is_tried_promoted_and_rolled_back(fleet, plyfleet, tmp_path):
    worker = plyfleet.start("worker", "--model", f"net={scaling_onnx(tmp_path / 'old.onnx', 2)}")
    with steady_load(fleet, {0: 2, 1: 3}) as wait_for:
        wait_for(0)
        new = scaling_onnx(tmp_path / "new.onnx", 3)
        plyfleet.run("publish", "--model", "net", "--label", "candidate", new)
        assert fleet.predict("net", ROW, version="candidate")["y"].tolist() == [3, 6, 9]
        assert fleet.predict("net", ROW).version == 0
        plyfleet.run("promote", "--model", "net", "candidate")
        wait_for(1)
        plyfleet.run("promote", "--model", "net", "previous")
        wait_until(lambda: fleet.predict("net", ROW).version == 0)
        wait_for(0)
    assert worker.stop() == 0


def test_a_class_is_upgraded_and_rolled_back_by_rolling_restarts(fleet, plyfleet, tmp_path):
    def start(factor):
        reference = scaling_class(tmp_path / "scale.py", factor)
        return plyfleet.start("worker", "--model", f"net={reference}")

    worker = start(2)
    with steady_load(fleet, {0: 2, 1: 30}) as wait_for:
        wait_for(0)
        for factor, version in [(30, 1), (2, 0)]:
            successor = start(factor)
            wait_for(version)
            assert worker.stop() == 0
            assert fleet.predict("net", ROW).version == version
            worker = successor


def test_rows_of_varying_length_and_a_model_that_fails_to_load(fleet, plyfleet, tmp_path):
    varying = scaling_onnx(tmp_path / "a.onnx", 2, ("rows", "steps", 3))
    scaling_class(tmp_path / "broken.py", 1)
    with open(tmp_path / "broken.py", "a") as file:
        file.write("\n    def setup(self):\n        raise OSError('no weights here')\n")
    plyfleet.start("worker", "--model", f"net={varying}", "--model", "bad=broken.py:Scale")
    inputs = [np.full((2, 1 + n % 3, 3), n, np.float32) for n in range(30)]
    for x, reply in [(x, fleet.submit("net", x)) for x in inputs]:
        np.testing.assert_array_equal(reply.result()["y"], 2 * x)
    wait_until(lambda: "no weights here" in status(plyfleet))


def status(plyfleet):
    return plyfleet.run("status", "--json", check=False).stdout


def test_the_embeddings_example(fleet, plyfleet):
    worker = plyfleet.start("worker", "--model", f"embed={EXAMPLES / 'embeddings.py'}:Embeddings")
    worker.wait_for("serving", timeout=240)
    texts = ["a cat on a mat", "a kitten lies on a small rug", "interest rates rose"]
    vectors = fleet.predict("embed", texts)["embedding"]
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3
    np.testing.assert_allclose(fleet.predict("embed", texts[0])["embedding"], vectors[0], atol=1e-4)
    assert run_example("embeddings.py", *texts).startswith(" 1.00  a cat on a mat\n")


def test_the_image_example(server, fleet, plyfleet, tmp_path):
    plyfleet.start("worker", "--model", f"shapes={EXAMPLES / 'image_shapes.py'}:Shapes")
    gateway = Gateway(plyfleet, server.url)
    for file_format in ("PNG", "JPEG"):
        images = [draw(shape, 19, 37, file_format) for shape in SHAPES]
        assert tuple(fleet.predict("shapes", images)["shape"]) == SHAPES
    with pytest.raises(BadRequest, match="expected a PNG or JPEG"):
        fleet.predict("shapes", b"not a picture")
    upload = gateway.post("/predict", files={"image": ("a.png", draw("square"), "image/png")})
    assert upload.json()["shapes"]["predictions"]["shape"] == "square"
    (tmp_path / "a.png").write_bytes(draw("triangle"))
    assert run_example("image_shapes.py", tmp_path / "a.png").endswith("a.png: triangle\n")

"""The child process that keeps TensorFlow out of a LiteRT worker."""

import subprocess
import sys

import pytest

from broker.wire.errors import ModelError
from tests.models.builders import load_current, saved, trained
from tests.support.processes import is_running
from tests.support.waiting import wait_until
from workers.models.formats.files import read_model_file
from workers.models.runtimes import conversion, converter
from workers.models.runtimes.backend import load_keras
from workers.models.runtimes.converter import CONVERTER

PARENT = """
import sys
from broker.registry.catalog import Version
from workers.models.runtimes.converter import CONVERTER
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec

source = open_source(ModelSpec("net", sys.argv[1]))
manifest, weights = source._describe()
model = source.load(Version(0, "", manifest, 0, 0), weights)
print(model.runtime, "tensorflow" in sys.modules, CONVERTER._child[0].pid, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    keras = load_keras()
    network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="y")])
    return saved(network, tmp_path_factory.mktemp("keras") / "net.keras")


def test_the_parent_is_quiet_has_no_tensorflow_and_takes_its_child_with_it(monkeypatch, file):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", PARENT, file], text=True, **pipes) as parent:
        runtime, has_tensorflow, child = parent.stdout.readline().split()
        assert is_running(child)
        parent.kill()
        assert (runtime, has_tensorflow, parent.stderr.read()) == ("litert", "False", "")
    wait_until(lambda: not is_running(child))


def test_a_child_that_has_gone_is_replaced(source, registry, file):
    opened = source("net", file, runtime="litert")
    CONVERTER._child = CONVERTER._child or converter._spawn()
    CONVERTER._child[0].kill()
    assert load_current(opened, registry()).runtime == "litert"


def test_a_conversion_that_differs_from_keras_is_refused(monkeypatch, file):
    monkeypatch.setattr(conversion, "set_weights", lambda *_: None)  # it keeps the file's own
    manifest, weights = read_model_file(file)
    with open(file, "rb") as graph, pytest.raises(ModelError, match="'y' differs from Keras's"):
        conversion.Conversions().convert(manifest, trained(weights, 1), graph.read())

"""The child process that keeps TensorFlow out of a LiteRT worker."""

import subprocess
import sys

import pytest

from broker.errors import ModelError
from tests.models.builders import load_current
from tests.support.processes import is_running
from tests.support.waiting import wait_until
from workers.games import load_game
from workers.models import conversion, converter
from workers.models.converter import CONVERTER
from workers.models.residual import Residual
from workers.models.weights import unpack

PARENT = """
import sys
from broker.catalog import Version
from workers.models.converter import CONVERTER
from workers.models.residual import Residual
from workers.models.sources import open_source
from workers.models.specs import ModelSpec

source = open_source(ModelSpec("tictactoe"))
network = Residual.for_game(source.game)
model = source.load(Version(0, "", network.manifest(None), 0, 0), network.seed(0))
print(model.runtime, "tensorflow" in sys.modules, CONVERTER._child[0].pid, flush=True)
sys.stdin.read()
"""


def test_the_parent_is_quiet_has_no_tensorflow_and_takes_its_child_with_it(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", PARENT], text=True, **pipes) as parent:
        runtime, has_tensorflow, child = parent.stdout.readline().split()
        assert is_running(child)
        parent.kill()
        assert (runtime, has_tensorflow, parent.stderr.read()) == ("litert", "False", "")
    wait_until(lambda: not is_running(child))


def test_a_child_that_has_gone_is_replaced(source, registry):
    opened = source("tictactoe", runtime="litert")
    CONVERTER._child = CONVERTER._child or converter._spawn()
    CONVERTER._child[0].kill()
    assert load_current(opened, registry()).runtime == "litert"


def test_a_conversion_that_differs_from_keras_is_refused(monkeypatch):
    network, build = Residual.for_game(load_game("tictactoe")), conversion.build_litert
    monkeypatch.setattr(conversion, "build_litert", lambda n, _: build(n, unpack(n.seed(1))))
    with pytest.raises(ModelError, match="LiteRT's 'policy' differs from Keras's"):
        conversion.Conversions().convert(network.manifest(None), network.seed(0), None)

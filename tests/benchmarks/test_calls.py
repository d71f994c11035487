"""The kinds of call at toy size, in this process. No figure here is judged."""

import time

import numpy as np
import pytest

from benchmarks.serving.calls import KINDS, verify
from benchmarks.serving.perceptron import Reference
from benchmarks.serving.portable.clients import SPLIT, WIDTH, call, invent
from broker import ModelError, TensorSpec
from tests.support.serving import Scale


class Served(Reference, Scale):
    pass


class Pair(Served):
    inputs = {
        "board": TensorSpec("float32", (SPLIT,)),
        "extra": TensorSpec("float32", (WIDTH - SPLIT,)),
    }

    def predict(self, batch):
        return super().predict({"board": np.hstack([batch["board"], batch["extra"]])})


@pytest.mark.parametrize("name", KINDS)
def test_one_wrong_number_is_found_in_each_kind_of_call(name, serve, transport, monkeypatch):
    monkeypatch.setenv("PLYFLEET_REDIS", transport.url)
    kind = KINDS[name]
    serve(*(("pair", Pair) if kind.form == "pair" else ("mlp", Served)))
    run, sent = call((kind, 20, 60), 1, time.monotonic), invent(kind, 20, 1)
    assert run.count == 20
    verify(run, kind, *sent)
    run.replies[0][-1] += 0.01
    with pytest.raises(ModelError, match="not what the bare network gives"):
        verify(run, kind, *sent)

"""`bench` on models that are not plain. No figure here is judged."""

import numpy as np
import pytest

from broker import BadRequest, ModelError, TensorSpec
from broker.registry.store import Registry
from tests.support.serving import FactorySource, Scale
from workers import Model
from workers.bench.measure import measure
from workers.models.runtimes.checked import CheckedModel


class Detector(Model):
    inputs = {"x": TensorSpec("float32", (3,)), "least": TensorSpec("float32", whole=True)}
    outputs = {"kept": TensorSpec("float32", (-1,), whole=True)}

    def predict(self, batch):
        return {"kept": batch["x"][batch["x"] > batch["least"]]}


class Labels(Model):
    inputs = {"x": TensorSpec("float32")}
    outputs = {"label": TensorSpec("str"), "gap": TensorSpec("float32")}

    def predict(self, batch):
        high = batch["x"] > 0.5
        return {"label": np.where(high, "high", "low"), "gap": np.where(high, np.inf, np.nan)}


class Running(Model):
    inputs = outputs = {"x": TensorSpec("float32")}
    batched = False

    def predict(self, batch):
        return {"x": batch["x"].cumsum()}


class Noise(Running):
    def predict(self, batch):
        return {"x": np.random.default_rng().random(len(batch["x"])) * 1e6}


class Words(Scale):
    inputs = {"text": TensorSpec("str")}


class Address(Model):
    """It fails on anything but its sample."""

    inputs = {"text": TensorSpec("str"), "ids": TensorSpec("int32", (-1,))}
    outputs = {"port": TensorSpec("int32")}
    sample = {"text": "host:80", "ids": [7, 8, 9]}

    def predict(self, batch):
        return {"port": batch["ids"][:, 2] + [int(text.split(":")[1]) for text in batch["text"]]}


@pytest.fixture
def bench(serve, transport):
    def run(served, rows=None, bare=None):
        serve("m", lambda _: CheckedModel(served()))
        source = FactorySource("m", lambda _: CheckedModel((bare or served)()))
        shape = {"clients": 2, "rows": rows, "select": None}
        return measure(Registry(transport, "m"), source, seconds=0.1, rounds=1, **shape)

    return run


@pytest.mark.parametrize(
    ("model", "rows", "sent"),
    [(Detector, None, 1), (Labels, None, 64), (Running, 5, 5), (Address, 3, 3)],
)
def test_each_reply_is_checked_against_its_request_alone(bench, model, rows, sent):
    figures = bench(model, rows)
    assert (figures["rows"], figures["largest_difference"]) == (sent, 0)
    assert figures["verified_requests"] >= 2


def test_a_wrong_reply_is_found(bench):
    class Apart(Running):
        def predict(self, batch):
            return batch

    with pytest.raises(ModelError, match="away from what version 0 gives"):
        bench(Running, 5, bare=Apart)


@pytest.mark.parametrize(
    ("model", "why"), [(Noise, "'x' differs from call to call"), (Words, r"text is str \(rows\)")]
)
def test_it_says_why_it_cannot(bench, model, why):
    with pytest.raises(BadRequest, match=why):
        bench(model, 5)

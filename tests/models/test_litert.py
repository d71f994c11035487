"""LiteRT models: the check of a built-in network, and batches of any size."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from broker.wire.errors import BadRequest, ModelError
from tests.models.builders import assert_like_keras, trained, version_of
from workers.games import load_game
from workers.models.formats.files import export
from workers.models.formats.weights import unpack
from workers.models.resnet import residual_litert
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_litert import load_residual
from workers.models.resnet.residual_numpy import forward
from workers.models.runtimes import litert
from workers.models.runtimes.litert import Tuning
from workers.models.samples import sample_batch

NETWORK = replace(Residual.for_game(load_game("tictactoe")), blocks=1, filters=8)
WEIGHTS = trained(NETWORK.seed(0), 1)
VERSION = version_of(NETWORK.manifest("tictactoe"), WEIGHTS)
SIZES = (1, 2, 4, 8, 16)

WORKER = """
import sys
import psutil
from broker.registry.catalog import Version
from workers.inference.worker import Worker
from workers.models.resnet.residual import Residual
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec

source = open_source(ModelSpec("tablut"))
network = Residual.for_game(source.game)
model = source.load(Version(0, "", network.manifest(None), 0, 0), network.seed(0))
print(model.runtime, {"tensorflow", "keras"} & sys.modules.keys(), psutil.Process().children())
"""


def plan_of(fixed, a_row):
    return Tuning(dict.fromkeys(SIZES, 1), {size: fixed + a_row * size for size in SIZES})


@pytest.fixture
def miswritten(monkeypatch):
    """A writer that folds batch norm slightly wrong."""
    monkeypatch.setattr(residual_litert, "NORM_EPSILON", 0.01)


def test_a_built_in_network_loads_quietly_with_no_tensorflow_and_no_child(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    done = subprocess.run([sys.executable, "-c", WORKER], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("litert set() []\n", "")


def test_each_version_is_checked_and_one_that_differs_falls_back(source, request, caplog):
    opened = source("tictactoe")
    assert opened.load(VERSION, WEIGHTS).runtime == "litert"
    request.getfixturevalue("miswritten")
    model = opened.load(VERSION, WEIGHTS)
    assert model.runtime == "tensorflow"
    assert "not LiteRT: LiteRT's 'policy' differs from the reference's" in caplog.text
    assert_like_keras(model, opened.keras_model(VERSION, WEIGHTS))


@pytest.mark.usefixtures("miswritten")
def test_a_network_that_differs_is_refused_where_it_cannot_fall_back(source, tmp_path):
    with pytest.raises(ModelError, match="differs from the reference's"):
        source("tictactoe", runtime="litert").load(VERSION, WEIGHTS)
    with pytest.raises(BadRequest, match="differs from the reference's"):
        export(VERSION, WEIGHTS, tmp_path / "best.tflite")


@pytest.mark.parametrize("name", sorted(n for n in NETWORK.shapes() if "_norm" not in n))
def test_the_check_notices_any_layer_that_is_written_wrong(monkeypatch, name):
    weights, fold = unpack(WEIGHTS), residual_litert._fold
    monkeypatch.setattr(residual_litert, "_fold", lambda w: fold({**w, name: -w[name]}))
    with pytest.raises(ModelError, match="differs"):
        load_residual(NETWORK, weights, max_batch=2)


@pytest.mark.filterwarnings("error")
def test_finite_weights_that_give_nan_do_not_pass():
    weights = {**unpack(WEIGHTS), "stem_norm/moving_variance": np.full(8, -1, "f4")}
    with pytest.raises(ModelError, match="by nan"):
        load_residual(NETWORK, weights, max_batch=2)


def test_a_graph_is_timed_once_and_its_versions_keep_their_own_weights(source, monkeypatch):
    opened, batch = source("tictactoe"), sample_batch(NETWORK.signature.inputs, 2)
    first = opened.load(VERSION, WEIGHTS)
    before = first.predict(batch)["policy"]
    monkeypatch.delattr(litert.Runner, "time")
    second = opened.load(VERSION, trained(WEIGHTS, 2))
    assert second.runtime == "litert"
    assert not np.allclose(second.predict(batch)["policy"], before)
    assert np.array_equal(first.predict(batch)["policy"], before)


def test_a_batch_is_padded_only_where_that_is_sooner():
    cheap, dear = plan_of(1e-5, 1e-7), plan_of(1e-5, 1e-4)
    assert [cheap.route(rows) for rows in (8, 13, 35)] == [[8], [16], [16, 16, 4]]
    assert [dear.route(rows) for rows in (8, 13, 35)] == [[8], [8, 4, 1], [16, 16, 2, 1]]


@pytest.mark.parametrize("a_row", [1e-7, 4e-6, 1e-4])
def test_every_route_gives_each_row_its_own_outputs(a_row):
    weights = unpack(WEIGHTS)
    model = load_residual(NETWORK, weights, plan=plan_of(1e-5, a_row))
    boards = sample_batch(model.inputs, 40)["board"]
    expected = forward(NETWORK, weights, boards)
    results = [model.predict({"board": boards[start:]}) for start in range(40)]
    for start, result in enumerate(results):
        for name, wanted in expected.items():
            np.testing.assert_allclose(result[name], wanted[start:], rtol=0, atol=1e-5, strict=True)


@pytest.mark.parametrize("a_row", [1e-7, 1e-4])
def test_every_route_gives_the_selected_entries_in_the_order_asked(a_row):
    model = load_residual(NETWORK, unpack(WEIGHTS), plan=plan_of(1e-5, a_row))
    boards, random = sample_batch(model.inputs, 40)["board"], np.random.default_rng(0)
    width = model.outputs["policy"].size
    for rows in range(1, 41):
        batch = {"board": boards[:rows]}
        wanted = [row * width + random.integers(width, size=row % 4) for row in range(rows)]
        whole, places = model.predict(batch), np.concatenate(wanted)
        selected = model.predict_selected(batch, {"policy": places})
        assert np.array_equal(selected["policy"], whole["policy"].take(places))
        assert np.array_equal(selected["value"], whole["value"])

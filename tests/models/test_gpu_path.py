"""What a GPU gets, run on the CPU: padding, XLA and its fallback, `select` and float16."""

import logging
import time
from unittest.mock import Mock

import numpy as np
import pytest

from broker import ModelError, TensorSpec
from tests.models.builders import assert_like_keras, onnx_file
from workers import Model
from workers.inference.jobs import Served
from workers.models.formats import graphs
from workers.models.formats.weights import weights_of
from workers.models.runtimes import approximate, graph, onnx, saved_model
from workers.models.runtimes.approximate import Approximator, Row
from workers.models.runtimes.backend import load_keras
from workers.models.runtimes.checked import CheckedModel
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.padding import Padding, padded_sizes
from workers.models.runtimes.traced import TracedGraph
from workers.models.samples import sample_batch

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate provider", "ignore:.*a mask attached")

PLACES = np.array([2, 0, 4, 4, 14])  # in five rows of three


def on_gpu(network, max_batch=4):
    traced = TracedGraph(network, graphs.signature_of(network, None))
    model = traced.with_weights(weights_of(network))
    model.use_gpu(RuntimeOptions(max_batch=max_batch))
    model.setup()
    return model


def dense(scale=1.0):
    keras = load_keras()
    keras.utils.set_random_seed(0)
    x = keras.Input((2,), name="x")
    return keras.Model(x, keras.layers.Dense(3, name="y")(keras.layers.Rescaling(scale)(x)))


def masked_lstm():
    keras = load_keras()
    ids = keras.Input((3,), dtype="int32", name="ids")
    vectors = keras.layers.Embedding(4, 2, mask_zero=True)(ids)
    return keras.Model(ids, keras.layers.LSTM(2, name="y")(vectors))


def lookup():
    keras = load_keras()
    ids = keras.Input((1,), dtype="int64", name="ids")
    known = keras.layers.IntegerLookup(vocabulary=[1, 7])(ids)
    return keras.Model(ids, keras.layers.Embedding(3, 2, name="y")(known))


def test_padded_sizes_are_few_and_cover_every_batch():
    assert padded_sizes(1024) == [4, 16, 64, 128, 256, 512, 1024]
    for max_batch in range(1, 2049):
        sizes = padded_sizes(max_batch)
        assert sizes == sorted(set(sizes))
        assert (sizes[-1], len(sizes) <= 8) == (max_batch, True)


def test_where_a_change_of_size_costs_a_large_one_lasts():
    padding = Padding([4, 16], patience=2)
    assert list(map(padding.size_for, [3, 5, 1, 16, 1, 1, 1, 4])) == [4, 16, 16, 16, 16, 16, 4, 4]


def test_batches_have_only_sizes_that_were_compiled_and_select_on_the_device():
    model, sizes = on_gpu(network := dense(), 16), []
    compiled = model._padded
    model._padded = lambda x, *weights: sizes.append(len(x)) or compiled(x, *weights)
    assert_like_keras(model, network, sizes=(1, 4, 5, 16, 17))
    assert (model.runtime, sizes) == ("tensorflow+cuda+xla", [4, 4, 16, 16])
    batch = sample_batch(model.inputs, 5)
    for places in (PLACES, PLACES[:0]):
        selected = model.predict_selected(batch, {"y": places})["y"]
        np.testing.assert_array_equal(selected, model.predict(batch)["y"].take(places), strict=True)


def test_an_lstm_is_batched_compiled_and_takes_any_mask_where_cudnn_is_offered(monkeypatch):
    load_keras()
    monkeypatch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True)
    model = on_gpu(network := graphs.load_graph(f"{__file__}:masked_lstm"))
    ids = np.array([[0, 0, 3], [0, 0, 0], [1, 0, 2]], np.int32)
    assert (model.runtime, model.batched) == ("tensorflow+cuda+xla", True)
    np.testing.assert_allclose(model.predict({"ids": ids})["y"], network(ids), atol=1e-5)


@pytest.mark.parametrize("saved", [False, True])
def test_what_xla_cannot_compile_runs_without_it(saved, tmp_path, monkeypatch, caplog):
    network = lookup()
    if saved:
        network.export(tmp_path, verbose=False)
        monkeypatch.setattr(saved_model, "uses_gpu", lambda _: True)
        file = saved_model.SavedModel(tmp_path, None, RuntimeOptions(max_batch=4))
        (model := file.model(file.signature(["y"]))).setup()
    else:
        model = on_gpu(network)
    assert (model.runtime, model.is_padded) == ("tensorflow+cuda", True)
    assert caplog.text.count("XLA cannot compile this graph") == 1
    assert_like_keras(model, network, sizes=(1, 3))


def test_float16_is_checked_against_float32_and_never_answers_with_an_overflow(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(approximate, "_WORTH_IT", np.inf)
    model = Approximator("m").of(exact := on_gpu(dense(scale=100.0), 16))
    usual = sample_batch(exact.inputs, 16)
    large = {"x": usual["x"] * 10_000}

    def check(batch):
        model.check([Row({"x": x}, None) for x in batch["x"]])
        return np.abs(model.predict(usual)["y"] - exact.predict(usual)["y"]).max()

    assert 0 < check(usual) < 0.5
    assert model.runtime == "tensorflow+cuda+xla+float16"
    assert not np.isfinite(model._rough.predict(large)["y"]).all()
    np.testing.assert_array_equal(model.predict(large)["y"], exact.predict(large)["y"])
    assert (check(large), model.runtime) == (0, exact.runtime)
    assert "run in float32; float16 overflows" in caplog.text
    monkeypatch.setattr(exact, "run_padded", Mock(wraps=exact.run_padded))
    model.predict({"x": usual["x"] + np.inf})
    assert exact.run_padded.call_count == 1  # what float32 has answered is not computed again
    assert check({"x": usual["x"] * 1e-4 + 1}) == 0  # float16 rounds their differences away
    assert "float16 is not faithful" in caplog.text


@pytest.fixture
def onnx_on_gpu(monkeypatch, tmp_path):
    """Loads a graph as for CUDA, with the CPU's provider and memory in their place."""
    monkeypatch.setattr(onnx, "_CUDA", onnx._CPU)
    monkeypatch.setattr(onnx, "_GPU_MEMORY", "cpu")
    monkeypatch.setattr(onnx, "_CUDA_OPTIONS", {})

    def load(text, **options):
        onnx_file(path := tmp_path / "net.onnx", text)
        return onnx.OnnxModel(path.read_bytes(), None, RuntimeOptions(device="gpu", **options))

    return load


ROW_WISE = "g (float[N,3] x) => (float[N,3] y, float[N,3] z) { y = Neg(x)\n z = Exp(x) }"


def test_an_onnx_graph_is_padded_and_selects_on_the_device(onnx_on_gpu):
    model, sizes = onnx_on_gpu(ROW_WISE), []
    model.setup()
    run = model.run_padded
    model.run_padded = lambda inputs, places: sizes.append(len(inputs["x"])) or run(inputs, places)
    x = sample_batch(model.inputs, 5)["x"]
    for places in (PLACES, PLACES[:0]):
        outputs = model.predict_selected({"x": x}, {"y": places})
        np.testing.assert_array_equal(outputs["y"], -x.take(places), strict=True)
        np.testing.assert_allclose(outputs["z"], np.exp(x), rtol=1e-6, strict=True)
    assert (model.runtime, model.max_batch, sizes) == ("onnxruntime+cuda", 1024, [16, 16])


def test_rows_that_depend_on_each_other_are_never_padded(onnx_on_gpu):
    model = onnx_on_gpu("g (float[N,3] x) => (float[N,3] y) { y = Softmax<axis=0>(x) }")
    model.setup()
    assert model.predict({"x": np.ones((2, 3), np.float32)})["y"].tolist() == [[0.5] * 3] * 2


def test_batches_stop_short_of_a_size_that_fails_or_takes_too_long(onnx_on_gpu, monkeypatch):
    model = onnx_on_gpu(ROW_WISE, max_batch=512)
    run = model.run_padded

    def with_little_memory(inputs, places):
        if len(inputs["x"]) > 128:
            raise MemoryError
        return run(inputs, places)

    model.run_padded = with_little_memory
    model.setup()
    assert Served(Mock(), model, RuntimeOptions(max_batch=512)).max_batch == 128
    monkeypatch.setattr(graph, "_LONG_BATCH", 0)
    for asked, taken in ((None, 4), (64, 64)):
        (model := onnx_on_gpu(ROW_WISE, max_batch=asked)).setup()
        assert model.max_batch == taken


def test_a_gather_that_is_slow_to_set_up_does_not_stop_the_batches(onnx_on_gpu, monkeypatch):
    model, gatherer, delays = onnx_on_gpu(ROW_WISE), onnx._gatherer, [graph._LONG_BATCH + 0.01]

    def slow_at_first(dtype):
        time.sleep(delays.pop() if delays else 0)
        return gatherer(dtype)

    monkeypatch.setattr(onnx, "_gatherer", slow_at_first)
    model.setup()
    assert (model.max_batch, delays) == (graph.GPU_MAX_BATCH, [])


def test_a_model_may_refuse_made_up_rows_but_a_broken_gpu_fails_its_load(onnx_on_gpu):
    model = onnx_on_gpu(ROW_WISE)
    model.run_padded = Mock(side_effect=RuntimeError("indices element out of data bounds"))
    model.setup()
    model.run_padded.side_effect = RuntimeError("CUDNN failure 1001: CUDNN_STATUS_NOT_INITIALIZED")
    with pytest.raises(ModelError, match="CUDNN failure"):
        model.setup()


class OnDevice:
    """As much of a PyTorch tensor on a GPU as the worker uses. It notes what is copied back."""

    def __init__(self, array, copied):
        self._array, self._copied = array, copied
        self.shape, self.dtype = array.shape, array.dtype

    def detach(self):
        return self

    def reshape(self, shape):
        return OnDevice(self._array.reshape(shape), self._copied)

    def __getitem__(self, places):
        return OnDevice(self._array[places], self._copied)

    def cpu(self):
        self._copied.append(self._array.size)
        return self._array


def test_a_class_may_return_tensors_of_which_only_the_selected_entries_leave_the_device():
    copied = []

    class Negate(Model):
        inputs = outputs = {"x": TensorSpec("float32", (3,))}

        def predict(self, batch):
            return {"x": OnDevice(-batch["x"][:5], copied)}

    model, batch = CheckedModel(Negate()), sample_batch(Negate.inputs, 5)
    np.testing.assert_array_equal(model.predict(batch)["x"], -batch["x"])
    selected = model.predict_selected(batch, {"x": PLACES})["x"]
    assert (selected.tolist(), copied) == ((-batch["x"].take(PLACES)).tolist(), [15, 5])
    with pytest.raises(ModelError, match="with 6 rows, got shape"):
        model.predict_selected(sample_batch(Negate.inputs, 6), {"x": PLACES})

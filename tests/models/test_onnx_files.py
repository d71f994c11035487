"""ONNX files as people make them, through a worker, against what onnxruntime gives."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from broker import BadRequest, ModelError
from tests.models.builders import load_current, onnx_file, scaling_onnx

NAN, INF = float("nan"), float("inf")
DETECTOR = """g (float[N,3] x) => (float[M] y) <float[3] least = {0, 2, 2}, int64[1] flat = {-1}> {
    over = Greater(x, least)  all = Reshape(x, flat)  mask = Reshape(over, flat)
    y = Compress(all, mask) }"""
OPTIONAL = """g (float[N,2] x, optional(float[N,2]) bias) => (float[N,2] y) {
    given = OptionalHasElement(bias)
    y = If(given) <
        then_branch = a () => (float[N,2] sum) { b = OptionalGetElement(bias)  sum = Add(x, b) },
        else_branch = b () => (float[N,2] same) { same = Identity(x) }> }"""

# A graph, whether it is batched, and calls to make at once with their answers.
CASES = {
    "detections": (DETECTOR, False, [([[5, 7, 0]], [5, 7]), ([[0, 0, 0]], []), ([5, 0, 0], [5])]),
    "pairs": (
        "g (float[N,2] q, float[M,2] d) => (float[N,M] y) { t = Transpose(d)  y = MatMul(q, t) }",
        False,
        [
            ({"q": [[1, 0]], "d": [[1, 2]]}, [[1]]),
            ({"q": [[1, 0]], "d": [[3, 2]]}, [[3]]),
            ({"q": [[1, 0]], "d": [[1, 2], [3, 2]]}, [[1, 3]]),
        ],
    ),
    "time first": (
        "g (float[T,N,1] x) => (float[T,N,1] y) <int64 axis = {0}> { y = CumSum(x, axis) }",
        False,
        [([[[1]], [[2]]], [[[1]], [[3]]]), (np.ones((100, 1, 1)), np.c_[1:101][..., None])],
    ),
    "quantized": (
        """g (float[N,3] x) => (float[N,3] y) {
            q, scale, zero = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, scale, zero) }""",
        False,
        [([[0.1, 0.2, 0.3]], [[0.1, 0.2, 0.3]]), ([[1000, 0, 0]], [[1000, 0, 0]])],
    ),
    "mixed only for large inputs": (
        """g (float[N,1] x) => (float[N,1] y) <float limit = {100}> {
            most = ReduceMax(x)  scale = Max(most, limit)  y = Div(x, scale) }""",
        False,
        [([[50]], [[0.5]]), ([[1000]], [[1]])],
    ),
    "lengths": (
        """g (int64[1,1] n) => (int64[1,T] y) <int64 z = {0}, int64 one = {1}, int64[1] a = {0}> {
            count = Squeeze(n)  steps = Range(z, count, one)  y = Unsqueeze(steps, a) }""",
        False,
        [([2], [0, 1]), ([[3]], [[0, 1, 2]])],
    ),
    "missing values": (
        "g (float[N,2] x) => (float[N,2] y) <float z = {0}> { n = IsNaN(x)  y = Where(n, z, x) }",
        True,
        [([[NAN, 2]], [[0, 2]]), (np.float32([INF, NAN]), [INF, 0])],
    ),
    "a mask": (
        "g (float[N,3] x, float[N,3] m) => (float[N,3] y) { s = Add(x, m)  y = Softmax(s) }",
        True,
        [({"x": [[1, 1, 1]], "m": [[0, -INF, 0]]}, [[0.5, 0, 0.5]])],
    ),
    "a default": (
        "g (float[N,2] x, float[1] k) => (float[N,2] y) <float[1] k = {2}> { y = Mul(x, k) }",
        True,
        [({"x": [[1, 2]], "k": [10]}, [[10, 20]]), ([[1, 2]], [[2, 4]])],
    ),
    "optional": (
        OPTIONAL,
        True,
        [({"x": [[1, 2]], "bias": [[10, 10]]}, [[11, 12]]), ([[1, 2]], [[1, 2]])],
    ),
    "settings": (
        """g (float[N,2] x, float[3] scales, float gain) => (float[N,2] y) {
            total = ReduceSum<keepdims = 0>(scales)  k = Mul(total, gain)  y = Mul(x, k) }""",
        False,
        [({"x": [[1, 2]], "scales": [1, 2, 3], "gain": 0.5}, [[3, 6]])],
    ),
    "a batch of 16": (
        "g (float[16,3] x) => (float[16,3] y) { y = Neg(x) }",
        False,
        [(np.ones((16, 3)), -np.ones((16, 3)))],
    ),
    "a batch of 1": (
        "g (float[1,2] x) => (float[1,1] y) { y = ReduceSum(x) }",
        True,
        [([[1, 2]], [[3]]), ([[1, 1], [2, 2]], [[2], [4]])],
    ),
    "any rank": (
        "g (float[] x) => (float[] y) { y = Neg(x) }",
        False,
        [([[1, 2]], [[-1, -2]]), ([1], [-1]), (3, -3)],
    ),
    "a scalar out": (
        "g (float[N,2] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }",
        False,
        [([[1, 2], [3, 4]], 10), ([1, 2], 3)],
    ),
    "an output declared for one length": (
        "g (float[N,L] x) => (float[N,8] y) { y = Neg(x) }",
        True,
        [([[1, 2]], [[-1, -2]]), ([[3, 4], [5, 6]], [[-3, -4], [-5, -6]]), ([7], [-7])],
    ),
    "a division by an input": (
        "g (int64[N] x) => (int64[N] y) <int64 all = {12}> { y = Div(all, x) }",
        True,
        [([3, 4], [4, 3])],
    ),
    "no rows": (
        "g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }",
        True,
        [(np.zeros((0, 2)), np.zeros((0, 2))), ([[1, 2]], [[-1, -2]])],
    ),
    "no inputs": (
        "g () => (float[2] y) { y = Constant<value_floats = [1.0, 2.0]>() }",
        False,
        [({}, [1, 2])],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_call_gets_its_own_answer(case, serve, source, fleet, tmp_path):
    graph, batched, calls = CASES[case]
    serve([source("net", onnx_file(tmp_path / "net.onnx", graph))])
    assert fleet.info("net").batched == batched
    futures = [fleet.submit("net", inputs) for inputs, _ in calls * 20]
    answers = [future.result() for future in futures] + [fleet.predict("net", x) for x, _ in calls]
    for answer, (_, wanted) in zip(answers, calls * 21, strict=True):
        assert np.shape(answer["y"]) == np.shape(wanted)
        np.testing.assert_allclose(answer["y"], wanted, atol=2e-3)


def test_scikit_learns_probabilities_come_with_their_labels(serve, source, fleet, tmp_path):
    graph = """g (float[N,2] x) => (string[N] label, seq(map(string, float)) chances) {
        label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["low", "high"],
            coefficients = [-1.0, 0.0, 1.0, 0.0], intercepts = [0.0, 0.0],
            post_transform = "SOFTMAX">(x)
        chances = ai.onnx.ml.ZipMap<classlabels_strings = ["low", "high"]>(scores) }"""
    model = onnx.load(path := onnx_file(tmp_path / "net.onnx", graph))
    entry = model.graph.output[1].type.sequence_type.elem_type.map_type
    entry.value_type.tensor_type.ClearField("shape")
    onnx.save(model, path)
    serve([source("net", path)])
    out = fleet.predict("net", [[-1, 0], [2, 0]])
    assert out["label"].tolist() == ["low", "high"]
    first = dict(zip(out["chances_keys"][0], out["chances"][0], strict=True))
    assert first == pytest.approx({"low": 0.8808, "high": 0.1192}, abs=1e-4)
    assert fleet.info("net").batched


def test_random_numbers_are_drawn_anew_and_from_the_files_own_seed(serve, source, fleet, tmp_path):
    import onnxruntime

    graph = "g (float[N,4] x) => (float[N,4] y) { y = RandomNormalLike<seed = 7.0>(x) }"
    serve([source("net", path := onnx_file(tmp_path / "net.onnx", graph))])
    own, x = onnxruntime.InferenceSession(path), np.zeros((1, 4), "f4")
    answers = [fleet.predict("net", x)["y"].tolist() for _ in range(3)]
    assert answers == [own.run(None, {"x": x})[0].tolist() for _ in range(3)]
    assert answers[0] != answers[1]


def test_what_is_no_tensor_is_named(source, registry, tmp_path):
    graph = "g (float[N,2] x) => (seq(float[]) y) { y = SequenceConstruct(x, x) }"
    with pytest.raises(ModelError, match=r"'y' is of type sequence.*Model class"):
        source("net", onnx_file(tmp_path / "net.onnx", graph)).register(registry())


def test_outside_weights_are_those_of_the_start(source, registry, tmp_path):
    def save(factor):
        text = (
            f"g (float[N,1] x) => (float[N,9000] y) <float[9000] k = {{{factor}}}> {{y=Mul(x,k)}}"
        )
        model = onnx.load(onnx_file(tmp_path / "whole.onnx", text.replace(f"{{{factor}}}", "{0}")))
        weights = np.full(9000, factor, "f4")
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "k"))
        Path(tmp_path / "a.data").unlink(missing_ok=True)
        onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="a.data")
        return source("net", str(tmp_path / "a.onnx"))

    ones, data = {"x": np.ones((1, 1), "f4")}, tmp_path / "a.data"
    model, late = load_current(save(2), registry()), source("net", str(tmp_path / "a.onnx"))
    for content in (np.full(9000, 3, "f4").tobytes(), b""):
        data.write_bytes(content)
        assert (model.predict(ones)["y"] == 2).all()
    with pytest.raises(ModelError, match="files have changed"):
        late.register(registry())
    assert (load_current(save(3), registry()).predict(ones)["y"] == 3).all()
    assert len(registry().catalog().versions) == 2


def test_outside_weights_must_lie_beside_the_file(source, tmp_path):
    path = scaling_onnx(tmp_path / "a.onnx", 2, save_as_external_data=True, size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../a.data"
    Path(path).write_bytes(model.SerializeToString())
    with pytest.raises(BadRequest, match="its own folder"):
        source("net", path)


def test_telemetry_is_off_before_anyone_can_import_onnxruntime():
    environment = {name: text for name, text in os.environ.items() if name[:4] != "ORT_"}
    program = "import os, sys, workers; print(os.environ['ORT_DISABLE_TELEMETRY'], *sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert said.startswith("1 ")
    assert "onnxruntime" not in said
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

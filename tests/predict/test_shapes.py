"""Models whose inputs and outputs are more than rows of one shape."""

import json
import subprocess

import numpy as np
import onnx
import onnx.parser
import pytest

from workers.models.sources.opening import open_source
from workers.models.sources.specs import parse_specs


@pytest.fixture
def served(serve, predict, tmp_path):
    """Serves an ONNX graph, and gives what sends it a file's text and returns each row's `y`."""

    def start(graph):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}')
        onnx.save(model, path := tmp_path / "m.onnx")
        serve([open_source(*parse_specs([f"m={path}"]))])

        def ask(text, *options, status=0, format="jsonl"):
            arguments = ("-", "--output-format", format, *options)
            printed = predict(*arguments, model="m", input=text, status=status)
            if status or format != "jsonl":
                return printed
            return [json.loads(line)["y"] for line in printed.splitlines()]

        return ask

    return start


def test_an_output_whose_shape_varies_by_row(served):
    ask = served("""(float[1,1] n) => (float[1,T] y) {
        start = Constant<value_float = 0.0>()
        step = Constant<value_float = 1.0>()
        shape = Constant<value_ints = [1, -1]>()
        end = ReduceMax<keepdims = 0>(n)
        counted = Range(start, end, step)
        y = Reshape(counted, shape) }""")
    assert ask("[[2], [3], [0]]") == [[0, 1], [0, 1, 2], []]
    assert ask("n\n2\n0", format="csv") == 'y\n"[0.0, 1.0]"\n[]\n'


def test_a_list_that_is_declared_as_rows(served):
    ask = served("""(float[N,4] x) => (float[M,2] y) {
        shape = Constant<value_ints = [-1, 2]>()
        boxes = Reshape(x, shape)
        largest = ReduceMax<axes = [1], keepdims = 0>(boxes)
        whole = Floor(largest)
        found = Cast<to = 9>(whole)
        y = Compress<axis = 0>(boxes, found) }""")
    table = "1,2,0,0\n0,0,0,0\n1,2,3,4"
    assert ask(table) == [[[1, 2]], [], [[1, 2], [3, 4]]]
    assert ask(table, format="csv").splitlines()[:3] == ["y", '"[[1.0, 2.0]]"', "[]"]


def test_settings_are_given_once_or_for_each_row(served, predict):
    ask = served("""(float[N,2] x, float[3] scales, float gain) => (float[N,2] y) {
        gains = Mul(scales, gain)
        factor = ReduceSum(gains)
        y = Mul(x, factor) }""")
    once = {"x": [[1, 2], [3, 4]], "scales": [1, 2, 3], "gain": 0.5}
    assert ask(json.dumps(once)) == [[3, 6], [9, 12]]
    assert ask(json.dumps(once | {"gain": [1, 0]})) == [[6, 12], [0, 0]]
    assert ask("x0,x1,scales,gain\n1,2,1 2 3,0.5\n3,4,1 0 0,2") == [[3, 6], [6, 8]]
    np.savez("rows.npz", **once)
    predict("rows.npz", "--output", "y.npy", model="m")
    assert np.load("y.npy").tolist() == [[3, 6], [9, 12]]
    table = "x0,x1,scales,gain\n1,2,1 2 3,0.5\n3,4,1 2 3,2"
    assert "line 3: its 'gain' does not match that of line 2" in ask(table, "--whole", status=1)


def test_an_optional_input_is_sent_where_it_is_given(served):
    ask = served("""(float[N,2] x, float[1] gain) => (float[N,2] y)
        <float[1] gain = {2}> { y = Mul(gain, x) }""")
    assert ask("1,2\n3,4") == [[2, 4], [6, 8]]
    assert ask('{"x": [[1,2],[3,4]], "gain": [10]}') == [[10, 20], [30, 40]]
    assert ask("a,b,gain\n1,2,10\n1,2,\n1,2,\n1,2,3") == [[10, 20], [2, 4], [2, 4], [3, 6]]
    assert ask('{"x": [1,2], "gain": null}') == [[2, 4]]


def test_a_fixed_batch_size(served, plyfleet):
    ask = served("(float[4,2] x) => (float[4,2] y) { y = Neg(x) }")
    x = np.arange(1, 17).reshape(8, 2)
    table = "".join(f"{a},{b}\n" for a, b in x)
    assert ask(table) == ask(json.dumps(x.tolist())) == (-x).tolist()
    assert ask(table, format="csv").splitlines()[::8] == ["y_0,y_1", "-15.0,-16.0"]
    assert "line 9: the model takes 4 rows at a time" in ask(table + "1,2", status=1)
    sample = plyfleet.run("predict", "--model", "m", "--json", stdin=subprocess.DEVNULL)
    assert len(json.loads(sample.stdout)["predictions"]) == 4


def test_any_rank(served):
    ask = served("(float[] x) => (float[] y) { y = Neg(x) }")
    assert ask("[[1,2]]\n3\n[4]\n[]") == [[[-1, -2]], -3, [-4], []]
    assert ask("1,2\n3") == [[-1, -2], [-3]]


def test_rows_that_belong_together(served, caplog):
    ask = served("""(float[N,2] queries, float[M,2] documents) => (float[N,M] y) {
        y = Gemm<transB = 1>(queries, documents) }""")
    uneven = '{"queries": [[1,0]], "documents": [[1,2],[3,2]]}\n'
    assert "line 1: expected as many rows of each input" in ask(uneven, status=1)
    assert ask(uneven * 2, "--whole") == [[[1, 3]]] * 2
    table = "queries,documents\n1 0,1 2\n0 1,3 4"
    assert "add --whole" not in caplog.text
    assert ask(table) == [[1], [4]]
    assert "add --whole" in caplog.text
    assert ask(table, "--whole") == [[[1, 3], [2, 4]]]


def test_a_model_that_takes_nothing_has_no_rows(served):
    ask = served("() => (float[2] y) { y = Constant<value = float[2] {1, 2}>() }")
    assert "needs no input" in ask("{}", "--input-format", "jsonl", status=1)

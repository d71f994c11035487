"""Models whose inputs and outputs are more than rows of one shape."""

import json
import subprocess

import numpy as np
import pytest

from broker import TensorSpec
from broker.registry.catalog import Manifest
from broker.wire.signature import Signature
from tests.support.serving import FactorySource
from workers.models.runtimes.graph import GraphModel, spec_of


def floats(*shape):
    return spec_of("float32", shape)


class Function(GraphModel):
    """A graph's declarations, with NumPy for its runtime."""

    def __init__(self, signature, function, why_alone):
        super().__init__(signature, why_alone)
        self.function = function

    def run(self, inputs):
        return [np.asarray(self.function(**inputs), np.float32)]


@pytest.fixture
def served(serve, predict):
    """Serves `function`, and gives what sends it a file's text and returns each row's `y`."""

    def start(function, inputs, y, optional=None, why_alone="it mixes rows"):
        signature = Signature(inputs, {"y": y}, optional or {})
        source = FactorySource("m", lambda _: Function(signature, function, why_alone))
        source.manifest = Manifest(signature, {"kind": "test"}, None)
        serve([source])

        def ask(text, *options, status=0, format="jsonl"):
            arguments = ("-", "--output-format", format, *options)
            printed = predict(*arguments, model="m", input=text, status=status)
            if status or format != "jsonl":
                return printed
            return [json.loads(line)["y"] for line in printed.splitlines()]

        return ask

    return start


def test_an_output_whose_shape_varies_by_row(served):
    ask = served(lambda n: [range(int(n.item()))], {"n": floats(-1, 1)}, floats(-1, -1))
    assert ask("[[2], [3], [0]]") == [[0, 1], [0, 1, 2], []]
    assert ask("n\n2\n0", format="csv") == 'y\n"[0.0, 1.0]"\n[]\n'


def test_a_list_that_is_declared_as_rows(served):
    ask = served(
        lambda x: x.reshape(-1, 2)[x.ravel()[::2] > 0], {"x": floats(-1, 4)}, floats(-1, 2)
    )
    table = "1,2,0,0\n0,0,0,0\n1,2,3,4"
    assert ask(table) == [[[1, 2]], [], [[1, 2], [3, 4]]]
    assert ask(table, format="csv").splitlines()[:3] == ["y", '"[[1.0, 2.0]]"', "[]"]


def test_settings_are_given_once_or_for_each_row(served, predict):
    inputs = {"x": floats(-1, 2), "scales": floats(3), "gain": floats()}
    ask = served(lambda x, scales, gain: x * scales.sum() * gain, inputs, floats(-1, 2))
    once = {"x": [[1, 2], [3, 4]], "scales": [1, 2, 3], "gain": 0.5}
    assert ask(json.dumps(once)) == [[3, 6], [9, 12]]
    assert ask(json.dumps(once | {"gain": [1, 0]})) == [[6, 12], [0, 0]]
    assert ask("x0,x1,scales,gain\n1,2,1 2 3,0.5\n3,4,1 0 0,2") == [[3, 6], [6, 8]]
    np.savez("rows.npz", **once)
    predict("rows.npz", "--output", "y.npy", model="m")
    assert np.load("y.npy").tolist() == [[3, 6], [9, 12]]
    table = "x0,x1,scales,gain\n1,2,1 2 3,0.5\n3,4,1 2 3,2"
    assert "line 3: its 'gain' does not match that of line 2" in ask(table, "--whole", status=1)


def test_an_optional_input_is_sent_where_it_is_given_and_never_joins_rows(served):
    def centre(x, gain=None):
        return 2 * x if gain is None else gain * x.cumsum(axis=0)

    gain = {"gain": TensorSpec("float32", (1,), whole=True)}
    ask = served(centre, {"x": floats(-1, 2)}, floats(-1, 2), gain, why_alone=None)
    assert ask("1,2\n3,4") == [[2, 4], [6, 8]]
    assert ask('{"x": [[1,2],[3,4]], "gain": [10]}') == [[10, 20], [30, 40]]
    assert ask("a,b,gain\n1,2,10\n1,2,\n1,2,\n1,2,3") == [[10, 20], [2, 4], [2, 4], [3, 6]]
    assert ask('{"x": [1,2], "gain": null}') == [[2, 4]]


def test_a_fixed_batch_size(served, plyfleet):
    ask = served(lambda x: -x, {"x": floats(4, 2)}, floats(4, 2))
    x = np.arange(1, 17).reshape(8, 2)
    table = "".join(f"{a},{b}\n" for a, b in x)
    assert ask(table) == ask(json.dumps(x.tolist())) == (-x).tolist()
    assert ask(table, format="csv").splitlines()[::8] == ["y_0,y_1", "-15.0,-16.0"]
    assert "line 9: the model takes 4 rows at a time" in ask(table + "1,2", status=1)
    sample = plyfleet.run("predict", "--model", "m", "--json", stdin=subprocess.DEVNULL)
    assert len(json.loads(sample.stdout)["predictions"]) == 4


def test_any_rank(served):
    any_rank = spec_of("float32", None)
    ask = served(lambda x: -x, {"x": any_rank}, any_rank)
    assert ask("[[1,2]]\n3\n[4]\n[]") == [[[-1, -2]], -3, [-4], []]
    assert ask("1,2\n3") == [[-1, -2], [-3]]


def test_rows_that_belong_together(served, predict):
    inputs = {"queries": floats(-1, 2), "documents": floats(-1, 2)}
    ask = served(lambda queries, documents: queries @ documents.T, inputs, floats(-1, -1))
    uneven = '{"queries": [[1,0]], "documents": [[1,2],[3,2]]}\n'
    assert "line 1: expected as many rows of each input" in ask(uneven, status=1)
    assert ask(uneven * 2, "--whole") == [[[1, 3]]] * 2
    table = "queries,documents\n1 0,1 2\n0 1,3 4"
    assert ask(table) == [[1], [4]]
    assert ask(table, "--whole") == [[[1, 3], [2, 4]]]

"""Models whose tensors are more than rows of one shape, through every route."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

from broker import TensorSpec
from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.gateway.conftest import Gateway
from tests.gateway.dashboard.test_api_page import samples
from tests.gateway.rpc import clients
from tests.support.processes import Commands
from tests.support.servers import Server
from tests.support.serving import FactorySource, Scale, ThreadWorker, manifest_of
from tests.support.waiting import wait_until
from workers import Model
from workers.models.sources.opening import open_source
from workers.models.sources.specs import parse_specs

GRAPHS = {
    "impute": """(float[N] x) => (float[N] y) {
        absent = IsNaN(x)  zero = Constant<value = float {0}>()  y = Where(absent, zero, x) }""",
    "setting": """(float[N,2] x, float gain) => (float[N,2] y, float total) {
        y = Mul(x, gain)  total = ReduceSum<keepdims = 0>(y) }""",
    "offset": """(float[N,2] x, float[2] by) => (float[N,2] y) <float[2] by = {1, 1}> {
        y = Add(x, by) }""",
    "biased": """(float[N,2] x, optional(float[N,2]) bias) => (float[N,2] y) {
        has = OptionalHasElement(bias)
        y = If(has) <else_branch = no () => (float[N,2] z) { z = Identity(x) },
            then_branch = yes () => (float[N,2] s) { b = OptionalGetElement(bias) s = Add(x, b) }>
        }""",
    "three": "(float[3,2] x) => (float[3,2] y) { y = Neg(x) }",
    "anyrank": "(float[] x) => (float[] y) { y = Neg(x) }",
    "running": """(float[N,2] x) => (float[N,2] y) {
        axis = Constant<value = int64 {0}>()  y = CumSum(x, axis) }""",
    "count": """(int64[1] n) => (int64[1,T] y) {
        start = Constant<value = int64 {0}>()  step = Constant<value = int64 {1}>()
        axes = Constant<value = int64[1] {0}>()
        end = Squeeze(n)  flat = Range(start, end, step)  y = Unsqueeze(flat, axes) }""",
}


class Reverse(Model):
    inputs = outputs = {"data": TensorSpec("str", binary=True)}

    def __init__(self, weights):
        pass

    def predict(self, batch):
        blobs = (item.encode() if isinstance(item, str) else item for item in batch["data"])
        return {"data": np.array([blob[::-1] for blob in blobs], object)}


class Picky(Scale):
    """With any weights but the first, `y` is a running total down the rows."""

    def __init__(self, weights=b"1"):
        self.batched = weights == b"1"

    def predict(self, batch):
        if (batch["x"] < 0).any():
            raise ValueError("a negative number")
        y = batch["x"] if self.batched else batch["x"].cumsum(axis=0)
        return {"y": y, "total": y.sum(axis=1, keepdims=True)}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for name, graph in GRAPHS.items():
        text = f'<ir_version: 8, opset_import: ["": 17]> {name} {graph}'
        onnx.save(onnx.parser.parse_model(text), folder / f"{name}.onnx")
    specs = parse_specs([f"{n}={folder / n}.onnx" for n in GRAPHS], None, None, None, None)
    sources = [*map(open_source, specs), FactorySource("reverse", Reverse)]
    commands = Commands(folder)
    with Server(folder / "redis") as server, Transport(server.url) as transport:
        worker = ThreadWorker(transport, sources)
        try:
            gateway = Gateway(commands, server.url, "--timeout", 60, "--grpc-port", 0)
            yield gateway
            assert "Traceback" not in gateway.process.log
        finally:
            commands.close()
            worker.stop()


def predictions(response):
    [result] = response.json().values()
    return result.get("predictions") or result["error"]


def table(gateway, model, columns, rows, query=""):
    body = {"columns": columns, "data": rows}
    said = predictions(gateway.post(f"/batch_predict?model={model}&{query}", json=body))
    return said if isinstance(said, str) else [row[0] for row in said["data"]]


def infer(gateway, model, inputs, outputs, binary):
    tensors = [
        triton.InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype)).set_data_from_numpy(
            a, binary
        )
        for name, a in inputs.items()
    ]
    wanted = [triton.InferRequestedOutput(name, binary) for name in outputs]
    with triton.InferenceServerClient(gateway.address) as client:
        result = client.infer(model, tensors, outputs=wanted)
    return {name: result.as_numpy(name).tolist() for name in outputs}


@pytest.mark.parametrize(
    ("model", "inputs", "outputs"),
    [
        ("impute", {"x": [np.nan, 2]}, {"y": [0, 2]}),
        ("setting", {"x": [[1, 2], [3, 4]], "gain": 2}, {"y": [[2, 4], [6, 8]], "total": 20}),
        ("offset", {"x": [[1, 2]]}, {"y": [[2, 3]]}),
        ("offset", {"x": [[1, 2]], "by": [10, 20]}, {"y": [[11, 22]]}),
        ("three", {"x": [[1, 2]] * 3}, {"y": [[-1, -2]] * 3}),
        ("anyrank", {"x": 1}, {"y": -1}),
        ("anyrank", {"x": [[[1, 2]]]}, {"y": [[[-1, -2]]]}),
        ("anyrank", {"x": [[], []]}, {"y": [[], []]}),
        ("running", {"x": [[1, 1], [2, 2]]}, {"y": [[1, 1], [3, 3]]}),
        ("count", {"n": [3]}, {"y": [[0, 1, 2]]}),
        ("count", {"n": [0]}, {"y": [[]]}),
    ],
)
def test_a_call_gets_the_runtimes_answer_by_any_route(gateway, model, inputs, outputs):
    arrays = {name: np.array(value, "float32") for name, value in inputs.items()}
    for binary in (True, False):
        assert infer(gateway, model, arrays, outputs, binary) == outputs
    texts = {name: json.dumps(value) for name, value in inputs.items()}
    for body in (json.dumps(inputs), texts):
        assert predictions(gateway.post(f"/predict?model={model}", data=body)) == outputs


def test_each_row_of_a_table_is_a_call_of_its_own(gateway):
    assert table(gateway, "count", ["n"], [[2], [3], [0]]) == [[0, 1], [0, 1, 2], []]
    assert table(gateway, "running", ["x"], [[[1, 1]]] * 600) == [[1, 1]] * 600
    assert table(gateway, "running", ["x"], [[[[1, 1], [1, 1]]]]) == [[[1, 1], [2, 2]]]
    assert table(gateway, "impute", ["x"], [[None], [""], ["nan"], ["-inf"]]) == [
        0,
        0,
        0,
        "-Infinity",
    ]
    assert table(gateway, "setting", ["x", "gain"], [[[1, 2], 2], [[1, 2], 3]]) == [[2, 4], [3, 6]]
    rows = [[[0, 0], by] for by in (None, [5, 6], "", "[7, 8]")]
    assert table(gateway, "offset", ["x", "by"], rows) == [[1, 1], [5, 6], [1, 1], [7, 8]]
    rows = [[[1, 2], [10, 10]], [[1, 2], None]]
    assert table(gateway, "biased", ["x", "bias"], rows) == [[11, 12], [1, 2]]
    assert table(gateway, "anyrank", ["x"], [[1], [[1, 2]]]) == [-1, [-1, -2]]
    assert table(gateway, "three", ["x"], [[[1, 2]]]) == "x[0]: expected shape (3, 2), got (2,)"


def test_a_table_travels_together_unless_its_version_mixes_rows(start_gateway, serve, transport):
    worker = serve("picky", Picky)
    gateway = start_gateway("--timeout", 60)
    rows = [[[number] * 4] for number in range(40)]
    expected = [row[0] for row in rows]
    assert table(gateway, "picky", ["x"], rows) == expected
    assert worker.counters.requests <= 1
    Registry(transport, "picky").publish(manifest_of(Scale), b"2", label="mixing")
    assert table(gateway, "picky", ["x"], rows, "version=mixing") == expected
    rows[27] = [[-1] * 4]
    assert table(gateway, "picky", ["x"], rows).startswith("row 27: ")


def test_one_version_answers_a_table_across_a_swap(start_gateway, serve, transport, fleet):
    class Swapping(Scale):
        batched, armed = False, False

        def predict(self, batch):
            if Swapping.armed:
                Swapping.armed = False
                Registry(transport, "scale").publish(manifest_of(Scale), b"3")
                wait_until(lambda: fleet.info("scale").workers[0].stats["version"] == 1)
            return super().predict(batch)

    serve("scale", Swapping)
    gateway, Swapping.armed = start_gateway("--timeout", 60), True
    assert table(gateway, "scale", ["x"], [[[1] * 4]] * 300) == [[1] * 4] * 300
    assert table(gateway, "scale", ["x"], [[[1] * 4]]) == [[3] * 4]


def test_strings_that_are_bytes(gateway):
    blobs = np.array([b"\xff\x00", b"ab"], object)
    assert infer(gateway, "reverse", {"data": blobs}, ["data"], True) == {
        "data": [b"\0\xff", b"ba"]
    }
    coded = {
        "name": "data",
        "datatype": "BYTES",
        "shape": [1],
        "parameters": {"content_type": "base64"},
    }
    reply = gateway.post("/v2/models/reverse/infer", json={"inputs": [coded | {"data": ["/wA="]}]})
    assert reply.json()["outputs"] == [coded | {"data": ["AP8="]}]
    for request in (
        {"json": {"data": {"b64": "/wA="}}},
        {"data": {"data": blobs[0]}},
        {"files": {"data": blobs[0]}},
    ):
        said = predictions(gateway.post("/predict?model=reverse", **request))
        assert said == {"data": {"b64": "AP8="}}
    assert table(gateway, "reverse", ["data"], [["ab"], [{"b64": "/wA="}]]) == [
        "ba",
        {"b64": "AP8="},
    ]


def test_the_metadata_and_the_api_page_know_these_shapes(gateway):
    def inputs(model):
        described = gateway.get(f"/v2/models/{model}").json()["inputs"]
        return {t.pop("name"): t for t in described if t.pop("datatype") == "FP32"}

    assert inputs("setting") == {"x": {"shape": [-1, 2]}, "gain": {"shape": []}}
    assert inputs("offset")["by"] == {"shape": [2], "optional": True}
    assert inputs("three") == {"x": {"shape": [3, 2]}}
    assert inputs("anyrank") == {"x": {"shape": [-1], "any_rank": True}}
    assert "may take by: float32 (2)" in gateway.get("/openapi.json").text
    shown = samples(gateway)
    assert len(shown) == 3 * (len(GRAPHS) + 1)
    for path, model, body in shown:
        said = gateway.post(path, json=body).json()
        assert "outputs" in said or said[model]["status"] == "success", said


def test_grpc_takes_scalars_settings_and_optional_inputs(gateway):
    x = np.float32([[1, 2], [3, 4]])
    with clients.connect(gateway) as client:
        result = client.infer("setting", clients.tensors(x=x, gain=np.float32(2)))
        assert result.get_output("total").shape == []
        assert result.as_numpy("total") == 20
        for more, y in (({}, x + 1), ({"by": np.float32([0, 10])}, x + np.float32([0, 10]))):
            result = client.infer("offset", clients.tensors(x=x, **more))
            assert result.as_numpy("y").tolist() == y.tolist()
        config = client.get_model_config("offset").config
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
    assert [(i.name, i.dims, i.optional) for i in config.input] == [
        ("x", [-1, 2], False),
        ("by", [2], True),
    ]

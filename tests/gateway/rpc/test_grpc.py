"""The Open Inference Protocol over gRPC, as Triton's client and its own messages speak it."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.http
from google.protobuf.json_format import ParseDict
from grpc import StatusCode
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2 as theirs
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from broker import BadRequest, Client
from broker.wire.errors import TooLarge
from broker.wire.tensors import NUMERIC
from tests.gateway.rpc.clients import INFER, channel, connect, tensors
from workers.gateway import bodies
from workers.gateway.memory import Budget
from workers.gateway.rpc.messages import MESSAGES
from workers.gateway.rpc.parsing import parse

X = np.arange(8, dtype="float32").reshape(2, 4)
CONTENTS = {
    "bool_contents": ["bool"],
    "int_contents": ["int8", "int16", "int32"],
    "int64_contents": ["int64"],
    "uint_contents": ["uint8", "uint16", "uint32"],
    "uint64_contents": ["uint64"],
    "fp32_contents": ["float32"],
    "fp64_contents": ["float64"],
}


@pytest.fixture(scope="module")
def client(gateway):
    with connect(gateway) as client:
        yield client


@pytest.fixture(scope="module")
def send(gateway):
    """Takes bytes, or the fields of a request."""

    def call(data=None, compression=None, **fields):
        data = theirs.ModelInferRequest(**fields).SerializeToString() if data is None else data
        reply = opened.unary_unary(INFER)(data, timeout=60, compression=compression)
        return triton.InferResult(theirs.ModelInferResponse.FromString(reply))

    with channel(gateway) as opened:
        yield call


def extremes():
    limits = {n: np.finfo(n) if "float" in n else np.iinfo(n) for n in NUMERIC if n != "bool"}
    arrays = {name: np.array([[own.min, own.max]], name) for name, own in limits.items()}
    return arrays | {"bool": np.array([[False, True]])}


def typed(name, datatype, shape, **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents}


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert {"model_configuration", "statistics"} < set(client.get_server_metadata().extensions)
    asked = [("scale", ""), ("scale", "triple"), ("scale", "7"), ("nobody", "")]
    assert [client.is_model_ready(*each) for each in asked] == [True, True, False, False]
    metadata = client.get_model_metadata("scale")
    assert (metadata.name, metadata.versions) == ("scale", ["0", "1"])
    assert [(t.name, t.datatype, t.shape) for t in (*metadata.inputs, *metadata.outputs)] == [
        ("x", "FP32", [-1, 4]),
        ("y", "FP32", [-1, 4]),
        ("total", "FP32", [-1, 1]),
    ]


def test_versions_outputs_and_ids(client):
    result = client.infer("scale", tensors(x=X), request_id="mine", priority=2, timeout=30_000_000)
    assert result.as_numpy("total").tolist() == [[6], [22]]
    assert (result.get_response().id, result.get_response().model_version) == ("mine", "0")
    only = [triton.InferRequestedOutput("y")]
    tripled = client.infer("scale", tensors(x=X.astype("int8")), "triple", only)
    assert (tripled.as_numpy("y").tolist(), tripled.as_numpy("total")) == ((3 * X).tolist(), None)
    digests = {r.get_response().parameters["digest"].string_param for r in (result, tripled)}
    assert len(digests - {""}) == 2


def test_every_dtype_comes_back_exactly_from_raw_contents(client):
    result = client.infer("echo", tensors(**extremes()))
    for name, array in extremes().items():
        np.testing.assert_array_equal(result.as_numpy(name), array, strict=True)


def test_every_dtype_comes_back_exactly_from_typed_contents(send):
    arrays = extremes()
    inputs = [
        typed(
            name,
            np_to_triton_dtype(arrays[name].dtype),
            [1, 2],
            **{field: arrays[name][0].tolist()},
        )
        for field, names in CONTENTS.items()
        for name in names
    ]
    inputs.append(typed("float16", "FP32", [1, 2], fp32_contents=arrays["float16"][0].tolist()))
    result = send(model_name="echo", inputs=inputs)
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(name), array, strict=True)


def test_text_and_bytes(client, send):
    for model, name, items, output, expected in [
        ("shout", "text", ["größe".encode(), b""], "loud", ["GRÖSSE".encode(), b""]),
        ("mirror", "image", [b"IMG\xff\x00"], "mirrored", [b"\x00\xffGMI"]),
    ]:
        raw = client.infer(model, tensors(**{name: np.array(items, object)}))
        inputs = [typed(name, "BYTES", [len(items)], bytes_contents=items)]
        for result in (raw, send(model_name=model, inputs=inputs)):
            assert result.as_numpy(output).tolist() == expected


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_a_message_of_many_windows(client, coding):
    rows = np.arange(120_000, dtype="float32").reshape(-1, 4)
    result = client.infer("scale", tensors(x=rows), compression_algorithm=coding)
    np.testing.assert_array_equal(result.as_numpy("y"), rows)


def test_errors_reach_the_client_with_their_cause(client):
    image = tensors(image=np.array([b"no"], object))
    top = [triton.InferRequestedOutput("y", class_count=1)]
    for code, cause, model, inputs, more in [
        (StatusCode.NOT_FOUND, "known: echo, mirror", "nobödy" * 5000, tensors(x=X), {}),
        (StatusCode.NOT_FOUND, "no version 9", "scale", tensors(x=X), {"model_version": "9"}),
        (StatusCode.INVALID_ARGUMENT, r"float32 \(rows, 4\)", "scale", tensors(x=X[0]), {}),
        (StatusCode.INVALID_ARGUMENT, "sequence_id", "scale", tensors(x=X), {"sequence_id": 7}),
        (StatusCode.INVALID_ARGUMENT, "classification", "scale", tensors(x=X), {"outputs": top}),
        (StatusCode.FAILED_PRECONDITION, "not an image", "mirror", image, {}),
    ]:
        with pytest.raises(InferenceServerException, match=cause) as caught:
            client.infer(model, inputs, **more)
        assert caught.value.status() == str(code)
    with pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*has ServerLive"):
        client.unload_model("scale")


@pytest.mark.parametrize(
    ("tensor", "raw", "cause"),
    [
        (typed("x", "FP32", [1, 4], fp32_contents=[1]), [], "does not match its 1 values"),
        (typed("x", "FP32", [1, 4], int_contents=[1] * 4), [], "expected fp32_contents"),
        (typed("x", "FP16", [1, 4], fp32_contents=[1] * 4), [], "expected raw_input_contents"),
        (typed("x", "INT8", [1, 4], int_contents=[300] * 4), [], "300"),
        (typed("x", "BYTES", [1, 4], bytes_contents=[b""] * 4), [], "expected FP32"),
        (typed("x", "FP32", [1, 4], fp32_contents=[1] * 4), [bytes(16)], "no typed contents"),
        (typed("x", "FP32", [1, 4]), [bytes(16)] * 2, "one for each"),
        (typed("x", "FP32", [1, 4]), [bytes(15)], "no whole number"),
        (typed("x", "FP32", [-1, 4]), [bytes(16)], "sizes of a tensor"),
        (typed("z", "FP32", [1, 4]), [bytes(16)], "expected 'x'"),
    ],
)
def test_contents_must_match_their_tensor(send, tensor, raw, cause):
    with pytest.raises(grpc.RpcError) as caught:
        send(model_name="scale", inputs=[tensor], raw_input_contents=raw)
    assert caught.value.code() == StatusCode.INVALID_ARGUMENT
    assert cause in caught.value.details()
    assert dict(caught.value.trailing_metadata())["plyfleet-code"] == "bad_request"


def test_messages_that_cannot_be_taken(send):
    for data, compression, code in [
        (b"\xff", None, StatusCode.INVALID_ARGUMENT),
        (b"\x0a\x01\xff", None, StatusCode.INVALID_ARGUMENT),
        (b"\x2a\x00" * 140_000, None, StatusCode.RESOURCE_EXHAUSTED),  # so many empty inputs
        (bytes(8 << 20), None, StatusCode.RESOURCE_EXHAUSTED),
        (bytes(8 << 20), grpc.Compression.Gzip, StatusCode.RESOURCE_EXHAUSTED),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            send(data, compression)
        assert caught.value.code() == code


def parsed(data):
    def in_a_request():
        Budget(1 << 20).open_share()
        return parse(MESSAGES["InferRequest"], data)

    return contextvars.copy_context().run(in_a_request)


@pytest.mark.parametrize(
    "make",
    [
        lambda values: {"inputs": [{}] * (values // 8)},
        lambda values: {"inputs": [{"shape": [300] * values}]},
        lambda values: {"inputs": [{"contents": {"fp64_contents": [0] * values}}]},
        lambda values: {"inputs": [{"contents": {"bytes_contents": [b""] * (values // 8)}}]},
    ],
)
def test_values_are_counted_before_they_are_parsed(make, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_VALUES", 20_000)
    assert parsed(theirs.ModelInferRequest(**make(19_900)).SerializeToString()).inputs
    with pytest.raises(TooLarge, match="over 20,000 values"):
        parsed(theirs.ModelInferRequest(**make(20_100)).SerializeToString())


@settings(max_examples=150)
@given(st.integers(0, 40), st.binary(max_size=12))
def test_a_damaged_message_is_read_or_refused(at, damage):
    tensor = typed("x", "INT32", [1, 2000], int_contents=[1] * 2000)
    whole = theirs.ModelInferRequest(model_name="scale", inputs=[tensor]).SerializeToString()
    try:
        request = parsed(whole[:at] + damage + whole[at + len(damage) :])
    except BadRequest:
        assert damage
    else:
        assert damage or request.inputs[0].shape == [1, 2000]


def test_every_field_has_the_name_number_and_type_that_triton_gives_it():
    def check(ours, other):
        for field in ours.fields:
            twin = other.fields_by_name[field.name]
            for fact in ("number", "type", "is_repeated"):
                assert getattr(field, fact) == getattr(twin, fact), field.full_name
            for value in field.enum_type.values if field.enum_type else ():
                assert twin.enum_type.values_by_name[value.name].number == value.number
            if field.message_type and twin.message_type.name != "TensorMetadata":
                check(field.message_type, twin.message_type)
        checked.add(ours.name)

    checked = set()
    for ours, other in {
        "Live": theirs.ServerLiveResponse,
        "Ready": theirs.ModelReadyResponse,
        "ServerMetadata": theirs.ServerMetadataResponse,
        "ModelQuestion": theirs.ModelStatisticsRequest,
        "ModelMetadata": theirs.ModelMetadataResponse,
        "InferRequest": theirs.ModelInferRequest,
        "InferResponse": theirs.ModelInferResponse,
        "ConfigResponse": theirs.ModelConfigResponse,
        "StatisticsResponse": theirs.ModelStatisticsResponse,
    }.items():
        check(MESSAGES[ours].DESCRIPTOR, other.DESCRIPTOR)
    assert checked == MESSAGES.keys()


def test_concurrent_callers_get_their_own_rows(client):
    def ask(number):
        return client.infer("scale", tensors(x=np.full((1, 4), number))).as_numpy("total").item()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(100))) == [4 * number for number in range(100)]


def test_the_configuration_is_the_same_over_both_protocols(gateway, client):
    with tritonclient.http.InferenceServerClient(gateway.address) as http:
        for model in ("scale", "echo", "shout", "running"):
            config = client.get_model_config(model).config
            assert ParseDict(http.get_model_config(model, "0"), type(config)()) == config
        scale, shout = http.get_model_config("scale"), http.get_model_config("shout")
    assert scale["input"] == [
        {"name": "x", "data_type": "TYPE_FP32", "dims": [4], "optional": False}
    ]
    assert shout["output"][0] == {"name": "loud", "data_type": "TYPE_STRING", "dims": [-1]}
    assert shout["max_batch_size"] == 0
    assert scale["dynamic_batching"]["preferred_batch_size"] < [scale["max_batch_size"]]
    most = np.ones((scale["max_batch_size"], 4), "float32")
    assert len(client.infer("scale", tensors(x=most)).as_numpy("y")) == len(most)
    assert gateway.get("/v2/models/scale/versions/9/config").status_code == 404


def test_statistics_count_every_caller_s_requests_by_version(gateway, client):
    def figures(version):
        [entry] = client.get_inference_statistics("scale", version).model_stats
        stages = entry.inference_stats
        counts = (entry.inference_count, entry.execution_count, stages.success.count)
        return np.array([*counts, stages.queue.count, stages.fail.count])

    before = figures("current~0"), figures("triple")
    client.infer("scale", tensors(x=X), "1")
    assert gateway.infer().ok
    with Client(gateway.redis_url) as fleet:
        fleet.predict("scale", np.ones((5, 4), "float32"), version=1)
    assert (figures("0") - before[0]).tolist() == [1, 1, 1, 1, 0]
    assert (figures("1") - before[1]).tolist() == [7, 2, 2, 2, 0]

    both = client.get_inference_statistics("scale")
    assert ParseDict(gateway.get("/v2/models/scale/stats").json(), type(both)()) == both
    stages = both.model_stats[1].inference_stats
    assert min(stages.compute_infer.ns, both.model_stats[1].last_inference) > 0
    assert stages.success.ns > max(stages.queue.ns, stages.compute_infer.ns)

    def mirror():
        entries = gateway.get("/v2/models/stats").json()["model_stats"]
        [entry] = [entry for entry in entries if entry["name"] == "mirror"]
        return entry["inference_stats"]["fail"]["count"]

    failures = mirror()
    with pytest.raises(InferenceServerException, match="not an image"):
        client.infer("mirror", tensors(image=np.array([b"no"], object)))
    assert mirror() == failures + 1
    assert len(client.get_inference_statistics().model_stats) == 8

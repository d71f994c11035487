import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from broker.wire.tensors import NUMERIC

X = np.arange(8, dtype="float32").reshape(2, 4)
INFER = "/v2/models/scale/infer"
both_modes = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])


@pytest.fixture
def client(gateway):
    with triton.InferenceServerClient(gateway.address) as client:
        yield client


def tensor(name, array, binary=True):
    made = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    made.set_data_from_numpy(array, binary_data=binary)
    return made


def wanted(*names, binary):
    return [triton.InferRequestedOutput(name, binary_data=binary) for name in names]


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.is_model_ready("scale")
    assert client.is_model_ready("scale", "1")
    assert not client.is_model_ready("scale", "7")
    assert not client.is_model_ready("nobody")
    metadata = client.get_model_metadata("scale", "triple")
    assert metadata["versions"] == ["0", "1"]
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    assert client.get_model_metadata("shout")["inputs"][0]["datatype"] == "BYTES"


def test_the_default_mode_is_binary_with_every_output(client):
    result = client.infer("scale", [tensor("x", X)], request_id="mine", priority=2)
    assert result.as_numpy("y").tolist() == X.tolist()
    assert result.as_numpy("total").tolist() == [[6], [22]]
    assert result.get_output("y")["parameters"] == {"binary_data_size": 32}
    assert result.get_response()["id"] == "mine"


@both_modes
def test_every_dtype_comes_back_exactly(client, binary):
    arrays = {}
    for name in NUMERIC.keys() - (set() if binary else {"float16"}):
        limits = None if name == "bool" else np.finfo(name) if "float" in name else np.iinfo(name)
        arrays[name] = np.array([[limits.min, limits.max] if limits else [0, 1]], name)
    inputs = [tensor(name, array, binary) for name, array in arrays.items()]
    inputs += [] if binary else [tensor("float16", np.ones((1, 2), "float16"))]
    result = client.infer("echo", inputs, outputs=wanted(*arrays, binary=binary))
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(name), array, strict=True)


@both_modes
def test_text_and_bytes(client, binary):
    text = tensor("text", np.array(["größe", "", "a b"], object), binary)
    loud = client.infer("shout", [text], outputs=wanted("loud", binary=binary)).as_numpy("loud")
    assert [item.decode() if binary else item for item in loud] == ["GRÖSSE", "", "A B"]
    image = b"IMG\xff\x00" if binary else b"IMG12"
    result = client.infer("mirror", [tensor("image", np.array([image], object), binary)])
    assert result.as_numpy("mirrored").tolist() == [image[::-1]]


@pytest.mark.parametrize(
    ("version", "number", "factor"), [("", 0, 1), ("1", 1, 3), ("triple", 1, 3)]
)
def test_versions_and_labels(client, version, number, factor):
    result = client.infer("scale", [tensor("x", X)], model_version=version)
    assert result.get_response()["model_version"] == str(number)
    assert result.as_numpy("y").tolist() == (X * factor).tolist()


def test_only_the_requested_outputs_come_each_in_its_mode(client):
    outputs = wanted("total", binary=False)
    assert client.infer("scale", [tensor("x", X)], outputs=outputs).as_numpy("y") is None
    result = client.infer("scale", [tensor("x", X)], outputs=outputs + wanted("y", binary=True))
    assert result.get_output("total")["data"] == [6, 22]
    assert result.as_numpy("y").tolist() == X.tolist()


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_compressed_bodies(gateway, client, coding):
    rows = np.ones((5000, 4), "float32")
    codings = {"request_compression_algorithm": coding, "response_compression_algorithm": coding}
    assert client.infer("scale", [tensor("x", rows)], **codings).as_numpy("y").sum() == 20000
    body, length = client.generate_request_body([tensor("x", rows)])
    headers = {"Inference-Header-Content-Length": str(length), "Accept-Encoding": coding}
    assert gateway.post(INFER, data=body, headers=headers).headers["Content-Encoding"] == coding


def test_errors_reach_the_client_with_their_cause(client):
    for status, cause, model, given, version in [
        ("404", "known: echo, mirror", "nobody", tensor("x", X), ""),
        ("404", "no version 9", "scale", tensor("x", X), "9"),
        ("400", r"expected float32 \(rows, 4\)", "scale", tensor("x", X[0]), ""),
        ("400", "UTF-8", "shout", tensor("text", np.array([b"\xff"], object)), ""),
        ("424", "not an image", "mirror", tensor("image", np.array([b"no"], object)), ""),
    ]:
        with pytest.raises(InferenceServerException, match=cause) as caught:
            client.infer(model, [given], model_version=version)
        assert caught.value.status() == status


def test_nan_and_infinity_come_back_in_strict_json_and_in_binary(gateway, client):
    spelt = [None, "Infinity", "-Infinity", 1]

    def strictly(response):
        assert response.status_code == 200
        return json.loads(response.text, parse_constant=pytest.fail)

    assert strictly(gateway.infer("wild"))["outputs"][0]["data"] == spelt
    one = strictly(gateway.post("/predict", json={"model": "wild", "x": [0] * 4}))
    assert one["wild"]["predictions"] == {"<b>odd</b>": spelt, "one": "Infinity"}
    table = {"model": "wild", "columns": ["x"], "data": [[[0] * 4]]}
    many = strictly(gateway.post("/batch_predict", json=table))
    assert many["wild"]["predictions"]["data"] == [[spelt, "Infinity"]]
    odd = client.infer("wild", [tensor("x", X[:1])]).as_numpy("<b>odd</b>")
    np.testing.assert_array_equal(odd, [[np.nan, np.inf, -np.inf, 1]])


@both_modes
def test_nan_and_infinity_go_in_and_out_through_tritons_client(client, binary):
    x = np.float32([[np.nan, np.inf, -np.inf, 1]])
    result = client.infer("scale", [tensor("x", x, binary)], outputs=wanted("y", binary=binary))
    np.testing.assert_array_equal(result.as_numpy("y"), x, strict=True)


@both_modes
@pytest.mark.parametrize("sequence", [7, "game-7"])
def test_a_sequence_is_refused(client, binary, sequence):
    with pytest.raises(InferenceServerException, match="sequence_id is not supported") as caught:
        client.infer("scale", [tensor("x", X, binary)], sequence_id=sequence, sequence_start=True)
    assert caught.value.status() == "400"


@pytest.mark.parametrize(
    ("size", "tail", "cause"),
    [(32, 16, "16 bytes are left"), (16, 20, "last 4 bytes"), (15, 15, "whole"), (8, 8, "match")],
)
def test_binary_data_must_match_its_declaration(gateway, size, tail, cause):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 4], "parameters": {"binary_data_size": size}}
    head = json.dumps({"inputs": [x]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    response = gateway.post(INFER, data=head + bytes(tail), headers=headers)
    assert response.status_code == 400
    assert cause in response.json()["error"]


@pytest.mark.parametrize("framing", ["Content-Length: 99999999999", "Transfer-Encoding: chunked"])
def test_a_huge_body_is_refused_before_it_has_all_come(gateway, framing):
    chunks = (b"10000\r\n" + bytes(0x10000) + b"\r\n") * 17 if "chunked" in framing else b""
    with socket.create_connection(("127.0.0.1", gateway.port), 30) as connection:
        connection.sendall(
            f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n".encode() + chunks
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("body", "coding", "status"),
    [
        (bytes(8 << 20), "identity", 413),
        (gzip.compress(bytes(20 << 20)), "gzip", 413),
        (gzip.compress(b"{}")[:-4], "gzip", 400),
        (b"{}", "deflate", 400),
        (b"{}", "br", 415),
    ],
    ids=["large", "inflating", "cut", "plain", "unknown"],
)
def test_bodies_that_cannot_be_taken(gateway, body, coding, status):
    response = gateway.post(INFER, data=body, headers={"Content-Encoding": coding})
    assert response.status_code == status
    assert response.json()["code"] == "bad_request"


def test_concurrent_callers_get_their_own_rows(gateway):
    def ask(number):
        x = {"name": "x", "datatype": "INT64", "shape": [1, 4], "data": [[number] * 4]}
        return gateway.post(INFER, json={"inputs": [x]}).json()["outputs"][1]["data"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(100))) == [[4 * number] for number in range(100)]

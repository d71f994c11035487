"""Model subclasses, ONNX files and the Hub."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from broker.wire.errors import BadRequest, ModelError
from tests.models.builders import load_current, scaling_class, scaling_onnx
from workers import Model, TensorSpec
from workers.models.formats.files import read_model_file
from workers.models.runtimes.checked import CheckedModel, declared_signature
from workers.models.runtimes.onnx import OnnxModel
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.hub import parse_address

ONES = {"x": np.ones((2, 3), np.float32)}


def model_with(**members):
    usual = {
        "inputs": {"x": TensorSpec("float32", (3,))},
        "outputs": {"y": TensorSpec("int32", (-1,))},
        "predict": lambda self, batch: {"y": batch["x"]},
    }
    return type("Mine", (Model,), usual | members)()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"inputs": None}, "Mine.inputs: expected a dict such as"),
        ({"outputs": {}}, "Mine.outputs: .* got an empty one"),
        ({"inputs": {"x": ("float32", 3)}}, r"Mine.inputs\['x'\]: expected a TensorSpec"),
        ({"outputs": {0: TensorSpec("str")}}, "expected text for each name, got 0"),
        ({"predict": Model.predict}, "Mine must define predict"),
        ({"max_batch": 0}, "Mine.max_batch: expected 1 or more"),
        ({"sample": {"z": 1}}, "Mine.sample: expected 'x'; got 'z'"),
        ({"sample": {"x": [1, 2]}}, r"Mine.sample.x: expected float32 \(rows, 3\)"),
    ],
)
def test_a_wrong_declaration_is_explained(members, message):
    with pytest.raises(BadRequest, match=message):
        declared_signature(model_with(**members))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, r"must return a dict with \['y'\]; got None"),
        ({"z": 1}, r"got \['z'\]"),
        ({"y": [[1]]}, r"with 2 rows, got shape \(1, 1\)"),
        ({"y": [1, 2]}, r"expected int32 \(rows, -1\)"),
        ({"y": 1}, r"got shape \(\)"),
        ({"y": [[0.5], [1]]}, "0.5, which does not fit"),
        ({"y": [["a"], ["b"]]}, "expected int32, got text"),
        ({"y": [[1], [1, 2]]}, "unequal length"),
    ],
)
def test_a_result_that_breaks_the_declaration_is_explained(result, message):
    with pytest.raises(ModelError, match=message):
        CheckedModel(model_with(predict=lambda self, batch: result)).predict(ONES)


def test_a_model_may_reuse_its_arrays():
    buffer = np.zeros((2, 1), np.int32)
    result = CheckedModel(model_with(predict=lambda self, batch: {"y": buffer})).predict(ONES)
    buffer += 1
    assert result["y"].tolist() == [[0], [0]]


def test_a_model_that_raises_on_its_sample_does_not_load():
    model = model_with(sample={"x": [1, 2, 3]}, predict=lambda self, batch: 1 / 0)
    with pytest.raises(ModelError, match="on its sample: predict raised ZeroDivisionError"):
        CheckedModel(model).setup()


def test_a_sample_too_long_to_register_draws_a_warning(source, tmp_path, caplog):
    reference = scaling_class(path := tmp_path / "long.py", 2)
    path.write_text(
        path.read_text().replace("(3,)", "(4000,)") + "    sample = {'x': [1] * 4000}\n"
    )
    source("net", reference)
    assert "Scale.sample has 20007 characters as JSON, and the limit is 16000" in caplog.text


def test_each_worker_serves_the_class_that_it_was_started_with(source, registry, tmp_path):
    old, new = (source("net", scaling_class(tmp_path / f"v{n}.py", n)) for n in (2, 3))
    assert load_current(old, registry()).predict(ONES)["y"][0, 0] == 2
    assert load_current(new, registry()).predict(ONES)["y"][0, 0] == 3
    catalog = source("net", scaling_class(tmp_path / "copy.py", 2)).register(registry())
    assert [s.default_version(catalog).number for s in (old, new)] == [0, 1]
    assert list(catalog.versions) == [0, 1]
    assert not old.can_load(catalog.latest)


def test_code_that_was_pruned_can_be_started_again(source, registry, tmp_path):
    sources = [source("net", scaling_class(tmp_path / f"v{n}.py", n)) for n in range(14)]
    catalog = [each.register(registry()) for each in sources][-1]
    assert 1 not in catalog.versions
    assert sources[1].default_version(catalog).number == 1
    assert sources[1].default_version(sources[1].register(registry())).number == 14


def test_onnx_versions_load_with_no_source(source, registry, tmp_path):
    source("net", scaling_onnx(tmp_path / "a.onnx", 2), outputs=["twice"]).register(registry())
    newer = read_model_file(scaling_onnx(tmp_path / "b.onnx", 3), registry().catalog())
    registry().publish(*newer)
    assert load_current(source("net"), registry()).predict(ONES)["twice"][0, 0] == 3


@pytest.mark.parametrize(
    ("shape", "rows"), [((1, 3), (5, 3)), (("rows", "steps", 3), (2, 7, 3)), ((None, 3), (4, 3))]
)
def test_onnx_axes(source, registry, tmp_path, shape, rows):
    model = load_current(source("net", scaling_onnx(tmp_path / "a.onnx", 2, shape)), registry())
    x = np.random.default_rng(0).random(rows, np.float32)
    assert model.inputs["x"].describes(x)
    np.testing.assert_array_equal(model.predict({"x": x})["y"], 2 * x)


def test_onnx_with_outside_weights_travels_only_as_one_file(
    source, registry, tmp_path, monkeypatch
):
    path = tmp_path / "a.onnx"
    scaling_onnx(path, 2, save_as_external_data=True, location="a.data", size_threshold=0)
    assert load_current(source("net", str(path)), registry()).predict(ONES)["y"][0, 0] == 2
    assert registry().catalog().latest.size == 0
    published = OnnxModel(read_model_file(path)[1], None, RuntimeOptions())
    assert published.predict(ONES)["y"][0, 0] == 2
    monkeypatch.chdir(tmp_path)
    content = path.read_bytes()
    with pytest.raises(ModelError, match="cannot travel through Redis"):
        OnnxModel(content, None, RuntimeOptions())


@pytest.mark.parametrize(
    ("rest", "revision", "file"),
    [
        ("", None, ""),
        ("@v1/a/b.onnx", "v1", "a/b.onnx"),
        ("@refs/pr/3/b.onnx", "refs/pr/3", "b.onnx"),
    ],
)
def test_hub_addresses(rest, revision, file):
    address = parse_address(f"hf://owner/repo{rest}")
    assert (address.id, address.revision, address.path_in_repo) == ("owner/repo", revision, file)


@pytest.mark.parametrize("address", ["hf://repo", "hf://datasets/owner/repo"])
def test_an_address_that_names_no_model_is_refused(address):
    with pytest.raises(BadRequest, match=r"expected hf://owner/repo|is a dataset"):
        parse_address(address)


class PrivateHub(BaseHTTPRequestHandler):
    """It has one file, for those with the token."""

    def do_HEAD(self):
        found = self.path == "/owner/private/resolve/main/model.keras"
        allowed = self.headers["Authorization"] == "Bearer made-up"
        self.send_response(404 if not found else 200 if allowed else 401)
        for header in {"X-Repo-Commit": "0" * 40, "ETag": '"1"', "Content-Length": "7"}.items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"weights")


def test_the_hub_is_sent_the_token(tmp_path):
    program = (
        "from workers.models.sources.hub import parse_address, download;"
        "print(download(parse_address('hf://owner/private/model.keras')).read_text())"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), PrivateHub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.05], daemon=True).start()
        environment = {name: text for name, text in os.environ.items() if name[:3] != "HF_"} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_TOKEN": "made-up",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        try:
            printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
        finally:
            hub.shutdown()
    assert printed == b"weights\n"


def test_a_model_from_the_hub(source, registry):
    model = load_current(source("net", "hf://Xenova/all-MiniLM-L6-v2"), registry())
    ids = np.array([[101, 7592, 102]])
    batch = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    assert model.predict(batch)["last_hidden_state"].shape == (1, 3, 384)
    assert model.why_alone is None

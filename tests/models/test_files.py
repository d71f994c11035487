"""Exporting versions, and reading the files back."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from ai_edge_litert.interpreter import Interpreter

from broker.wire.errors import BadRequest
from tests.models.builders import (
    assert_like_keras,
    saved,
    scaling_class,
    scaling_onnx,
    trained,
    unnamed_network,
    version_of,
)
from workers.games import load_game
from workers.models.formats.exported import load_exported
from workers.models.formats.files import export, read_model_file
from workers.models.formats.weights import unpack
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_numpy import forward
from workers.models.runtimes.backend import load_keras
from workers.models.samples import sample_batch


@pytest.fixture(scope="module")
def tablut():
    network = replace(Residual.for_game(load_game("tablut")), blocks=1, filters=8)
    weights = trained(network.seed(0), 1)
    return version_of(network.manifest("tablut"), weights), weights


@pytest.mark.parametrize("suffix", [".keras", ".safetensors"])
def test_an_exported_network_is_the_same_version_again(tablut, tmp_path, suffix):
    path = tmp_path / f"best{suffix}"
    export(*tablut, path)
    assert read_model_file(path) == (tablut[0].manifest, tablut[1])
    assert load_exported(path).manifest.game == "tablut"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_a_file_is_stored_with_whether_it_ends_in_a_softmax(
    source, registry, fleet, tmp_path, activation
):
    keras = load_keras()
    board = keras.Input((18,))
    heads = [keras.layers.Dense(9, activation)(board), keras.layers.Dense(1)(board)]
    opened = source("net", saved(keras.Model(board, heads), tmp_path / "net.keras"))
    opened.register(registry())
    version = registry().catalog().latest
    weights = registry().weights(version)
    export(version, weights, tmp_path / "out.safetensors")
    assert version.manifest.softmax is bool(activation)
    assert read_model_file(tmp_path / "out.safetensors")[0].softmax is bool(activation)
    assert fleet.info("net").softmax == {0: bool(activation)}
    assert replace(version.manifest, softmax=None).digest(weights) == version.digest


@pytest.mark.parametrize("last", ["Identity", "Softmax"])
def test_so_is_an_onnx_file(tmp_path, last):
    text = f"""<ir_version: 9, opset_import: ["" : 17]>
    net (float[N, 9] x) => (float[N, 9] policy, float[N, 1] value) {{
        policy = {last}(x)
        value = ReduceMean<axes = [1]>(x)
    }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    assert read_model_file(tmp_path / "net.onnx")[0].softmax is (last == "Softmax")


def test_a_network_saved_again_by_keras_is_still_built_in(tablut, tmp_path):
    export(*tablut, tmp_path / "best.keras")
    again = saved(load_keras().saving.load_model(tmp_path / "best.keras"), tmp_path / "again.keras")
    assert tablut[0].digest == version_of(*read_model_file(again)).digest


def test_a_tflite_file_runs_with_only_litert(source, tablut, tmp_path):
    path = tmp_path / "best.tflite"
    export(*tablut, path)
    assert_like_keras(load_exported(path).model, source("tablut").keras_model(*tablut))
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "safetensors"]))
from workers.models.formats.exported import load_exported
model, manifest = load_exported({str(path)!r})
print(manifest.game, model.inputs["board"].shape)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("tablut (4, 9, 9)\n", "")


def test_a_tflite_file_has_a_signature(tablut, tmp_path):
    export(*tablut, tmp_path / "best.tflite")
    run = Interpreter(str(tmp_path / "best.tflite")).get_signature_runner()
    assert_like_reference(lambda batch: run(**batch), *tablut)


def assert_like_reference(predict, version, weights):
    network = Residual.from_json(version.manifest.architecture)
    for rows in (1, 5):
        batch = sample_batch(network.signature.inputs, rows)
        outputs, wanted = predict(batch), forward(network, unpack(weights), batch["board"])
        assert outputs.keys() == wanted.keys()
        for name, output in outputs.items():
            np.testing.assert_allclose(output, wanted[name], atol=1e-4)


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"spatial": False, "slides": False, "policy": (2, 5), "dtype": "float32", "others": 2},
        {"spatial": False, "slides": False, "flat": True, "terrain": (), "board": (1, 1, 7)},
    ],
)
def test_a_built_in_network_exports_as_onnx_that_plays_and_is_batched(tmp_path, shape):
    network = replace(Residual.for_game(load_game("tablut")), blocks=1, filters=8, **shape)
    weights = trained(network.seed(0), 1)
    version = version_of(network.manifest("tablut"), weights)
    export(version, weights, tmp_path / "best.onnx")
    onnx.checker.check_model(tmp_path / "best.onnx", full_check=True)
    model, manifest = load_exported(tmp_path / "best.onnx")
    assert (manifest.signature, manifest.game, manifest.planes) == (
        network.signature,
        "tablut",
        None,
    )
    assert model.why_alone is None
    assert_like_reference(model.predict, version, weights)


def test_a_users_graph_is_exported_through_its_source(source, registry, tmp_path):
    network = unnamed_network(activation="gelu")  # which tf2onnx cannot convert unaided
    opened = source("net", saved(network, tmp_path / "net.keras"), outputs=["value", "policy"])
    version = opened.register(registry()).latest
    weights = registry().weights(version)
    for name in ("out.keras", "out.safetensors"):
        export(version, weights, tmp_path / name, opened)
        assert read_model_file(tmp_path / name) == (version.manifest, weights)
    version = replace(version, manifest=replace(version.manifest, planes="last"))
    for name in ("out.tflite", "out.onnx"):
        export(version, weights, tmp_path / name, opened)
        model, manifest = load_exported(tmp_path / name)
        assert (manifest.signature, manifest.planes) == (version.manifest.signature, "last")
        assert_like_keras(model, network)
    with pytest.raises(BadRequest, match=r"--model NAME=FILE\.keras"):
        export(version, weights, tmp_path / "other.keras")


def test_an_onnx_file_goes_in_and_out_unchanged(tmp_path):
    manifest, weights = read_model_file(scaling_onnx(tmp_path / "in.onnx", 2))
    export(version_of(manifest, weights), weights, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "in.onnx").read_bytes()
    model = load_exported(tmp_path / "out.onnx").model
    assert model.predict({"x": np.ones((1, 3), "f4")})["y"].tolist() == [[2, 2, 2]]


def test_bare_weights_take_the_graph_of_the_newest_version(source, registry, tablut, tmp_path):
    path = tmp_path / "bare.safetensors"
    path.write_bytes(tablut[1])
    with pytest.raises(BadRequest, match="only weights"):
        read_model_file(path)
    with pytest.raises(BadRequest, match="do not fit"):
        read_model_file(path, source("tablut").register(registry()))
    catalog = source("tablut", blocks=1, filters=8).register(registry())
    assert read_model_file(path, catalog) == (tablut[0].manifest, tablut[1])


@pytest.mark.parametrize("name", ["a.keras", "a.safetensors", "a.onnx", "a.tflite", "a.h5"])
@pytest.mark.parametrize("content", [None, b"", b"junk" * 20])
def test_a_missing_or_broken_file_is_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    for read in (read_model_file, load_exported):
        with pytest.raises(BadRequest, match=name):
            read(tmp_path / name)


def test_what_cannot_be_exported_leaves_nothing(source, registry, tablut, tmp_path):
    code = source("net", scaling_class(tmp_path / "scale.py", 2)).register(registry()).latest
    out = tmp_path / "out"
    (out / "taken.safetensors").mkdir(parents=True)
    for arguments, message in [
        ((*tablut, out / "a.pt"), "exports as .keras, .safetensors, .tflite, .onnx"),
        ((*tablut, out / "no" / "a.keras"), "no folder"),
        ((*tablut, out / "taken.safetensors"), "cannot export"),
        ((code, b"", out / "a.keras"), "comes with its worker"),
    ]:
        with pytest.raises(BadRequest, match=message):
            export(*arguments)
    assert [path.name for path in out.iterdir()] == ["taken.safetensors"]

"""Keras models that a user's function builds."""

from pathlib import Path

import numpy as np
import pytest

from broker.wire.errors import BadRequest, FleetError
from tests.models.builders import assert_like_keras, saved, trained, unnamed_network
from workers import Trainer
from workers.models.formats.files import read_model_file
from workers.models.publishing import read_published
from workers.models.runtimes.backend import load_keras
from workers.runs.folder import ModelFolder
from workers.runs.recalling import load_saved

CODE = """
import keras

class Gain(keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape[-1:], "random_normal")

    def call(self, x):
        return x * self.gain

def build():
    x = keras.Input((3,), name="x")
    y = keras.layers.Lambda(lambda x: x + %d, name="y")(Gain()(keras.layers.Dense(2)(x)))
    return keras.Model(x, y)

def nothing():
    pass

def sized(width):
    pass

def unbuilt():
    return keras.Sequential([Gain()])
"""


@pytest.fixture
def write(tmp_path):
    load_keras()

    def write(edit=0):
        (path := tmp_path / f"edit{edit}.py").write_text(CODE % edit)
        return path

    return write


def test_a_functions_model_is_served_and_its_weights_outlive_an_edit(
    source, registry, write, tmp_path
):
    folder, first = ModelFolder(tmp_path, "net"), source("net", f"{write()}:build")
    seed = first.register(registry()).latest
    assert list(source("net", f"{write()}:build").register(registry()).versions) == [0]
    weights = trained(registry().weights(seed), 1)
    version = registry().publish(seed.manifest, weights, notes={"steps": 1}).latest
    model, keras_model = first.load(version, weights), first.keras_model(version, weights)
    assert model.runtime == "litert"
    assert read_published({w.path: w for w in keras_model.weights}, registry())[1] == weights
    assert_like_keras(model, keras_model)

    edited, x = source("net", f"{write(5)}:build"), {"x": np.ones((1, 3), "f4")}
    edited.graphs = folder.graphs
    assert edited.default_version(edited.register(registry())) == version
    folder.mirror(registry())
    kept = load_saved(folder, version, weights, threads=1)
    np.testing.assert_allclose(kept.predict(x)["y"], model.predict(x)["y"] + 5, atol=1e-5)

    keras_model.save(tmp_path / "net.keras")
    with pytest.raises(BadRequest, match=r"--model NAME=file\.py:function"):
        read_model_file(tmp_path / "net.keras")


def test_a_loop_that_publishes_a_keras_file_leaves_its_graph_in_the_folder(server, tmp_path):
    file = saved(unnamed_network(), tmp_path / "net.keras")
    with Trainer("net", url=server.url, data_dir=tmp_path) as trainer:
        trainer.publish(file)
    folder = ModelFolder(tmp_path, "net")
    assert folder.graphs.find(folder.catalog().latest.manifest) == Path(file).read_bytes()


def test_an_edit_under_a_running_worker_changes_no_answer(source, registry, write, caplog):
    opened = source("net", f"{(path := write())}:build")
    version = opened.register(registry()).latest
    path.write_text(CODE % 5)
    weights = registry().weights(version)
    assert_like_keras(opened.load(version, weights), opened.keras_model(version, weights))
    assert "has been edited since this worker started" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nothing", "must return a keras.Model, and it returns None"),
        ("sized", "must be a function of no arguments"),
        ("unbuilt", "declares no inputs"),
        ("Gain", "name a function that returns the model"),
        ("biuld", "no class or function biuld; it has Gain, build"),
    ],
)
def test_what_builds_no_model_is_explained(source, registry, write, name, message):
    with pytest.raises(FleetError, match=message):
        source("net", f"{write()}:{name}").register(registry())

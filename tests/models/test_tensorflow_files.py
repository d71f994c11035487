"""SavedModels and Keras files as people make them, through a worker."""

import numpy as np
import pytest
import safetensors.numpy

from broker import BadRequest, ModelError
from tests.models.builders import load_current, saved
from workers.models.formats.files import read_model_file
from workers.models.formats.weights import unpack
from workers.models.runtimes.backend import load_keras, load_tensorflow


@pytest.fixture(scope="module")
def tf():
    return load_tensorflow()


@pytest.fixture(scope="module")
def keras():
    return load_keras()


@pytest.fixture
def export(tf, tmp_path):
    def save(shape, dtype="float32", folder="saved", module=None, **functions):
        spec = tf.TensorSpec(shape, dtype, "x")
        traced = {
            name: tf.function(lambda x, f=f: {"y": f(x)}, autograph=False).get_concrete_function(
                spec
            )
            for name, f in functions.items()
        }
        tf.saved_model.save(module or tf.Module(), str(tmp_path / folder), signatures=traced)
        return str(tmp_path / folder)

    return save


def together(fleet, *calls):
    futures = [fleet.submit("net", inputs) for inputs in calls]
    return [np.asarray(future.result()["y"]).tolist() for future in futures]


def test_strings_hold_any_bytes(tf, export, serve, source, fleet):
    serve([source("net", export([None], "string", twice=lambda x: tf.strings.join([x, x])))])
    assert together(fleet, [b"\x89\xff"], ["é"], b"a") == [[b"\x89\xff" * 2], ["éé"], "aa"]
    assert fleet.info("net").batched


@pytest.mark.parametrize(
    ("shape", "x", "batched"),
    [
        ([1, 2], [[1, 2], [3, 4]], True),
        ([2, 1], [[1], [2]], False),
        ([], 3, False),
        (None, [1], False),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_any_declared_shape(export, serve, source, fleet, shape, dtype, x, batched):
    serve([source("net", export(shape, dtype, serving_default=lambda x: -x))])
    assert together(fleet, x, x) == [np.negative(x).tolist()] * 2
    assert fleet.info("net").batched == batched


def test_each_signature_is_a_version_of_its_own(export, source, registry):
    folder = export([None, 1], double=lambda x: 2 * x, negate=lambda x: -x)
    for missing in (None, "other"):
        with pytest.raises(ModelError, match="--signature with one of double, negate"):
            source("net", folder, signature=missing).register(registry())
    for name, wanted in (("double", 2), ("negate", -1)):
        model = load_current(source("net", folder, signature=name), registry())
        assert model.predict({"x": np.ones((1, 1), "f4")})["y"] == wanted
    assert len(registry().catalog().versions) == 2


def test_of_numbered_folders_the_highest_is_served(export, source, registry, tmp_path):
    for number in (2, 10):
        export([None], folder=f"all/{number}", serving_default=lambda x, k=number: k * x)
    (tmp_path / "all/11").mkdir()  # still being written
    model = load_current(source("net", str(tmp_path / "all")), registry())
    assert model.predict({"x": np.ones(1, "f4")})["y"] == 10


def test_a_variable_counts_only_real_calls(tf, export, serve, source, fleet):
    module = tf.Module()
    module.calls = tf.Variable(0.0)
    serve(
        [source("net", export([None], module=module, f=lambda x: x + module.calls.assign_add(1)))]
    )
    assert sorted(together(fleet, [0], [0], [0])) == [[1], [2], [3]]


def test_an_asset_is_that_of_the_start(tf, export, source, registry, tmp_path):
    module = tf.Module()
    (tmp_path / "word.txt").write_text("old")
    module.word = tf.saved_model.Asset(str(tmp_path / "word.txt"))
    folder = export([None], "string", module=module, f=lambda x: x + tf.io.read_file(module.word))
    model = load_current(source("net", folder), registry())
    (tmp_path / "saved/assets/word.txt").write_text("new")
    assert model.predict({"x": np.array(["b"], object)})["y"].tolist() == ["bold"]


def test_batch_statistics_are_each_callers_own(keras, serve, source, fleet, tmp_path):
    x = keras.Input((1,))
    network = keras.Model(x, keras.layers.BatchNormalization(name="y")(x, training=True))
    serve([source("net", saved(network, tmp_path / "net.keras"))])
    answers = together(fleet, [[0], [2]], [[10], [12]])
    np.testing.assert_allclose(answers, [[[-0.9995], [0.9995]]] * 2, atol=1e-4)


def test_dropout_that_is_always_on_draws_anew(keras, serve, source, fleet, tmp_path):
    x = keras.Input((64,))
    network = keras.Model(x, keras.layers.Dropout(0.5, seed=3, name="y")(x, training=True))
    serve([source("net", saved(network, tmp_path / "net.keras"))])
    ones = np.ones((1, 64), "f4")
    answers = [fleet.predict("net", ones)["y"].tolist() for _ in range(3)]
    assert answers == [network(ones).numpy().tolist() for _ in range(3)]
    assert answers[0] != answers[1]


def test_nan_passes_through_as_in_keras(keras, source, registry, tmp_path):
    layers = [keras.layers.Dense(3), keras.layers.Dense(2, name="y")]
    network = keras.Sequential([keras.Input((2,), name="x"), *layers])
    model = load_current(source("net", saved(network, tmp_path / "net.keras")), registry())
    x = np.float32([[np.nan, 1], [1, 2], [-np.inf, 0]])
    assert model.runtime == "litert"
    np.testing.assert_allclose(model.predict({"x": x})["y"], network.predict_on_batch(x), atol=1e-5)


@pytest.mark.parametrize("form", ["net.h5", "folder", "bfloat16"])
def test_other_forms_of_a_keras_model(keras, source, registry, tmp_path, form):
    dtype = "bfloat16" if form == "bfloat16" else None
    dense = keras.layers.Dense(2, kernel_initializer="ones", name="y", dtype=dtype)
    network = keras.Sequential([keras.Input((3,), name="x"), dense])
    path = tmp_path / ("net.keras" if dtype else form)
    network.save(path, **({"zipped": False} if form == "folder" else {}))
    model = load_current(source("net", str(path)), registry())
    assert model.predict({"x": np.float32([[1, 2, 3]])})["y"].tolist() == [[6, 6]]
    assert read_model_file(path)[0].digest(b"") == registry().catalog().latest.manifest.digest(b"")


def test_bfloat16_safetensors_are_widened_and_must_be_finite(tf):
    def packed(*values):
        return safetensors.numpy.save({"w": tf.constant(values, tf.bfloat16).numpy()})

    assert unpack(packed(1.5, -2.0))["w"].tolist() == [1.5, -2]
    with pytest.raises(ModelError, match="NaN or infinity"):
        unpack(packed(np.inf))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("kind", ["Lambda", "Twice"])
def test_code_in_a_file_is_named_with_a_cure_that_works(
    keras, source, registry, tmp_path, kind, suffix
):
    class Twice(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    x = keras.Input((2,), name="x")
    network = keras.Model(
        x, (Twice() if kind == "Twice" else keras.layers.Lambda(lambda x: 2 * x))(x)
    )
    with pytest.raises(ModelError, match=rf"{kind}.*py:function") as caught:
        source("net", saved(network, tmp_path / f"net{suffix}")).register(registry())
    assert "safe_mode" not in str(caught.value)
    (tmp_path / "net.py").write_text(
        f"""
import keras

class Twice(keras.layers.Layer):
    def call(self, x):
        return 2 * x

def load():
    return keras.saving.load_model("{tmp_path}/net{suffix}", {{"Twice": Twice}}, safe_mode=False)
"""
    )
    model = load_current(source("net", f"{tmp_path}/net.py:load", runtime="tensorflow"), registry())
    assert model.predict({"x": np.float32([[1, 2]])})["output_0"].tolist() == [[2, 4]]


def test_a_layer_with_state_and_bare_weights_are_named(keras, source, registry, tmp_path):
    steps = keras.Input((2, 1), batch_size=1)
    network = keras.Model(steps, keras.layers.SimpleRNN(1, stateful=True, name="sum")(steps))
    with pytest.raises(ModelError, match="'sum' keeps state between calls"):
        source("net", saved(network, tmp_path / "net.keras")).register(registry())
    network.save_weights(tmp_path / "net.weights.h5")
    with pytest.raises(BadRequest, match="only weights"):
        read_model_file(tmp_path / "net.weights.h5")

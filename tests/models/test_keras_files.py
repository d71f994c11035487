"""Users' own .keras files and SavedModels."""

import gc
import zipfile

import numpy as np
import pytest

from broker.wire.errors import BadRequest, ModelError
from broker.wire.signature import TensorSpec
from tests.models.builders import assert_like_keras, load_current, saved, unnamed_network
from workers.models.formats.files import read_model_file
from workers.models.runtimes.backend import load_keras


@pytest.fixture(scope="module")
def keras():
    return load_keras()


@pytest.mark.parametrize("runtime", ["litert", "tensorflow"])
def test_unnamed_outputs_are_named_in_order(source, registry, tmp_path, runtime):
    network = unnamed_network()
    file = saved(network, tmp_path / "net.keras")
    model = load_current(
        source("net", file, outputs=["value", "policy"], runtime=runtime), registry()
    )
    assert model.inputs == {"input_0": TensorSpec("float32", (9, 9, 9))}
    assert [(n, s.shape) for n, s in model.outputs.items()] == [
        ("value", (1,)),
        ("policy", (9, 9, 18)),
    ]
    assert model.runtime == runtime
    assert_like_keras(model, network)
    assert list(source("net", file).register(registry()).versions) == [0]


def test_new_weights_swap_live_and_a_new_graph_comes_with_its_worker(source, registry, tmp_path):
    first, retrained, wider = (
        source("net", saved(unnamed_network(filters), tmp_path / f"{place}.keras"))
        for place, filters in enumerate([4, 4, 5])
    )
    assert list(first.register(registry()).signature.outputs) == ["output_0", "output_1"]
    assert first.default_version(retrained.register(registry())).number == 1
    catalog = wider.register(registry())
    assert (first.default_version(catalog).number, wider.default_version(catalog).number) == (1, 2)
    assert first.register(registry()).versions == catalog.versions
    with pytest.raises(ModelError, match="not started with; give it as --model net=SOURCE"):
        source("net").load(catalog.latest, registry().weights(catalog.latest))


@pytest.mark.parametrize("container", [list, dict])
def test_several_inputs_and_outputs_keep_their_names(source, registry, tmp_path, keras, container):
    z, a = keras.Input((3,), name="z"), keras.Input((3,), dtype="int32", name="a")
    mixed = keras.layers.Dense(3)(z) - keras.ops.cast(a, "float32")
    heads = {name: keras.layers.Dense(2, name=name)(mixed) for name in ("y", "x", "w")}
    network = (
        keras.Model({"z": z, "a": a}, heads)
        if container is dict
        else keras.Model([z, a], [*heads.values()])
    )
    opened = source("net", saved(network, tmp_path / "net.keras"), runtime="litert")
    model = load_current(opened, registry())
    batch = {"z": np.ones((2, 3), "f4"), "a": np.arange(6, dtype="i4").reshape(2, 3)}
    for name, head in heads.items():
        expected = keras.Model([z, a], head)([batch["z"], batch["a"]])
        np.testing.assert_allclose(model.predict(batch)[name], expected, atol=1e-4)


def test_a_varying_axis_falls_back_to_tensorflow(source, registry, tmp_path, keras, caplog):
    layers = [
        keras.Input((None, 2), name="steps"),
        keras.layers.GlobalAveragePooling1D(name="mean"),
    ]
    file = saved(keras.Sequential(layers), tmp_path / "net.keras")
    model = load_current(source("net", file), registry())
    assert model.predict({"steps": np.ones((3, 5, 2), "f4")})["mean"].tolist() == [[1, 1]] * 3
    assert "net runs on TensorFlow, not LiteRT: LiteRT is used only for numbers" in caplog.text
    with pytest.raises(ModelError, match="fixed shape"):
        load_current(source("net", file, runtime="litert"), registry())


def test_a_graph_that_will_not_convert_falls_back(source, registry, tmp_path, keras, caplog):
    x = keras.Input((2, 2))
    network = keras.Model(x, keras.ops.erfinv(x * 0.5))
    model = load_current(source("net", saved(network, tmp_path / "net.keras")), registry())
    assert model.runtime == "tensorflow"
    assert "not LiteRT" in caplog.text
    assert_like_keras(model, network)


def test_statistics_fixed_in_a_graph_are_part_of_it(source, registry, tmp_path, keras):
    def adapted(mean):
        layer = keras.layers.Normalization()
        layer.adapt(np.array([[mean - 1.0], [mean + 1.0]], "f4"))
        network = keras.Sequential([keras.Input((1,)), layer])
        return source("net", saved(network, tmp_path / f"{mean}.keras"), runtime="tensorflow")

    old, new = adapted(0), adapted(5)
    old.register(registry())
    assert (
        load_current(new, registry()).predict({"input_0": np.full((1, 1), 5, "f4")})["output_0"]
        == 0
    )
    assert not old.can_load(registry().catalog().latest)


def test_bad_files_get_one_line(source, registry, tmp_path, keras):
    (tmp_path / "junk.keras").write_text("junk")
    x = keras.Input((2,))
    unsafe = keras.Model(x, keras.layers.Lambda(lambda x: x + 1)(x))
    for opened, message in [
        (source("net", str(tmp_path / "junk.keras")), "not a .keras archive"),
        (source("net", saved(unsafe, tmp_path / "unsafe.keras")), "Lambda"),
        (source("net", saved(unnamed_network(), tmp_path / "n.keras"), outputs=["a"]), "2 outputs"),
    ]:
        with pytest.raises(ModelError, match=message) as caught:
            opened.register(registry())
        assert "\n" not in str(caught.value)
    assert registry().find() is None


def test_a_saved_model_is_code(source, registry, tmp_path):
    network, folder = unnamed_network(), str(tmp_path / "saved")
    network.export(folder, verbose=False)
    opened = source("net", folder, outputs=["value", "policy"])
    assert_like_keras(load_current(opened, registry()), network)
    catalog = source("net", folder).register(registry())
    assert [(v.number, v.size) for v in catalog.versions.values()] == [(0, 0)]
    with pytest.raises(ModelError, match="not a Keras model"):
        opened.keras_model(catalog.latest, b"")
    with pytest.raises(BadRequest, match="not on LiteRT"):
        source("net", folder, runtime="litert")


def test_a_graph_is_the_same_after_training_whatever_keras_named_it(tmp_path, keras):
    def manifest(name, train):
        x, shared = keras.Input((3,)), keras.layers.Dense(3)
        y = keras.Sequential([keras.layers.Dense(2)])(shared(shared(x)) + x)
        network = keras.Model(x, keras.ops.tanh(y))
        if train:
            network.compile("adam", "mse")
            network.train_on_batch(np.ones((2, 3)), np.ones((2, 2)))
        return read_model_file(saved(network, tmp_path / name))[0]

    assert manifest("fresh.keras", train=False) == manifest("trained.keras", train=True)


def test_a_keras_model_can_take_text(source, registry, tmp_path, keras):
    words = keras.layers.TextVectorization(vocabulary=["é"], output_sequence_length=2, name="ids")
    network = keras.Sequential([keras.Input((), dtype="string", name="text"), words])
    opened = source("net", saved(network, tmp_path / "net.keras"), runtime="tensorflow")
    ids = load_current(opened, registry()).predict({"text": np.array(["é other"], object)})["ids"]
    assert ids.tolist() == [[2, 1]]


def test_an_adapted_vocabulary_is_served_and_a_missing_one_named(source, registry, tmp_path, keras):
    words = keras.layers.TextVectorization(output_sequence_length=2, name="ids")
    network = keras.Sequential([keras.Input((), dtype="string", name="text"), words])
    words.adapt(["word"])
    file = saved(network, tmp_path / "net.keras")
    model = load_current(source("net", file, runtime="tensorflow"), registry())
    gc.collect()  # the table must outlive the Keras model that it was traced from
    assert model.predict({"text": np.array(["word other"], object)})["ids"].tolist() == [[2, 1]]
    with zipfile.ZipFile(file) as archive:
        archive.extractall(tmp_path / "folder", [n for n in archive.namelist() if "/" not in n])
    with pytest.raises(ModelError, match="has no vocabulary"):
        load_current(source("net", str(tmp_path / "folder"), runtime="tensorflow"), registry())

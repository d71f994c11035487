"""Small models and files for the tests of this folder."""

import numpy as np
import onnx
import onnx.parser

from broker.registry.catalog import Version
from workers.models.formats import graphs
from workers.models.formats.weights import pack, unpack
from workers.models.runtimes.backend import load_keras
from workers.models.samples import sample_batch


def version_of(manifest, weights):
    return Version(0, manifest.digest(weights), manifest, len(weights), 0)


def load_current(source, registry):
    version = source.default_version(source.register(registry))
    return source.load(version, registry.weights(version))


def trained(weights, seed):
    """Weights moved at random, so that no bias is 0 and no batch norm is the identity."""
    random, arrays = np.random.default_rng(seed), unpack(weights)
    for name in sorted(arrays):
        spread = 0.02 if arrays[name].ndim > 1 else 0.3
        arrays[name] = arrays[name] + random.uniform(-spread, spread, arrays[name].shape).astype(
            "f4"
        )
    return pack(arrays)


def assert_like_keras(model, keras_model, sizes=(1, 7), tolerance=1e-4):
    batch = sample_batch(model.inputs, max(sizes))
    expected = graphs.call(keras_model, list(batch.values()))
    for rows in sizes:
        result = model.predict({name: array[-rows:] for name, array in batch.items()})
        for (name, spec), wanted in zip(model.outputs.items(), expected, strict=True):
            assert spec.describes(result[name])
            np.testing.assert_allclose(result[name], wanted[-rows:], rtol=0, atol=tolerance)


def unnamed_network(filters=4, activation="relu"):
    """A (9, 9, 9) input and the outputs [value, policy], all left for Keras to name."""
    keras = load_keras()
    board = keras.Input((9, 9, 9))
    x = keras.layers.Conv2D(filters, 3, padding="same", activation=activation)(board)
    x = keras.layers.Dropout(0.1)(keras.layers.BatchNormalization()(x))
    value = keras.layers.Dense(1, activation="tanh")(keras.layers.Flatten()(x))
    return keras.Model(board, [value, keras.layers.Conv2D(18, 1)(x)])


def saved(model, path):
    model.save(path)
    return str(path)


def scaling_onnx(path, factor, shape=("rows", 3), **saving):
    """An ONNX file for y = factor * x."""
    helper, real = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "factor"], ["y"])],
        "scale",
        [helper.make_tensor_value_info("x", real, shape)],
        [helper.make_tensor_value_info("y", real, shape)],
        [onnx.numpy_helper.from_array(np.full(3, factor, np.float32), "factor")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, **saving)
    return str(path)


def onnx_file(path, text, opset=17):
    """An ONNX file from a graph in the format's own notation."""
    header = f'<ir_version: 8, opset_import: ["": {opset}, "ai.onnx.ml": 3]>'
    onnx.save(onnx.parser.parse_model(header + text), path)
    return str(path)


def scaling_class(path, factor):
    """A Model subclass for y = factor * x."""
    path.write_text(
        f"""
from workers import Model, TensorSpec

class Scale(Model):
    inputs = {{"x": TensorSpec("float32", (3,))}}
    outputs = {{"y": TensorSpec("float32", (3,))}}

    def predict(self, batch):
        return {{"y": batch["x"] * {factor}}}
"""
    )
    return f"{path}:Scale"

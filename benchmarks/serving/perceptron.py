"""A network of 6,600 parameters, so small that serving is nearly all of a request's cost."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.serving.networks import Network
from benchmarks.serving.portable.clients import MOVES, SPLIT, WIDTH
from benchmarks.serving.servers import ROOT
from broker import Unavailable
from broker.wire.signature import Signature
from workers import Model, TensorSpec
from workers.bench.reference import Verifier
from workers.models.runtimes.options import RuntimeOptions

_random = np.random.default_rng(0)
_LAYERS = [
    [(_random.normal(size=size) / shape[0] ** 0.5).astype(np.float32) for size in (shape, shape[1])]
    for shape in ((WIDTH, 64), (64, 64), (64, MOVES), (64, 1))
]


def _forward(x, relu):
    *hidden, policy, value = _LAYERS
    for kernel, bias in hidden:
        x = relu(x @ kernel + bias)
    return x @ policy[0] + policy[1], x @ value[0] + value[1]


class Reference(Model):
    """The same arithmetic in NumPy, which replies are checked against."""

    inputs = {"board": TensorSpec("float32", (WIDTH,))}
    outputs = {"policy": TensorSpec("float32", (MOVES,)), "value": TensorSpec("float32", (1,))}
    max_batch = 4096

    def predict(self, batch):
        outputs = _forward(batch["board"].astype(np.float32), lambda x: np.maximum(x, 0))
        return dict(zip(self.outputs, outputs, strict=True))


class Perceptron(Network):
    """Its input is float32. Clients send `dtype`, and any converting is left to the server."""

    def __init__(self, dtype: str, out: Path) -> None:
        self.name, self.threads, self._folder = dtype, RuntimeOptions().thread_count, written(out)
        self.source = f"mlp={self._folder}/mlp.keras"
        self.bare = Reference()
        self.signature = Signature(
            {"board": replace(self.bare.inputs["board"], dtype=dtype)}, self.bare.outputs
        )
        self.verifier = Verifier({0: self.bare})

    def for_peers(self, folder: Path) -> dict:
        return {
            "litert": str(self._folder / "mlp.tflite"),
            "signature": Signature(self.bare.inputs, self.bare.outputs).to_json(),
            "sent": self.name,
        }


def written(out: Path) -> Path:
    """The folder of its files. Another process writes them, to keep TensorFlow out of this one."""
    if not ((folder := out.resolve() / "perceptron") / "mlp.tflite").exists():
        command = [sys.executable, "-m", "benchmarks.serving.perceptron", folder]
        if (done := subprocess.run(command, cwd=ROOT, capture_output=True, text=True)).returncode:
            raise Unavailable(f"cannot write the perceptron: {done.stderr[-1000:]}")
    return folder


def _write(folder: Path) -> None:
    import keras
    import tensorflow as tf

    folder.mkdir(exist_ok=True)
    forms = {"mlp": {"board": WIDTH}, "pair": {"board": SPLIT, "extra": WIDTH - SPLIT}}
    for name, widths in forms.items():
        inputs = {key: keras.Input((width,), name=key) for key, width in widths.items()}
        x = keras.ops.concatenate([*inputs.values()], 1) if len(inputs) > 1 else inputs["board"]
        layers = [keras.layers.Dense(64, "relu") for _ in range(2)]
        heads = {key: keras.layers.Dense(s.size, name=key) for key, s in Reference.outputs.items()}
        x = layers[1](layers[0](x))
        model = keras.Model(inputs, {key: head(x) for key, head in heads.items()})
        for layer, weights in zip([*layers, *heads.values()], _LAYERS, strict=True):
            layer.set_weights(weights)
        model.save(folder / f"{name}.keras")
    graph = tf.function(lambda x: _forward(x, tf.nn.relu), autograph=False)
    traced = graph.get_concrete_function(tf.TensorSpec((None, WIDTH)))
    content = tf.lite.TFLiteConverter.from_concrete_functions([traced]).convert()
    (folder / "mlp.tflite").write_bytes(content)


if __name__ == "__main__":
    _write(Path(sys.argv[1]))

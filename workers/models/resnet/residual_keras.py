"""The residual network as a Keras model, of standard layers only so that it loads anywhere."""

from typing import Any

import numpy as np

from broker.wire.tensors import Array
from workers.models.formats.weights import RESIDUAL_NAME
from workers.models.resnet.residual import NORM_EPSILON, Residual, Shape
from workers.models.runtimes.backend import load_keras

_NORM_MOMENTUM = 0.9  # the statistics must keep up with weights that are published every round


def build_keras(network: Residual) -> Any:
    builder = _KerasBuilder()
    outputs = network.wire(builder)
    return load_keras().Model(builder.input, outputs, name=RESIDUAL_NAME)


def measure(model: Any) -> Residual | None:
    """The residual network that `model` would be, if it is one, going by its layers' names."""
    layers = {layer.name: layer for layer in model.layers}
    if model.name != RESIDUAL_NAME or not {"stem", "policy", "policy_logits"} <= layers.keys():
        return None
    board = tuple(model.inputs[0].shape[1:])
    planes = np.array(layers["terrain"].offset, np.uint8) if "terrain" in layers else np.zeros(0)
    return Residual(
        board=board,
        policy=tuple(layers["policy"].output.shape[1:]),
        terrain=tuple(p.tobytes().hex() for p in np.moveaxis(planes, -1, 0)[board[0] :]),
        spatial=layers["policy_logits"].kernel.ndim == 4,
        blocks=sum(name.endswith("_out") for name in layers),
        filters=layers["stem"].kernel.shape[-1],
        slides="policy_end" in layers,
        dtype=model.inputs[0].dtype,
        others=layers["other_values"].output.shape[-1] if "other_values" in layers else 0,
        flat=layers["stem"].kernel.ndim == 2,
    )


class _KerasBuilder:
    def __init__(self) -> None:
        self._keras = load_keras()
        self._layers = self._keras.layers
        self.input: Any = None

    def board(self, shape: Shape, dtype: str, terrain: Array) -> Any:
        self.input = self._keras.Input(shape, dtype=dtype, name="board")
        x = self._layers.Permute((2, 3, 1))(self._layers.Rescaling(1.0)(self.input))
        if not terrain.size:
            return x
        x = self._keras.ops.pad(x, [(0, 0), (0, 0), (0, 0), (0, terrain.shape[-1])])
        planes = np.pad(terrain, [(0, 0), (0, 0), (shape[0], 0)]).astype(float)
        return self._layers.Rescaling(1.0, offset=planes.tolist(), name="terrain")(x)

    def conv(self, name: str, x: Any, planes: int, size: int, *, hidden: bool = True) -> Any:
        x = self._layers.Conv2D(
            planes,
            size,
            padding="same",
            data_format="channels_last",
            use_bias=not hidden,
            name=name,
        )(x)
        return self._norm(name, x) if hidden else x

    def dense(self, name: str, x: Any, units: int, *, hidden: bool = True) -> Any:
        x = self._layers.Dense(units, use_bias=not hidden, name=name)(x)
        return self._norm(name, x) if hidden else x

    def pairs(self, x: Any, y: Any, chosen: Array) -> Any:
        squares = [self._layers.Reshape((-1, each.shape[-1]))(each) for each in (x, y)]
        products = self._layers.Flatten()(self._layers.Dot(axes=2)(squares))
        return self._keras.ops.take(products, chosen.tolist(), axis=1)

    def add(self, x: Any, y: Any) -> Any:
        return self._layers.Add()([x, y])

    def relu(self, x: Any) -> Any:
        return self._layers.ReLU()(x)

    def tanh(self, x: Any, name: str) -> Any:
        return self._layers.Activation("tanh", name=name)(x)

    def reshape(self, x: Any, shape: Shape, name: str) -> Any:
        return self._layers.Reshape(shape, name=name)(x)

    def _norm(self, name: str, x: Any) -> Any:
        return self._layers.BatchNormalization(
            momentum=_NORM_MOMENTUM, epsilon=NORM_EPSILON, name=f"{name}_norm"
        )(x)

"""The residual network in plain NumPy: the reference that its LiteRT model is checked against.

It works from the raw weights, layer by layer as Keras does, and shares no arithmetic with the
LiteRT writer. The tests hold it equal to Keras, so that a worker need not import TensorFlow.
"""

from collections.abc import Mapping

import numpy as np

from broker.wire.tensors import Array
from workers.models.resnet.residual import NORM_EPSILON, Residual, Shape


def forward(network: Residual, weights: Mapping[str, Array], boards: Array) -> dict[str, Array]:
    """The outputs for `boards`, which are (rows, *network.board)."""
    with np.errstate(all="ignore"):  # weights that give NaN fail the comparison, which says so
        return network.wire(_NumPyBuilder(weights, boards))


class _NumPyBuilder:
    """Its tensors are the values themselves."""

    def __init__(self, weights: Mapping[str, Array], boards: Array) -> None:
        self._weights = {name: np.asarray(array, np.float32) for name, array in weights.items()}
        self._boards = boards

    def board(self, shape: Shape, dtype: str, terrain: Array) -> Array:
        constant = np.broadcast_to(terrain, (len(self._boards), *terrain.shape))
        planes = self._boards.transpose(0, 2, 3, 1)
        return np.concatenate([planes, constant], axis=-1, dtype=np.float32)

    def conv(self, name: str, x: Array, planes: int, size: int, *, hidden: bool = True) -> Array:
        count, rows, columns, width = x.shape
        kernel, edge = self._weights[f"{name}/kernel"], size // 2
        padded = np.zeros((count, rows + 2 * edge, columns + 2 * edge, width), np.float32)
        padded[:, edge : edge + rows, edge : edge + columns] = x
        # Many small products: one large one would wake BLAS's threads, which then spin.
        total = np.zeros((count, rows, columns, planes), np.float32)
        for down in range(size):
            for across in range(size):
                window = padded[:, down : down + rows, across : across + columns]
                total += window @ kernel[down, across]
        return self._finish(name, total, hidden)

    def dense(self, name: str, x: Array, units: int, *, hidden: bool = True) -> Array:
        return self._finish(name, x @ self._weights[f"{name}/kernel"], hidden)

    def pairs(self, x: Array, y: Array, chosen: Array) -> Array:
        starts, ends = (each.reshape(len(each), -1, each.shape[-1]) for each in (x, y))
        products: Array = starts @ ends.transpose(0, 2, 1)
        return products.reshape(len(x), -1).take(chosen, axis=1)

    def add(self, x: Array, y: Array) -> Array:
        return np.asarray(x + y)

    def relu(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0))

    def tanh(self, x: Array, name: str) -> Array:
        return np.asarray(np.tanh(x))

    def reshape(self, x: Array, shape: Shape, name: str) -> Array:
        return x.reshape(len(x), *shape)

    def _finish(self, name: str, x: Array, hidden: bool) -> Array:
        if not hidden:
            return self.add(x, self._weights[f"{name}/bias"])
        gamma, beta, mean, variance = (
            self._weights[f"{name}_norm/{part}"]
            for part in ("gamma", "beta", "moving_mean", "moving_variance")
        )
        return self.add((x - mean) / np.sqrt(variance + NORM_EPSILON) * gamma, beta)

"""The built-in network's pass for training, over the variables of its Keras model.

It computes what the Keras layers would, for less: batch norm is one fused operation, the
policy is worked out only at the moves that a batch lists, and the convolutions may be in bfloat16.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from broker.wire.tensors import Array
from workers.models.formats.weights import variables_of
from workers.models.resnet.residual import NORM_EPSILON, Residual, Shape
from workers.models.runtimes.backend import load_tensorflow
from workers.training.algorithm import Tensor

Lookup = Callable[[Tensor], Tensor]
"""A policy that is computed only where it is asked for: (rows, k) moves to (rows, k) logits."""


_CPU_INFO = Path("/proc/cpuinfo")


def fastest_precision(residual: Residual) -> str:
    """bfloat16 on a CPU with a matrix unit for it. Float planes may need more than its 8 bits."""
    has_unit = _CPU_INFO.exists() and "amx_bf16" in _CPU_INFO.read_text().split()
    is_used = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    on_cpu = not load_tensorflow().config.get_visible_devices("GPU")
    suits = residual.dtype == "uint8" and not residual.flat
    return "bfloat16" if has_unit and is_used and on_cpu and suits else "float32"


def training_pass(
    residual: Residual, network: Any, boards: Tensor, moves: Tensor, precision: str
) -> tuple[Tensor, dict[str, Tensor]]:
    """The logits of `moves`, and the whole outputs, which cost nothing unless a loss uses them."""
    tf, rows = load_tensorflow(), boards.shape[0]
    outputs = residual.wire(_TrainingBuilder(network, boards, precision))
    if not callable(policy := outputs["policy"]):
        return _pick(policy, moves), outputs
    every_move = tf.tile(tf.range(int(np.prod(residual.policy)))[None], (rows, 1))
    whole = tf.reshape(policy(every_move), (rows, *residual.policy))
    return policy(moves), outputs | {"policy": whole}


def _pick(table: Tensor, places: Tensor, entry: Shape = ()) -> Tensor:
    """(rows, k, *entry): from each row of `table`, its entries at the (rows, k) flat `places`."""
    tf, rows = load_tensorflow(), table.shape[0]
    entries = tf.reshape(table, (-1, *entry))
    return tf.gather(entries, places + tf.range(rows)[:, None] * (entries.shape[0] // rows))


class _TrainingBuilder:
    """Its tensors are TensorFlow's, or from `pairs` on, a `Lookup`.

    Only the 3x3 convolutions are in `precision`: in bfloat16, batch norm loses all that they gain.
    """

    def __init__(self, network: Any, boards: Tensor, precision: str) -> None:
        self._precision = precision
        self._tf, self._network, self._boards = load_tensorflow(), network, boards
        self._weights = {name: v.value for name, v in variables_of(network).items()}

    def board(self, shape: Shape, dtype: str, terrain: Array) -> Tensor:
        tf = self._tf
        planes = tf.cast(tf.transpose(self._boards, (0, 2, 3, 1)), tf.float32)
        constant = tf.tile(terrain[None].astype(np.float32), (planes.shape[0], 1, 1, 1))
        return tf.concat([planes, constant], axis=-1)

    def conv(self, name: str, x: Tensor, planes: int, size: int, *, hidden: bool = True) -> Tensor:
        tf, kernel = self._tf, self._weights[f"{name}/kernel"]
        if size > 1:
            x, kernel = (tf.cast(each, self._precision) for each in (x, kernel))
            y = tf.cast(tf.nn.conv2d(x, kernel, 1, "SAME"), tf.float32)
            return self._finish(name, y, hidden)
        product = tf.reshape(x, (-1, x.shape[-1])) @ tf.reshape(kernel, (-1, planes))
        return self._finish(name, tf.reshape(product, (*x.shape[:-1], planes)), hidden)

    def dense(self, name: str, x: Tensor, units: int, *, hidden: bool = True) -> Tensor:
        product = (x @ self._weights[f"{name}/kernel"])[:, None, None]
        return self._tf.reshape(self._finish(name, product, hidden), (-1, units))

    def pairs(self, x: Tensor, y: Tensor, chosen: Array) -> Lookup:
        tf, (_, rows, columns, planes) = self._tf, x.shape
        starts, ends = np.divmod(chosen, rows * columns)

        def products(moves: Tensor) -> Tensor:
            start = _pick(x, tf.gather(starts, moves), (planes,))
            return tf.reduce_sum(start * _pick(y, tf.gather(ends, moves), (planes,)), axis=-1)

        return products

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return (lambda moves: _pick(x, moves) + y(moves)) if callable(y) else x + y

    def relu(self, x: Tensor) -> Tensor:
        return self._tf.nn.relu(x)

    def tanh(self, x: Tensor, name: str) -> Tensor:
        return self._tf.tanh(x)

    def reshape(self, x: Tensor, shape: Shape, name: str) -> Tensor:
        return x if callable(x) else self._tf.reshape(x, (-1, *shape))

    def _finish(self, name: str, x: Tensor, hidden: bool) -> Tensor:
        """The batch norm or the bias, of (rows, height, width, planes)."""
        if not hidden:
            return self._tf.nn.bias_add(x, self._weights[f"{name}/bias"])
        norm = self._network.get_layer(f"{name}_norm")
        y, mean, variance = self._tf.compat.v1.nn.fused_batch_norm(
            x, norm.gamma.value, norm.beta.value, epsilon=NORM_EPSILON
        )
        count = int(np.prod(x.shape[:-1]))
        variance *= (count - 1) / count  # it comes with Bessel's correction, which Keras omits
        for moving, seen in ((norm.moving_mean, mean), (norm.moving_variance, variance)):
            moving.value.assign_add((1 - norm.momentum) * (seen - moving.value))
        return y

"""The residual network written straight into LiteRT's file format.

TensorFlow's converter needs most of a second for each version, and leaks. Here a network's graph
is written once, and each version only fills in its weights.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from broker.wire.tensors import Array
from workers.models.failures import blaming
from workers.models.formats.tflite import Flatbuffer, Op, serialize
from workers.models.resnet.residual import NORM_EPSILON, Residual, Shape
from workers.models.resnet.residual_numpy import forward
from workers.models.runtimes.litert import LiteRTModel, Tuning, verify


def load_residual(
    network: Residual,
    weights: Mapping[str, Array],
    threads: int = 1,
    max_batch: int | None = None,
    plan: Tuning | None = None,
) -> LiteRTModel:
    """A built-in network, checked against its NumPy reference, with no TensorFlow."""
    with blaming("LiteRT cannot run it"):
        content = build_litert(network, weights)
        model = LiteRTModel(content, network.signature, threads, max_batch, plan=plan)
    verify(model, lambda batch: forward(network, weights, batch["board"]), "the reference")
    return model


def build_litert(network: Residual, weights: Mapping[str, Array]) -> bytes:
    """`weights` must have the network's shapes."""
    with np.errstate(all="ignore"):  # weights that give NaN fail the check, which says so
        folded = {name: array.astype(np.float32).tobytes() for name, array in _fold(weights)}
    return b"".join(folded[p] if isinstance(p, str) else p for p in _template(network))


def _fold(weights: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """Each layer's kernel, output axis first, and its bias, with any batch norm folded in."""
    for layer in (name.removesuffix("/kernel") for name in weights if name.endswith("/kernel")):
        kernel, bias = weights[f"{layer}/kernel"], weights.get(f"{layer}/bias")
        if bias is None:
            gamma, beta, mean, variance = (
                weights[f"{layer}_norm/{part}"].astype(np.float64)
                for part in ("gamma", "beta", "moving_mean", "moving_variance")
            )
            scale = gamma / np.sqrt(variance + NORM_EPSILON)
            kernel, bias = kernel * scale, beta - mean * scale
        yield f"{layer}/kernel", kernel.transpose(-1, *range(kernel.ndim - 1))
        yield f"{layer}/bias", bias


@lru_cache(maxsize=16)
def _template(network: Residual) -> tuple[bytes | str, ...]:
    """The network's file in pieces: bytes, and between them the names of the weights."""
    builder = _LiteRTBuilder()
    builder.graph.outputs = list(network.wire(builder).values())
    content = serialize(builder.model)
    written, origin = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    views = {name: written.Buffers(buffer).DataAsNumpy() for name, buffer in builder.blanks.items()}
    pieces: list[bytes | str] = []
    done = 0
    for start, name in sorted((view.ctypes.data - origin, name) for name, view in views.items()):
        pieces += content[done:start], name
        done = start + len(views[name])
    return *pieces, content[done:]


class _LiteRTBuilder(Flatbuffer):
    """`blanks` are its weights' buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.blanks: dict[str, int] = {}

    def board(self, shape: Shape, dtype: str, terrain: Array) -> int:
        planes, rows, columns = shape
        self.graph.inputs = [x := self.add_tensor(shape, dtype, "board")]
        if dtype != "float32":
            x = self._op(Op.CAST, [x], shape)
        order = self.add_constant(np.array([0, 2, 3, 1], np.int32))
        x = self._op(Op.TRANSPOSE, [x, order], (rows, columns, planes))
        if not terrain.size:
            return x
        padding = self.add_constant(np.array([(0, 0)] * 3 + [(0, terrain.shape[-1])], np.int32))
        constant = np.pad(terrain, [(0, 0), (0, 0), (planes, 0)]).astype(np.float32)
        return self.add(self._op(Op.PAD, [x, padding], constant.shape), self.add_constant(constant))

    def conv(self, name: str, x: int, planes: int, size: int, *, hidden: bool = True) -> int:
        options = schema.Conv2DOptionsT(padding=schema.Padding.SAME, strideW=1, strideH=1)
        inputs = [x, *self._kernel_and_bias(name, (planes, size, size, self.row(x)[-1]))]
        return self._op(Op.CONV_2D, inputs, (*self.row(x)[:2], planes), options)

    def dense(self, name: str, x: int, units: int, *, hidden: bool = True) -> int:
        inputs = [x, *self._kernel_and_bias(name, (units, *self.row(x)))]
        return self._op(Op.FULLY_CONNECTED, inputs, (units,), schema.FullyConnectedOptionsT())

    def pairs(self, x: int, y: int, chosen: Array) -> int:
        rows, columns, planes = self.row(x)
        count = rows * columns
        squares = [self.reshape(each, (count, planes), "") for each in (x, y)]
        options = schema.BatchMatMulOptionsT(adjY=True)
        products = self._op(Op.BATCH_MATMUL, squares, (count, count), options)
        inputs = [self.reshape(products, (count * count,), ""), self.add_constant(chosen)]
        return self._op(Op.GATHER, inputs, chosen.shape, schema.GatherOptionsT(axis=1))

    def add(self, x: int, y: int) -> int:
        return self._op(Op.ADD, [x, y], self.row(x), schema.AddOptionsT())

    def relu(self, x: int) -> int:
        """Fused into the operator that has just made `x`."""
        options = self.graph.operators[-1].builtinOptions
        options.fusedActivationFunction = schema.ActivationFunctionType.RELU
        return x

    def tanh(self, x: int, name: str) -> int:
        return self._op(Op.TANH, [x], self.row(x), name=name)

    def reshape(self, x: int, shape: Shape, name: str) -> int:
        return self.add_reshape(x, self.add_tensor(shape, name=name))

    def _kernel_and_bias(self, layer: str, kernel: Shape) -> Iterator[int]:
        for part, shape in (("kernel", kernel), ("bias", kernel[:1])):
            self.blanks[f"{layer}/{part}"] = len(self.model.buffers)
            yield self.add_constant(np.zeros(shape, np.float32))

    def _op(
        self, code: int, inputs: Sequence[int], shape: Shape, options: Any = None, name: str = ""
    ) -> int:
        return self.add_operator(code, inputs, self.add_tensor(shape, name=name), options)

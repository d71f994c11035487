"""The residual network written straight into ONNX, with no TensorFlow."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from broker.wire.signature import Specs
from broker.wire.tensors import Array
from workers.models.formats.onnx_file import OPSET
from workers.models.resnet.residual import NORM_EPSILON, Residual, Shape

_NORM = ("gamma", "beta", "moving_mean", "moving_variance")


def build_onnx(network: Residual, weights: Mapping[str, Array]) -> bytes:
    builder, signature = _OnnxBuilder(weights), network.signature
    for name, output in network.wire(builder).items():
        builder.nodes.append(helper.make_node("Identity", [output.name], [name]))
    sides = _declared(signature.inputs), _declared(signature.outputs)
    graph = helper.make_graph(builder.nodes, "residual", *sides, builder.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    oldest = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=oldest, producer_name="plyfleet"
    )
    return bytes(model.SerializeToString())


def _declared(specs: Specs) -> list[Any]:
    return [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype)), ["rows", *spec.shape]
        )
        for name, spec in specs.items()
    ]


class _Value(NamedTuple):
    """is_board: it has planes, which come first here, as ONNX's convolutions need."""

    name: str
    is_board: bool


class _OnnxBuilder:
    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._weights = {name: np.asarray(array, np.float32) for name, array in weights.items()}
        self._squares = 0

    def board(self, shape: Shape, dtype: str, terrain: Array) -> _Value:
        self._squares = shape[1] * shape[2]
        real = helper.np_dtype_to_tensor_dtype(np.dtype(np.float32))
        x = self._op("Cast", _Value("board", is_board=True), to=real)
        if not terrain.size:
            return x
        x = self._op("Pad", x, np.array([0, 0, 0, 0, 0, terrain.shape[-1], 0, 0], np.int64))
        constant = np.pad(terrain.transpose(2, 0, 1), [(shape[0], 0), (0, 0), (0, 0)])
        return self._op("Add", x, constant.astype(np.float32))

    def conv(self, name: str, x: _Value, planes: int, size: int, *, hidden: bool = True) -> _Value:
        kernel = self._weights[f"{name}/kernel"].transpose(3, 2, 0, 1)
        options = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4}
        return self._layer("Conv", name, x, kernel, hidden, **options)

    def dense(self, name: str, x: _Value, units: int, *, hidden: bool = True) -> _Value:
        return self._layer("Gemm", name, x, self._weights[f"{name}/kernel"], hidden)

    def pairs(self, x: _Value, y: _Value, chosen: Array) -> _Value:
        starts, ends = (self.reshape(each, (self._squares, -1), "") for each in (x, y))
        products = self._op("MatMul", starts, self._op("Transpose", ends, perm=[0, 2, 1]))
        flat = self.reshape(products, (self._squares**2,), "")
        return self._op("Gather", flat, chosen.astype(np.int64), axis=1)

    def add(self, x: _Value, y: _Value) -> _Value:
        return self._op("Add", x, y)

    def relu(self, x: _Value) -> _Value:
        return self._op("Relu", x)

    def tanh(self, x: _Value, name: str) -> _Value:
        return self._op("Tanh", x)

    def reshape(self, x: _Value, shape: Shape, name: str) -> _Value:
        if x.is_board:
            x = self._op("Transpose", x, perm=[0, 2, 3, 1])._replace(is_board=False)
        return self._op("Reshape", x, np.array([0, *shape], np.int64))  # 0 keeps the rows

    def _layer(
        self, kind: str, name: str, x: _Value, kernel: Array, hidden: bool, **options: Any
    ) -> _Value:
        if not hidden:
            return self._op(kind, x, kernel, self._weights[f"{name}/bias"], **options)
        norm = (self._weights[f"{name}_norm/{part}"] for part in _NORM)
        x = self._op(kind, x, kernel, **options)
        return self._op("BatchNormalization", x, *norm, epsilon=NORM_EPSILON)

    def _op(self, kind: str, x: _Value, *others: _Value | Array, **options: Any) -> _Value:
        inputs = [
            each.name if isinstance(each, _Value) else self._constant(each) for each in others
        ]
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, [x.name, *inputs], [name], name, **options))
        return x._replace(name=name)

    def _constant(self, array: Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name

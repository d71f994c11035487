"""LiteRT's file format, as a graph to read and to add to."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from broker.wire.tensors import Array

Op = schema.BuiltinOperator
Shape = tuple[int, ...]

_TYPES = {
    name: getattr(schema.TensorType, name.upper()) for name in ("float32", "int8", "int32", "uint8")
}
_DTYPES = {number: name for name, number in _TYPES.items()}


def serialize(model: Any) -> bytes:
    builder = flatbuffers.Builder(
        1024 + sum(len(b.data) for b in model.buffers if b.data is not None)
    )
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def operator_codes(content: bytes) -> set[int]:
    """Read with no unpacking."""
    model = schema.Model.GetRootAs(content)
    return {model.OperatorCodes(at).BuiltinCode() for at in range(model.OperatorCodesLength())}


class Flatbuffer:
    """A file's `model` and its main `graph`. A tensor is its index in the graph's list of them."""

    def __init__(self, content: bytes | None = None) -> None:
        if content:
            self.model = schema.ModelT.InitFromPackedBuf(content)
            self.model.signatureDefs = None  # they would name outputs that a rewrite takes away
        else:
            graph = schema.SubGraphT(tensors=[], operators=[])
            self.model = schema.ModelT(
                version=3, subgraphs=[graph], operatorCodes=[], buffers=[schema.BufferT()]
            )
        self.graph = self.model.subgraphs[0]

    def code(self, operator: Any) -> int:
        return int(self.model.operatorCodes[operator.opcodeIndex].builtinCode)

    def dtype(self, tensor: int) -> str | None:
        return _DTYPES.get(self.graph.tensors[tensor].type)

    def row(self, tensor: int) -> Shape:
        """Its shape but for the first axis, with -1 for an axis that varies."""
        described = self.graph.tensors[tensor]
        shape = described.shape if described.shapeSignature is None else described.shapeSignature
        return () if shape is None else tuple(map(int, shape[1:]))

    def value(self, tensor: int) -> Array | None:
        """None unless it is a constant."""
        described, dtype = self.graph.tensors[tensor], self.dtype(tensor)
        data = self.model.buffers[described.buffer].data
        if data is None or not len(data) or dtype is None:
            return None
        return np.frombuffer(data, dtype).reshape(described.shape)

    def add_tensor(
        self, row: Shape, dtype: str = "float32", name: str = "", quantization: Any = None
    ) -> int:
        tensor = schema.TensorT([1, *row], _TYPES[dtype], 0, name, quantization)
        tensor.shapeSignature = [-1, *row]
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, array: Array, quantization: Any = None) -> int:
        self.model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        shape, buffer = list(array.shape), len(self.model.buffers) - 1
        tensor = schema.TensorT(shape, _TYPES[array.dtype.name], buffer, None, quantization)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_operator(
        self, code: int, inputs: Sequence[int], output: int, options: Any = None
    ) -> int:
        """Returns its output."""
        codes = self.model.operatorCodes
        if code not in (known := [each.builtinCode for each in codes]):
            codes.append(schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=code))
        operator = schema.OperatorT([*known, code].index(code), list(inputs), [output])
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
        self.graph.operators.append(operator)
        return output

    def add_reshape(self, x: int, output: int) -> int:
        target = self.add_constant(np.array([-1, *self.row(output)], np.int32))
        return self.add_operator(Op.RESHAPE, [x, target], output)

    def computing(self, outputs: Sequence[int]) -> bytes:
        """The file that has these outputs, and only the operators that they need."""
        graph, needed, kept = self.graph, set(outputs), []
        for operator in reversed(graph.operators):
            if needed.intersection(operator.outputs):
                kept.append(operator)
                needed.update(operator.inputs)
        whole = graph.operators, graph.outputs
        graph.operators, graph.outputs = kept[::-1], list(outputs)
        content = serialize(self.model)
        graph.operators, graph.outputs = whole
        return content

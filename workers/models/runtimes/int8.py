"""A LiteRT graph with its convolutions and dense layers in 8-bit integers.

Weights get a scale for each output channel, and activations the range that they take on some real
rows. Every other operator stays in float32, as do the graph's inputs and outputs.

With a `span`, that many squares of a row count as one, with all their channels. It multiplies
zeros too, and yet is three times as fast on a matrix unit, whose tiles 16 channels leave empty.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from broker.wire.tensors import Array
from workers.models.formats.tflite import Flatbuffer, Op, Shape

_WEIGHTED = (Op.CONV_2D, Op.FULLY_CONNECTED)
_FEW_WEIGHTS = 100  # such a layer costs nothing, and is often the last, whose errors count most
_MOST_CHANNELS = 128  # that a span is tried for
_LEAST_SCALE = 1e-9


class Quantizer:
    """Each chosen operator works on int8 twins of its tensors, converted where the kinds meet."""

    def __init__(self, content: bytes) -> None:
        self._file = file = Flatbuffer(content)
        self._operators, self._chosen = file.graph.operators, []
        self._integers: set[int] = set()
        for op in self._operators:
            if self._suits(op):
                self._chosen.append(op)
                self._integers.add(int(op.outputs[0]))
        self.activations = sorted(self._integers | {int(op.inputs[0]) for op in self._chosen})
        """The tensors whose ranges it needs. With none, the graph has nothing to gain."""

    def observer(self) -> bytes:
        """The float32 graph, with `activations` as its outputs."""
        return self._file.computing(self.activations)

    def spans(self) -> list[int]:
        """Those worth timing."""
        file = self._file
        images = [row for row in map(file.row, self.activations) if len(row) == 3]
        if not (images and all(map(self._can_span, self._chosen))):
            return [1]
        widest = _MOST_CHANNELS // max(row[2] for row in images)
        return [1, *(n for n in range(2, widest + 1) if all(row[1] % n == 0 for row in images))]

    def write(self, ranges: Sequence[tuple[float, float]], span: int) -> bytes:
        """ranges: of each of `activations`, with 0 in each."""
        file, graph = self._file, self._file.graph
        sizes = len(graph.tensors), len(file.model.buffers)
        self._ranges = dict(zip(self.activations, ranges, strict=True))
        self._span, graph.operators = span, []
        self._twins: dict[int, int] = {}
        self._floats: set[int] = set()
        for op in self._operators:
            if op in self._chosen:
                self._convert(op)
            else:
                self._dequantize(op.inputs)
                graph.operators.append(op)
        self._dequantize(graph.outputs)
        content, graph.operators = file.computing(graph.outputs), self._operators
        del graph.tensors[sizes[0] :], file.model.buffers[sizes[1] :]
        return content

    def _suits(self, op: Any) -> bool:
        file, code, inputs = self._file, self._file.code(op), _inputs(op)
        if not inputs or min(rows := file.row(op.outputs[0]), default=0) < 1:
            return False
        if code in _WEIGHTED:
            x, (kernel, *bias) = inputs[0], map(file.value, inputs[1:])
            is_float = all(file.dtype(tensor) == "float32" for tensor in inputs)
            is_large = kernel is not None and kernel.size > _FEW_WEIGHTS
            has_rows = min(file.row(x), default=0) > 0 and file.value(x) is None
            return is_float and is_large and has_rows and all(each is not None for each in bias)
        if code == Op.ADD:
            return all(x in self._integers and file.row(x) == rows for x in inputs)
        return code == Op.RESHAPE and inputs[0] in self._integers

    def _can_span(self, op: Any) -> bool:
        code, row, how = self._file.code(op), self._file.row(op.inputs[0]), op.builtinOptions
        if code != Op.CONV_2D:
            return code != Op.FULLY_CONNECTED or len(row) != 3
        _, width, planes = self._file.row(op.inputs[1])
        is_plain = how.strideW == how.dilationWFactor == 1 and planes == row[2]
        return is_plain and (width == 1 or (width == 3 and how.padding == schema.Padding.SAME))

    def _convert(self, op: Any) -> None:
        file, code, (first, *rest) = self._file, self._file.code(op), _inputs(op)
        x, result = self._twin(first), int(op.outputs[0])
        twin = self._twins[result] = self._new_tensor(result, self._spanned(result))
        if code == Op.RESHAPE:
            file.add_reshape(x, twin)
        else:
            rest = self._weights(first, *rest) if code in _WEIGHTED else [*map(self._twin, rest)]
            file.add_operator(code, [x, *rest], twin, op.builtinOptions)

    def _twin(self, tensor: int) -> int:
        if tensor not in self._twins:
            plain = self._new_tensor(tensor, self._file.row(tensor))
            self._file.add_operator(Op.QUANTIZE, [tensor], plain)
            self._twins[tensor] = self._reshaped(plain, tensor, self._spanned(tensor))
        return self._twins[tensor]

    def _dequantize(self, tensors: Sequence[int]) -> None:
        for tensor in self._integers.intersection(tensors) - self._floats:
            plain = self._reshaped(self._twins[tensor], tensor, self._file.row(tensor))
            self._floats.add(self._file.add_operator(Op.DEQUANTIZE, [plain], tensor))

    def _reshaped(self, twin: int, tensor: int, row: Shape) -> int:
        is_there = self._file.row(twin) == row
        return twin if is_there else self._file.add_reshape(twin, self._new_tensor(tensor, row))

    def _spanned(self, tensor: int) -> Shape:
        row = self._file.row(tensor)
        return (row[0], row[1] // self._span, row[2] * self._span) if len(row) == 3 else row

    def _new_tensor(self, like: int, row: Shape) -> int:
        scale, zero = self._scale(like)
        return self._file.add_tensor(row, "int8", quantization=_quantization([scale], zero))

    def _scale(self, tensor: int) -> tuple[float, int]:
        """And the integer that stands for 0, which padding and ReLU need to be exact."""
        low, high = self._ranges[tensor]
        scale = max((high - low) / 255, _LEAST_SCALE)
        return scale, round(-128 - low / scale)

    def _weights(self, x: int, kernel: int, bias: int | None = None) -> list[int]:
        weights, (input_scale, _) = np.asarray(self._file.value(kernel)), self._scale(x)
        offsets = np.zeros(len(weights)) if bias is None else np.asarray(self._file.value(bias))
        if weights.ndim == 4 and self._span > 1:
            weights, offsets = _spanning(weights, self._span), np.tile(offsets, self._span)
        channels = weights.reshape(len(weights), -1)
        # A channel that has died away must not make its bias overflow.
        scales = np.maximum(abs(channels).max(axis=1) / 127, abs(offsets) / input_scale / 2**30)
        scales = np.maximum(scales, _LEAST_SCALE)
        weights = np.rint(channels / scales[:, None]).astype(np.int8).reshape(weights.shape)
        offsets = np.rint(offsets / (scales * input_scale)).astype(np.int32)
        return [
            self._file.add_constant(weights, _quantization(scales, 0)),
            self._file.add_constant(offsets, _quantization(scales * input_scale, 0)),
        ]


def _inputs(op: Any) -> list[int]:
    return [int(tensor) for tensor in op.inputs if tensor >= 0]  # -1 stands for one left out


def _quantization(scales: Any, zero: int) -> Any:
    return schema.QuantizationParametersT(
        scale=np.array(scales, np.float32), zeroPoint=np.full(len(scales), zero, np.int64)
    )


def _spanning(kernel: Array, span: int) -> Array:
    """From (out, height, width, in) to (span * out, height, width, span * in)."""
    outs, height, width, ins = kernel.shape
    wide = np.zeros((span, outs, height, width * span, ins), np.float32)
    for square in range(span):
        first = width // 2 * (span - 1) + square
        wide[square, :, :, first : first + width] = kernel
    return wide.reshape(span * outs, height, width, span * ins)

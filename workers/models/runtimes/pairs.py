"""The end of a sliding policy head, taken out of its graph to be computed only where it is read.

In the graph it multiplies every square's features by every other's, and gathers a product for each
move: a quarter of the network's time, for thousands of moves of which some dozens are legal.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from broker.wire.tensors import Array
from workers.models.formats.tflite import Flatbuffer, Op, Shape, operator_codes


@dataclass(frozen=True)
class Pairs:
    """Entry `i` of a row is `own[i] + starts[s] @ ends[e]`, where `chosen[i] = s * squares + e`.

    The graph gives `own` as its output number `output`, and `starts` and `ends` after all others.
    """

    output: int
    row: Shape
    squares: int
    chosen: Array

    @cached_property
    def _squares_of(self) -> tuple[Array, Array]:
        return np.divmod(self.chosen.astype(np.intp), self.squares)

    def whole(self, own: Array, starts: Array, ends: Array) -> Array:
        by_square = (rows := len(own), self.squares, -1)
        products = starts.reshape(by_square) @ ends.reshape(by_square).transpose(0, 2, 1).copy()
        entries: Array = products.reshape(rows, -1).take(self.chosen, axis=1)
        entries += own.reshape(rows, -1)
        return entries.reshape(rows, *self.row)

    def take(self, places: Array, own: Array, starts: Array, ends: Array) -> Array:
        """places: flat indices into what `whole` would give."""
        rows, by_square = places // len(self.chosen), (len(own) * self.squares, -1)
        moves, first = places - rows * len(self.chosen), rows * self.squares
        start, end = (
            features.reshape(by_square).take(first + squares.take(moves), axis=0)
            for features, squares in zip((starts, ends), self._squares_of, strict=True)
        )
        entries: Array = own.take(places) + np.einsum("ij,ij->i", start, end)
        return entries


def cut_pairs(content: bytes) -> tuple[bytes, Pairs | None]:
    """The file without that end, and what stands in for it. Any other file stays as it is."""
    if not operator_codes(content) >= {Op.BATCH_MATMUL, Op.GATHER}:
        return content, None
    file = Flatbuffer(content)
    makers = {int(op.outputs[0]): op for op in file.graph.operators}

    def unshaped(tensor: int) -> int:
        while tensor in makers and file.code(makers[tensor]) == Op.RESHAPE:
            tensor = makers[tensor].inputs[0]
        return int(tensor)

    def maker(tensor: int, code: int, **options: int) -> Any:
        op = makers.get(unshaped(tensor))
        fits = op and file.code(op) == code and options.items() <= vars(op.builtinOptions).items()
        return op if fits else None

    outputs = list(map(int, file.graph.outputs))
    for at, output in enumerate(outputs):
        total = maker(output, Op.ADD, fusedActivationFunction=0)
        gather = total and maker(total.inputs[1], Op.GATHER, axis=1, batchDims=0)
        product = gather and maker(gather.inputs[0], Op.BATCH_MATMUL, adjX=False, adjY=True)
        if not product or (chosen := file.value(gather.inputs[1])) is None:
            continue
        row, squares = file.row(output), file.row(product.inputs[0])[0]
        wanted = [chosen.shape, chosen.shape, (squares**2,), (squares, squares)]
        tensors = (*total.inputs, gather.inputs[0], product.outputs[0])
        if chosen.shape == (prod(row),) and list(map(file.row, tensors)) == wanted:
            outputs[at] = unshaped(total.inputs[0])
            rest = file.computing([*outputs, *map(unshaped, product.inputs)])
            return rest, Pairs(at, row, squares, chosen.copy())
    return content, None

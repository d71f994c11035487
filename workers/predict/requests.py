"""Rows gathered into requests of a good size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from broker.wire.errors import BadRequest
from broker.wire.tensors import Array
from workers.predict.records import Rows

MOST_ROWS = 64


@dataclass
class RowGroup:
    """Neighbouring rows of one shape. size: at least their bytes on the wire."""

    parts: list[Rows] = field(default_factory=list)
    count: int = 0
    size: int = 0

    def arrays(self) -> dict[str, Array]:
        names = self.parts[0].arrays
        return {name: np.concatenate([part.arrays[name] for part in self.parts]) for name in names}


def gather(
    pieces: Iterable[Rows], may_join: Callable[[Rows], bool], most_bytes: int
) -> Iterator[RowGroup]:
    """The same rows, with neighbours joined and long runs cut."""
    held = RowGroup()
    try:
        for piece in pieces:
            most_rows = MOST_ROWS if may_join(piece) else 1
            for rows, size in _cut(piece, most_rows, most_bytes):
                is_full = held.count + len(rows) > most_rows or held.size + size > most_bytes
                if held.count and (is_full or _shapes(rows) != _shapes(held.parts[0])):
                    yield held
                    held = RowGroup()
                held.parts.append(rows)
                held.count, held.size = held.count + len(rows), held.size + size
    except BadRequest:
        yield from [held] if held.count else []  # the rows before a bad one are answered
        raise
    if held.count:
        yield held


def _cut(rows: Rows, most_rows: int, most_bytes: int) -> Iterator[tuple[Rows, int]]:
    """Parts that fit in a request, each with its size. A single row is left for the fleet."""
    if len(rows) <= most_rows:
        size = sum(map(_most_bytes, rows.arrays.values()))
        if len(rows) == 1 or size <= most_bytes:
            yield rows, size
            return
    step = min(most_rows, (len(rows) + 1) // 2)
    for start in range(0, len(rows), step):
        yield from _cut(rows.cut(start, start + step), most_rows, most_bytes)


def _most_bytes(array: Array) -> int:
    if array.dtype.kind != "O":
        return array.nbytes
    return sum(5 + len(item) * (4 if isinstance(item, str) else 1) for item in array.flat)


def _shapes(rows: Rows) -> dict[str, tuple[int, ...]]:
    return {name: array.shape[1:] for name, array in rows.arrays.items()}

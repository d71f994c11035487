"""An array that grows at one end and is dropped from the other, at a constant cost a row."""

import numpy as np
from numpy.typing import DTypeLike

from broker.wire.tensors import Array


class SlidingArray:
    """Rows keep their numbers for good: those held run from `start` up to `end`."""

    def __init__(self, dtype: DTypeLike, shape: tuple[int, ...] = ()) -> None:
        self.start = self.end = 0
        self._origin = 0  # the number of the buffer's first row
        self._buffer: Array = np.empty((0, *shape), dtype)

    def append(self, rows: Array) -> None:
        if self.end + len(rows) - self._origin > len(self._buffer):
            self._make_room(len(rows))
        at = self.end - self._origin
        self._buffer[at : at + len(rows)] = rows
        self.end += len(rows)

    def __getitem__(self, numbers: Array | int) -> Array:
        return self._buffer.take(numbers - self._origin, axis=0)

    def _make_room(self, more: int) -> None:
        held = self._buffer[self.start - self._origin : self.end - self._origin]
        self._buffer = np.empty(((len(held) + more) * 3 // 2, *held.shape[1:]), held.dtype)
        self._buffer[: len(held)] = held
        self._origin = self.start

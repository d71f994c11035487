"""Batches of a few sizes, for a GPU: its runtimes compile or plan anew for every shape."""

from bisect import bisect_left

import numpy as np

from broker.wire.tensors import Array

_ALL_ALIKE = 64  # rows: so few take a GPU about as long as one


def padded_sizes(max_batch: int) -> list[int]:
    sizes = [max_batch]
    while sizes[0] > 4:
        sizes.insert(0, -(-sizes[0] // (2 if sizes[0] > _ALL_ALIKE else 4)))
    return sizes


class Padding:
    """patience: how many batches in a row keep a size that is too large, where a change costs."""

    def __init__(self, sizes: list[int], patience: int = 0) -> None:
        self.sizes, self._patience = sizes, patience
        self._size = self._smaller = 0

    def size_for(self, rows: int) -> int:
        size = self.sizes[bisect_left(self.sizes, rows)]
        if size < self._size and self._smaller < self._patience:
            self._smaller += 1
            return self._size
        self._size, self._smaller = size, 0
        return size


def pad(batch: dict[str, Array], size: int) -> dict[str, Array]:
    """With copies of the last row: a made-up one might be one that the model refuses."""
    rows = np.arange(size)
    return {n: a if len(a) == size else a.take(rows, 0, mode="clip") for n, a in batch.items()}

"""`select`: the entries that a request wants of an output, taken a batch at a time."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy import ndarray

from broker.wire.convert import as_array, as_indices
from broker.wire.errors import BadRequest
from broker.wire.tensors import NUMERIC, Array, Sparse, Tensor, check_indices, encode_tensor

_INTEGERS: dict[str, tuple[Any, int]] = {
    name: (d.char, d.itemsize) for name, d in NUMERIC.items() if d.kind in "iu"
}


class SparseTensors(msgspec.Struct, gc=False):
    """A `Sparse` on the wire."""

    offsets: Tensor[bytes]
    indices: Tensor[bytes]


class Selection(msgspec.Struct, gc=False):
    """Its offsets run from 0 to the count of its indices. What lies between is not yet checked."""

    offsets: Sequence[int]
    dtype: str
    indices: bytes


Part = tuple[Selection, int, int, int]
"""From one row to another, and the row of the batch at which they begin."""


def encode_selection(
    value: Any, name: str, rows: int, width: int
) -> tuple[SparseTensors, Selection]:
    """From a Sparse, or a mask or a list of indices for each row."""
    if isinstance(value, Sparse):
        sparse = SparseTensors(_integers(value.offsets, name), _integers(value.indices, name))
        selection = read_selection(sparse, name, rows)
    else:
        offsets, indices = as_indices(value, f"select.{name}")
        if len(offsets) != rows + 1:
            raise _other_rows(name, rows, len(offsets))
        bounds = Tensor("int64", (rows + 1,), offsets.tobytes())
        sparse = SparseTensors(bounds, Tensor("int64", (offsets[-1],), indices))
        selection = Selection(offsets, "int64", indices)
    is_dense = width > 2 and selection.offsets[-1] == rows * width
    if is_dense and sparse.indices.to_array(name).max() <= 1:
        raise BadRequest(f"select.{name}: this looks like a mask, which must be of booleans")
    return sparse, selection


def _integers(part: Any, name: str) -> Tensor[bytes]:
    array = part if type(part) is ndarray else as_array(part, f"select.{name}")
    if array.dtype.kind not in "iu":
        raise BadRequest(f"select.{name}: expected offsets and indices that are integers")
    return encode_tensor(array)


def _other_rows(name: str, rows: int, bounds: int) -> BadRequest:
    return BadRequest(f"select.{name}: expected indices for {rows} rows, got {bounds - 1}")


def read_selection(sparse: SparseTensors, name: str, rows: int) -> Selection:
    offsets, indices = sparse.offsets, sparse.indices
    try:
        (code, size), (_, index_size) = _INTEGERS[offsets.dtype], _INTEGERS[indices.dtype]
        [bounds], [count] = offsets.shape, indices.shape
    except (KeyError, ValueError):
        raise BadRequest(f"select.{name}: expected one axis of integers for each part") from None
    if bounds != rows + 1:
        raise _other_rows(name, rows, bounds)
    if len(offsets.data) != bounds * size or len(indices.data) != count * index_size:
        raise BadRequest(f"select.{name}: expected data as long as its shapes say")
    view: Sequence[int] = memoryview(offsets.data).cast(code)
    if view[0] or view[-1] != count:
        raise BadRequest(f"select.{name}: expected offsets that rise from 0 to {count}")
    return Selection(view, indices.dtype, indices.data)


def join_selections(parts: Sequence[Part]) -> tuple[list[int], list[int], Array]:
    """The rows in the batch, how many indices each has, and all of those."""
    rows: list[int] = []
    counts: list[int] = []
    pieces, dtype, mixed = [], parts[0][0].dtype, False
    for selection, start, end, at in parts:
        offsets, size = selection.offsets, _INTEGERS[selection.dtype][1]
        pieces.append(selection.indices[offsets[start] * size : offsets[end] * size])
        for row in range(start, end):
            rows.append(at + row - start)
            counts.append(offsets[row + 1] - offsets[row])
        mixed |= selection.dtype != dtype
    if not mixed:
        return rows, counts, np.frombuffer(b"".join(pieces), NUMERIC[dtype])
    arrays = [np.frombuffer(p, NUMERIC[s.dtype]) for p, (s, *_) in zip(pieces, parts, strict=True)]
    return rows, counts, np.concatenate(arrays, dtype=np.int64, casting="unsafe")


def places_in_batch(parts: Sequence[Part], name: str, width: int) -> Array:
    """Flat indices into a batch's output."""
    rows, counts, indices = join_selections(parts)
    if min(counts) < 0 or sum(counts) != len(indices):
        raise BadRequest(f"select.{name}: expected offsets that rise from 0 to the indices' count")
    try:  # one call that checks each index, and adds its row's start
        return np.ravel_multi_index(
            (np.array(rows).repeat(counts), indices.astype(np.int64, copy=False)),
            (rows[-1] + 1, width),
        )
    except ValueError:
        check_indices(indices, f"select.{name}", width)
        raise

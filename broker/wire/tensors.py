"""Arrays on the wire: dense tensors, and rows of varying length."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Generic, TypeVar, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from broker.wire.errors import BadRequest, brief

Array = NDArray[Any]

_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
# By their `str`, which gives the very objects that arrays have, so that `is` can compare them.
NUMERIC: dict[str, np.dtype[Any]] = {
    name: np.dtype(np.dtype(name).newbyteorder("<").str) for name in _NUMBERS.split()
}
# Text and blobs live in arrays of Python objects.
OBJECTS: dict[str, type] = {"str": str, "bytes": bytes}
MAX_AXES = 16

_NAMES = {dtype: name for name, dtype in NUMERIC.items()}


def dtype_name(array: Array) -> str:
    if name := _NAMES.get(array.dtype):
        return name
    if array.dtype.kind == "O":
        return "bytes" if any(isinstance(item, bytes) for item in array.flat) else "str"
    return array.dtype.name


Data = TypeVar("Data")


class Tensor(msgspec.Struct, Generic[Data], gc=False):
    """An array on the wire. `data` is the bytes of its numbers, or a flat list of its items."""

    dtype: str
    shape: Annotated[tuple[int, ...], msgspec.Meta(max_length=MAX_AXES)]
    data: Data

    def to_array(self, field: str) -> Array:
        return decode_tensor(
            {"dtype": self.dtype, "shape": [*self.shape], "data": self.data}, field
        )


def encode_tensor(array: Array) -> Tensor[Any]:
    if name := _NAMES.get(array.dtype):
        return Tensor(name, array.shape, array.tobytes())
    if array.dtype.kind != "O":
        return encode_tensor(array.astype(NUMERIC[array.dtype.name]))  # it was big-endian
    items = [item if type(item) is str else plain(item) for item in array.flat]
    if (name := dtype_name(array)) == "bytes":  # a binary `str` tensor may hold both
        items = [item.encode() if isinstance(item, str) else item for item in items]
    return Tensor(name, array.shape, items)


def plain(value: object) -> str | bytes:
    """msgspec takes no subclass, such as NumPy's strings."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return bytes(memoryview(value))
    raise BadRequest(f"expected text or bytes, got {brief(value)}")


def decode_tensor(tensor: Any, field: str) -> Array:
    """A read-only view of a tensor's data, once its shape is known to be true."""
    try:
        name, shape, data = tensor["dtype"], tensor["shape"], tensor["data"]
    except (KeyError, TypeError):
        raise BadRequest(
            f"{field}: expected a tensor with dtype, shape and data, got {brief(tensor)}"
        ) from None
    if type(name) is not str or not (name in NUMERIC or name in OBJECTS):
        known = ", ".join([*NUMERIC, *OBJECTS])
        raise BadRequest(f"{field}: expected a dtype among {known}; got {brief(name)}")
    count = _count(shape, field)
    if name in OBJECTS:
        return _decode_objects(name, data, count, field).reshape(shape)
    dtype = NUMERIC[name]
    if type(data) is not bytes or len(data) != count * dtype.itemsize:
        came = f"{len(data)} bytes" if type(data) is bytes else f"a {type(data).__name__}"
        raise BadRequest(
            f"{field}: expected {count * dtype.itemsize} bytes of data (bin) for {name} of shape "
            f"{tuple(shape)}, got {came}"
        )
    return np.ndarray(shape, dtype, data)


def _count(shape: Any, field: str) -> int:
    if type(shape) is list and len(shape) <= MAX_AXES:
        for size in shape:
            if type(size) is not int or size < 0:
                break
        else:
            count: int = math.prod(shape)
            # An empty tensor has no data to bound its other axes.
            if count or math.prod(filter(None, shape)) < 2**31:
                return count
    raise BadRequest(f"{field}: expected a shape of at most {MAX_AXES} sizes, each 0 or more")


def _decode_objects(name: str, data: Any, count: int, field: str) -> Array:
    kind = OBJECTS[name]
    if type(data) is not list or len(data) != count or any(type(x) is not kind for x in data):
        raise BadRequest(f"{field}: expected data to be an array of {count} {name} items")
    return np.array(data, dtype=object)


@dataclass(frozen=True, eq=False)
class Sparse:
    """Some flat indices for each row: row `i` owns `indices[offsets[i]:offsets[i + 1]]`.

    offsets: (rows + 1,). indices: (n,). values: (n,), where the indices carry any.
    """

    offsets: Array
    indices: Array
    values: Array | None = None

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    def row_numbers(self) -> Array:
        """(n,): the row that each index belongs to."""
        return np.repeat(np.arange(self.rows), self.offsets[1:] - self.offsets[:-1])

    def to_dense(self, width: int) -> Array:
        """(rows, width): the values, or a mask where there are none."""
        dense = np.zeros((self.rows, width), bool if self.values is None else self.values.dtype)
        dense[self.row_numbers(), self.indices] = True if self.values is None else self.values
        return dense

    @classmethod
    def from_dense(cls, dense: Array, *, with_values: bool = False) -> "Sparse":
        flat = dense.reshape(len(dense), math.prod(dense.shape[1:]))
        rows, indices = np.nonzero(flat)
        offsets = np.searchsorted(rows, np.arange(len(flat) + 1))
        return cls(offsets, indices, flat[rows, indices] if with_values else None)


def encode_sparse(sparse: Sparse) -> dict[str, Any]:
    parts = {"offsets": sparse.offsets, "indices": sparse.indices, "values": sparse.values}
    return {name: encode_tensor(part) for name, part in parts.items() if part is not None}


def decode_sparse(sparse: Any, field: str) -> Sparse:
    if type(sparse) is not dict:
        raise BadRequest(f"{field}: expected a map of offsets and indices, got {brief(sparse)}")
    values = sparse.get("values")
    return Sparse(
        decode_tensor(sparse.get("offsets"), f"{field}.offsets"),
        decode_tensor(sparse.get("indices"), f"{field}.indices"),
        None if values is None else decode_tensor(values, f"{field}.values"),
    )


def check_sparse(sparse: Sparse, field: str, rows: int, width: int | None) -> Sparse:
    """`sparse` with int32 offsets and indices, if it has `rows` rows of indices below `width`."""
    offsets, indices, values = sparse.offsets, sparse.indices, sparse.values
    if offsets.dtype.kind not in "iu" or offsets.ndim != 1:
        raise BadRequest(f"{field}: expected offsets as one axis of integers")
    if len(offsets) != rows + 1:
        raise BadRequest(f"{field}: expected indices for {rows} rows, got {len(offsets) - 1}")
    check_indices(indices, field, width)
    if offsets[0] != 0 or offsets[-1] != len(indices) or (offsets[1:] < offsets[:-1]).any():
        raise BadRequest(f"{field}: expected offsets that rise from 0 to {len(indices)}")
    if values is not None and values.shape != indices.shape:
        raise BadRequest(f"{field}: expected {len(indices)} values, got shape {values.shape}")
    return Sparse(offsets.astype("<i4", copy=False), indices.astype("<i4", copy=False), values)


def check_indices(indices: Array, field: str, width: int | None) -> None:
    if indices.dtype.kind not in "iu" or indices.ndim != 1:
        raise BadRequest(
            f"{field}: expected one axis of integers, got {dtype_name(indices)} {indices.shape}"
        )
    end = 2**31 if width is None else width
    if indices.size and ((worst := indices.min()) < 0 or (worst := indices.max()) >= end):
        raise BadRequest(f"{field}: expected indices from 0 to {end - 1}, got {worst}")


class Selected(Sequence[Array]):
    """A selected output: an array for each row, cut from the flat `values` at `offsets`."""

    def __init__(self, values: Array, offsets: Array) -> None:
        self.values = values
        self.offsets = offsets

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Array]:
        return (self.values[start:end] for start, end in pairwise(self.offsets.tolist()))

    @overload
    def __getitem__(self, row: int) -> Array: ...
    @overload
    def __getitem__(self, row: slice) -> list[Array]: ...
    def __getitem__(self, row: int | slice) -> Array | list[Array]:
        if isinstance(row, slice):
            return list(self)[row]
        row = range(len(self))[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __repr__(self) -> str:
        return f"Selected({list(self)})"

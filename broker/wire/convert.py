"""Callers' lists and arrays, turned into what the wire needs when nothing is lost by it."""

import contextvars
from array import array as Integers
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from broker.wire.errors import BadRequest, brief
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import NUMERIC, OBJECTS, Array, Sparse, dtype_name

_INT64 = NUMERIC["int64"]
# NumPy keeps its error state in the context, and entering one costs less than `errstate`.
_STRICT = contextvars.Context()
_STRICT.run(np.seterr, all="ignore", over="raise")


def as_array(value: Any, field: str) -> Array:
    try:
        return np.asarray(value)
    except (ValueError, TypeError):
        raise BadRequest(f"{field}: expected an array, got rows of unequal length") from None
    except Exception as error:  # a tensor of some framework's has its own reasons
        raise BadRequest(f"{field}: expected an array, got {brief(value)}: {error}") from None


def as_dtype(value: Any, dtype: str, field: str) -> Array:
    """`value` as an array of `dtype`. Floats may round; any other change is refused."""
    if dtype in OBJECTS:
        return _as_objects(value, (OBJECTS[dtype],), field)
    array, target = value if type(value) is ndarray else as_array(value, field), NUMERIC[dtype]
    if _only_overflows(array.dtype, target):
        try:
            converted: Array = _STRICT.copy().run(array.astype, target, copy=False)
            return converted
        except FloatingPointError:
            pass  # for the value to be named
    if array.dtype.kind not in "biuf":
        came = "text" if array.dtype.kind in "US" else array.dtype.name
        raise BadRequest(f"{field}: expected {dtype}, got {came}")
    if target.kind in "iu" and array.dtype.kind == "f" and isinstance(value, list | tuple):
        # NumPy makes floats of a list that mixes huge integers with other numbers, and rounds them.
        with suppress(OverflowError, ValueError):
            exact = np.array(value, object)
            if ((whole := exact.astype(target)).astype(object) == exact).all():
                return whole
    with np.errstate(all="ignore"):
        converted = array.astype(target)
        lost = np.isinf(converted) > np.isinf(array) if target.kind == "f" else converted != array
    if np.count_nonzero(lost):
        raise BadRequest(
            f"{field}: expected {dtype}, got {dtype_name(array)} holding {array[lost].flat[0]}, "
            "which does not fit"
        )
    return converted


@lru_cache(256)
def _only_overflows(dtype: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Whether the one loss that the cast can cause is one that NumPy reports."""
    return dtype.kind in "biuf" and (target.kind == "f" or np.can_cast(dtype, target))


def as_tensor(value: Any, spec: TensorSpec, field: str) -> Array:
    if spec.binary:
        return _as_objects(value, (str, bytes), field)
    return as_dtype(value, spec.dtype, field)


def _as_objects(value: Any, kinds: tuple[type, ...], field: str) -> Array:
    if isinstance(value, bytearray | memoryview):
        value = bytes(value)
    array = np.array(value, dtype=object)
    for item in array.flat:
        if not isinstance(item, kinds):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            raise BadRequest(f"{field}: expected {wanted}, got {brief(item)}")
    return array


def by_name(value: Any, signature: Signature, field: str) -> Mapping[str, Any]:
    """Inputs come in a mapping or, where the model needs only one, bare."""
    if type(value) is not ndarray and isinstance(value, Mapping):
        return value
    if len(signature.inputs) != 1:
        names = ", ".join(map(repr, signature.inputs))
        raise BadRequest(f"{field}: expected a dict with {names}, got {brief(value)}")
    [name] = signature.inputs
    return {name: value}


def as_inputs(value: Any, signature: Signature, field: str) -> dict[str, Array]:
    value = by_name(value, signature, field)
    signature.check_names(value, field)
    return {
        name: as_tensor(value[name], spec, f"{field}.{name}")
        for name, spec in signature.accepted.items()
        if name in value
    }


def as_sparse(value: Any, field: str) -> Sparse:
    """Flat indices for each row, from a Sparse, a boolean mask or a sequence of index lists."""
    if isinstance(value, Sparse):
        values = None if value.values is None else as_array(value.values, field)
        return Sparse(as_array(value.offsets, field), as_array(value.indices, field), values)
    offsets, indices = as_indices(value, field)
    return Sparse(np.array(offsets), np.frombuffer(indices, _INT64))


def as_indices(rows: Any, field: str) -> tuple["Integers[int]", bytes]:
    """Offsets and flat indices, both of int64, from a mask or a list of indices for each row."""
    offsets, pieces = Integers("q", (0,)), []
    try:
        for row in rows:
            row = row if type(row) is ndarray else as_array(row, field)
            if row.dtype is not _INT64 or row.ndim != 1:
                row = _row_as_indices(row, field)
            offsets.append(offsets[-1] + len(row))
            pieces.append(row.tobytes())
    except TypeError:
        raise BadRequest(f"{field}: expected indices for each row, got {brief(rows)}") from None
    return offsets, b"".join(pieces)


def _row_as_indices(row: Array, field: str) -> Array:
    if row.ndim and row.dtype.kind == "b":
        row = row.ravel().nonzero()[0]
    elif row.ndim != 1:
        raise BadRequest(f"{field}: expected a flat list of indices, or a mask, for each row")
    return as_dtype(row, "int64", field)

"""Whether two states are surely the same, for states that need not be comparable."""

from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

_PLAIN = (int, float, bool, str, bytes, bytearray, set, frozenset, range)


def deep_equal(one: Any, other: Any) -> bool:
    """By all that a copy of them would hold. A class's own `==` may leave out its history."""
    try:
        return _same(one, other)
    except Exception:  # they cannot be copied, or hold themselves
        return False


def _same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    kind = type(one)
    if kind is not type(other) or isinstance(one, type | FunctionType | BuiltinFunctionType):
        return False
    if kind in _PLAIN:
        return bool(one == other)
    if kind in (tuple, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if kind is dict:
        return _same(list(one.items()), list(other.items()))
    if kind is np.ndarray and not one.dtype.hasobject:
        return (one.dtype, one.shape, one.tobytes()) == (other.dtype, other.shape, other.tobytes())
    return _same(_parts(one), _parts(other))


def _parts(value: Any) -> list[Any]:
    """What `pickle` and `copy` would rebuild it from. Its last two may be iterators."""
    parts = value.__reduce_ex__(4)
    if isinstance(parts, str):  # a global's name
        return [parts]
    return [*parts[1:3], *(list(items or ()) for items in parts[3:5])]

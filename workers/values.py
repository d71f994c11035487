"""Tensors and tables to and from parsed JSON, for the gateway and `plyfleet predict`.

JSON has neither bytes nor numbers that are not finite, so they are spelt:

    NaN                    null, as pandas and JavaScript write it
    infinity               "Infinity" and "-Infinity", as in protobuf's JSON
    a `bytes` item         its base64
    bytes in a `str`       {"b64": its base64}, as in TensorFlow Serving
"""

import base64
import math
from itertools import chain
from typing import Any

import numpy as np

from broker.wire.convert import as_dtype
from broker.wire.errors import BadRequest, brief
from broker.wire.tensors import MAX_AXES, NUMERIC, Array

_NOT_FINITE = {
    sign + word: float(sign + word)
    for sign in ("", "+", "-")
    for word in ("nan", "inf", "infinity")
}
_SLICE = 1 << 18  # numbers: NumPy keeps the GIL as it converts them
_EXACT_BELOW = 2**53  # from here on, several integers are parsed to one float


def from_json(value: Any, dtype: str, field: str) -> Array:
    """An item, or nested lists of them, as an array. Only a float dtype may round a number.

    Bytes stay bytes in a `str` array: whether the model takes them is for its signature to say.
    """
    shape, items, kinds = _flatten(value, field)
    if dtype not in NUMERIC:
        read = _blob if dtype == "bytes" else _text
        return np.array([read(item, field) for item in items], object).reshape(shape)
    if not kinds <= {int, float, bool}:
        items = [_number(item, dtype, field) for item in items]
    convert = _floats if "float" in dtype else _integers
    starts = range(0, len(items) or 1, _SLICE)
    parts = [convert(items[at : at + _SLICE], dtype, field) for at in starts]
    return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(shape)


def to_json(array: Any, dtype: str) -> Any:
    """An array, or one item, as what strict JSON can hold. Floats get their fewest digits."""
    if dtype not in NUMERIC:
        spell = _base64 if dtype == "bytes" else _text_or_b64
        array = np.asarray(array, object)
        items = np.array([spell(item) for item in array.flat], object)
        return items.reshape(array.shape).tolist()
    array = np.asarray(array)
    if array.dtype.kind != "f":
        return array.tolist()
    items = array.astype(str).astype(float).astype(object)
    items[np.isnan(array)] = None
    items[array == math.inf], items[array == -math.inf] = "Infinity", "-Infinity"
    return items.tolist()


def as_object(value: Any, field: str) -> dict[str, Any]:
    if type(value) is not dict:
        raise BadRequest(f"{field}: expected an object, got {brief(value)}")
    return value


def is_b64(value: Any) -> bool:
    """Whether this JSON value is one item's bytes, and no object of named fields."""
    return type(value) is dict and value.keys() == {"b64"}


def read_split(table: dict[str, Any], prefix: str = "") -> tuple[list[str], list[list[Any]]]:
    """The columns' names and the rows of a table in pandas' "split" JSON."""
    names, rows = table.get("columns"), table.get("data")
    if type(names) is not list or not all(type(name) in (str, int) for name in names):
        raise BadRequest(f"{prefix}columns: expected a list of names")
    names = list(map(str, names))
    if len(set(names)) < len(names):
        raise BadRequest(f"{prefix}columns: a name is there twice")
    if type(rows) is not list or not all(type(r) is list and len(r) == len(names) for r in rows):
        raise BadRequest(f"{prefix}data: expected rows of {len(names)} cells, one for each column")
    return names, rows


def _flatten(value: Any, field: str) -> tuple[list[int], list[Any], set[type]]:
    """The shape, the items and their types. NumPy would pad every number to the longest text."""
    shape, items = [], [value]
    while list in (kinds := set(map(type, items))):
        if len(kinds) > 1 or len(set(map(len, items))) > 1:
            raise BadRequest(f"{field}: expected an array, got rows of unequal length")
        shape.append(len(items[0]))
        if len(shape) > MAX_AXES:
            raise BadRequest(f"{field}: expected at most {MAX_AXES} axes")
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
    return shape, items, kinds


def _number(item: Any, dtype: str, field: str) -> Any:
    if isinstance(item, int | float | np.number | np.bool):
        return item
    if "float" in dtype and item is None:
        return math.nan
    if "float" in dtype and type(item) is str and item.lower() in _NOT_FINITE:
        return _NOT_FINITE[item.lower()]
    came = "null" if item is None else brief(item)
    raise BadRequest(f"{field}: expected {dtype} numbers, got {came}")


def _floats(items: list[Any], dtype: str, field: str) -> Array:
    try:
        return as_dtype(np.array(items, float), dtype, field)
    except OverflowError:
        raise BadRequest(f"{field}: expected {dtype}, got an integer that does not fit") from None


def _integers(items: list[Any], dtype: str, field: str) -> Array:
    array = np.array(items)
    if array.dtype.kind in "biu" or (array.dtype.kind == "f" and (abs(array) < _EXACT_BELOW).all()):
        return as_dtype(array, dtype, field)
    for item in items:
        # A parser may make a float of an integer past 64 bits: -2**63 - 1 then looks like -2**63.
        low, end = (
            (1 - _EXACT_BELOW, _EXACT_BELOW) if isinstance(item, float) else (-(2**63), 2**64)
        )
        if not low <= item < end:
            raise BadRequest(
                f"{field}: expected {dtype}, got {brief(item):.40}, which does not fit, or is not "
                "exact unless written as an integer"
            )
    return as_dtype(items, dtype, field)


def _text(item: Any, field: str) -> str | bytes:
    if is_b64(item):
        return _blob(item, field)
    if not isinstance(item, str | bytes):
        raise BadRequest(f"{field}: expected str, got {brief(item)}")
    return item


def _blob(item: Any, field: str) -> bytes:
    if isinstance(item, bytes):  # from a file, or from msgpack
        return item
    text = item["b64"] if is_b64(item) else item
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except (ValueError, TypeError, AttributeError):
        raise BadRequest(f"{field}: expected bytes in base64, got {brief(text)}") from None


def _base64(blob: bytes) -> str:
    return base64.b64encode(blob).decode()


def _text_or_b64(item: str | bytes) -> Any:
    """Item by item, so that a row's spelling does not depend on the rows beside it."""
    if isinstance(item, str):
        return item
    try:
        return item.decode()
    except UnicodeDecodeError:
        return {"b64": _base64(item)}

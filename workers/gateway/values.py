"""JSON values, form fields and uploaded files, as arrays of the dtype that a model takes."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from broker.wire.convert import as_dtype
from broker.wire.errors import BadRequest, brief
from broker.wire.signature import TensorSpec
from broker.wire.tensors import MAX_AXES, NUMERIC, Array
from workers.gateway.bodies import parse_json


@dataclass(frozen=True)
class Field:
    """A part of a form. Only the input that it is for can say what its content means."""

    content: bytes
    filename: str | None = None


def as_input(value: Any, spec: TensorSpec, field: str) -> Array:
    """`value` is parsed JSON, a Field, or a list of Fields that had the same name."""
    if isinstance(value, Field):
        array = _from_field(value, spec, field)
    elif isinstance(value, list) and value and isinstance(value[0], Field):
        item = spec if spec.dtype in NUMERIC else TensorSpec(spec.dtype)
        array = _stack([_from_field(part, item, field) for part in value], field)
    else:
        array = from_json(value, spec.dtype, field)
    return array[None] if not array.ndim and spec.shape in ((1,), (-1,)) else array


def from_json(value: Any, dtype: str, field: str) -> Array:
    if dtype in NUMERIC:
        return as_dtype(only_numbers(value, field), dtype, field)
    items = _as_objects(value, field)
    if dtype == "bytes":
        blobs = [_from_base64(item, field) for item in items.flat]
        items = np.array(blobs, object).reshape(items.shape)
    return as_dtype(items, dtype, field)


def only_numbers(value: Any, field: str) -> Any:
    """Checked before NumPy sees it, which would pad every number to the longest text in it."""
    try:
        text = orjson.dumps(value)
    except TypeError:
        text = b"{"
    if b'"' in text or b"{" in text or b"null" in text:
        raise BadRequest(f"{field}: expected only finite numbers, and lists of them")
    return value


def as_text(content: bytes, field: str) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise BadRequest(f"{field}: expected UTF-8 text, got {brief(content)}") from None


def _as_objects(value: Any, field: str) -> Array:
    items = np.array(value, object)
    if items.ndim > MAX_AXES:
        raise BadRequest(f"{field}: expected at most {MAX_AXES} axes")
    return items


def _from_base64(item: Any, field: str) -> bytes:
    if isinstance(item, bytes):  # msgpack has them
        return item
    try:
        return base64.b64decode("".join(item.split()), validate=True)
    except (ValueError, AttributeError):
        raise BadRequest(f"{field}: expected a file, or base64; got {brief(item)}") from None


def _from_field(part: Field, spec: TensorSpec, field: str) -> Array:
    if spec.dtype in NUMERIC and part.content.startswith(b"\x93NUMPY"):
        return as_dtype(_from_npy(part.content, field), spec.dtype, field)
    if spec.dtype == "bytes" and part.filename is not None:
        return np.array(part.content, object)
    if spec.dtype in NUMERIC or (spec.shape and part.content.lstrip().startswith(b"[")):
        return from_json(parse_json(part.content, field), spec.dtype, field)
    return from_json(as_text(part.content, field), spec.dtype, field)


def _from_npy(content: bytes, field: str) -> Array:
    try:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except Exception as error:  # its header is parsed as Python, which fails in many ways
        raise BadRequest(f"{field} cannot be read as a .npy file: {error!r:.120}") from None


def _stack(arrays: list[Array], field: str) -> Array:
    try:
        return np.stack(arrays)
    except ValueError:
        raise BadRequest(f"{field}: expected its repeats to have one shape") from None

"""JSON values, form fields and uploaded files, as arrays of the dtype that a model takes."""

import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from broker.wire.convert import as_dtype
from broker.wire.errors import BadRequest, brief
from broker.wire.signature import TensorSpec
from broker.wire.tensors import NUMERIC, Array
from workers.gateway.bodies import parse_json
from workers.gateway.memory import hold
from workers.values import from_json

_is_not_finite = re.compile(rb"(?i)[-+]?(nan|inf|infinity)").fullmatch
_COPIES = 3  # of an input, on its way to Redis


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
        item = spec if spec.dtype in NUMERIC else TensorSpec(spec.dtype, binary=spec.binary)
        array = _stack([_from_field(part, item, field) for part in value], field)
    else:
        array = from_json(value, spec.dtype, field)
    # A number stands for a list of one, and a row for a whole tensor of one row.
    lacks_axis = array.ndim == len(spec.shape) - 1 and (spec.whole or not array.ndim)
    return array[None] if lacks_axis and spec.fits((1, *array.shape)) else array


def is_blank(value: Any, spec: TensorSpec) -> bool:
    """Whether `value` leaves an optional input out. An empty text is a text."""
    is_empty = isinstance(value, Field) and spec.dtype in NUMERIC and not value.content.strip()
    return value is None or is_empty


def as_text(content: bytes, field: str) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise BadRequest(f"{field}: expected UTF-8 text, got {brief(content)}") from None


def as_numbers(array: Array, dtype: str, field: str) -> Array:
    """Counted first: in a wider dtype, the body could grow eightfold."""
    if array.dtype != NUMERIC[dtype]:
        hold(_COPIES * array.size * NUMERIC[dtype].itemsize)
    return as_dtype(array, dtype, field)


def _from_field(part: Field, spec: TensorSpec, field: str) -> Array:
    content = part.content
    if spec.dtype in NUMERIC:
        if content.startswith(b"\x93NUMPY"):
            return as_numbers(_from_npy(content, field), spec.dtype, field)
        return from_json(_parse_numbers(content.strip(), field), spec.dtype, field)
    if spec.dtype == "bytes" and part.filename is not None:
        return np.array(content, object)
    if (spec.shape or spec.any_rank) and content.lstrip().startswith(b"["):
        return from_json(parse_json(content, field), spec.dtype, field)
    return from_json(content if spec.binary else as_text(content, field), spec.dtype, field)


def _parse_numbers(text: bytes, field: str) -> Any:
    """A cell of a CSV file is also empty for NaN, or says `inf`."""
    if not text:
        return None
    return text.decode() if _is_not_finite(text) else parse_json(text, field)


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

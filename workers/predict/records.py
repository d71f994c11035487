"""A piece of a file, and the rows of a model's inputs that it holds."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from broker.wire.convert import as_dtype
from broker.wire.errors import BadRequest, brief
from broker.wire.signature import TensorSpec, check_finite
from broker.wire.tensors import OBJECTS, Array

Inputs = Mapping[str, TensorSpec]


@dataclass(frozen=True)
class Rows:
    """arrays: (rows, ...) for each input. done: the share of the file read so far."""

    arrays: dict[str, Array]
    done: float

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where a refusal happened."""
    try:
        yield
    except BadRequest as error:
        raise BadRequest(f"{place}: {error}") from None


def as_rows(values: Mapping[str, Any], inputs: Inputs, done: float) -> Rows:
    """One row or many of each input, in its dtype and shape."""
    arrays = {}
    for name, spec in inputs.items():
        value = _decoded(values[name], name) if spec.dtype == "bytes" else values[name]
        array = as_dtype(value, spec.dtype, name)
        check_finite(array, name)
        arrays[name] = with_batch_axis(array, spec, name)
    count_rows(arrays)
    return Rows(arrays, done)


def count_rows(arrays: Mapping[str, Array]) -> int:
    counts = {len(array) for array in arrays.values()}
    if len(counts) > 1:
        came = ", ".join(f"{len(array):,} of {name}" for name, array in arrays.items())
        raise BadRequest(f"expected as many rows of each input, got {came}")
    return counts.pop()


def with_batch_axis(array: Array, spec: TensorSpec, name: str) -> Array:
    """A row may be flat. Any other shape of the right size is refused: it may be transposed."""
    shape = array.shape
    if not array.size:
        raise BadRequest(f"{name}: expected some data, got none")
    if spec.fits(shape):
        return array[None]
    if shape and spec.fits(shape[1:]):
        return array
    is_flat = shape[-1:] == (spec.size,) and len(shape) <= 2
    if is_flat or (spec.size == 1 and len(shape) <= 1):
        return array.reshape(-1, *spec.shape)
    raise BadRequest(f"{name}: expected rows of shape {spec.shape}, got shape {shape}")


def is_textual(spec: TensorSpec) -> bool:
    return spec.dtype in OBJECTS


def _decoded(value: Any, name: str) -> Any:
    """Files of text spell bytes in base64."""
    if isinstance(value, list):
        return [_decoded(item, name) for item in value]
    if not isinstance(value, str):
        return value
    try:
        return base64.b64decode("".join(value.split()), validate=True)
    except ValueError:
        raise BadRequest(f"{name}: expected bytes in base64, got {brief(value)}") from None

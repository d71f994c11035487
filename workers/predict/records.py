"""A piece of a file, and the rows of a model's inputs that it holds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from broker.wire.convert import as_tensor
from broker.wire.errors import BadRequest
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import OBJECTS, Array
from workers.values import from_json


@dataclass(frozen=True)
class Rows:
    """arrays: (rows, ...) for each input given. Each row has all of a whole tensor.

    done: the share of the file read so far.
    place: where they stand, such as "line 3". first: which row of that place the first is, if
        the place holds several.
    kept: for each row, its cells in the columns of `--keep`.
    """

    arrays: dict[str, Array]
    done: float
    place: str = ""
    first: int | None = None
    kept: Sequence[Mapping[str, Any]] = ()

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    @property
    def where(self) -> str:
        """The first row's place."""
        return f"{self.place}: row {self.first}".removeprefix(": ") if self.first else self.place

    def within(self, place: str, done: float) -> "Rows":
        place = f"{place}: {self.place}".removesuffix(": ")
        return Rows(self.arrays, done, place, self.first, self.kept)

    def cut(self, start: int, end: int) -> "Rows":
        arrays = {name: array[start:end] for name, array in self.arrays.items()}
        first = self.first and self.first + start
        return Rows(arrays, self.done, self.place, first, self.kept[start:end])


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where a refusal happened."""
    try:
        yield
    except BadRequest as error:
        raise BadRequest(f"{place}: {error}") from None


def as_rows(values: Mapping[str, Any], signature: Signature, done: float, place: str = "") -> Rows:
    """One row or many of each input, from arrays or JSON's values, in its dtype and shape."""
    arrays = {}
    for name, value in values.items():
        spec = signature.accepted[name]
        if not isinstance(value, np.ndarray):
            value = from_json(value, spec.dtype, name)
        arrays[name] = with_batch_axis(as_tensor(value, spec, name), spec, name)
    rows = Rows(aligned(arrays, signature), done, place)
    return rows if len(rows) == 1 else replace(rows, first=1)


def aligned(arrays: dict[str, Array], signature: Signature) -> dict[str, Array]:
    """As many rows of each input. A setting that is given once holds for them all."""
    count = max(map(len, arrays.values()))
    for name, array in arrays.items():
        if len(array) < count:
            if len(array) > 1 or not (name in signature.optional or signature.inputs[name].whole):
                came = ", ".join(f"{len(array):,} of {name}" for name, array in arrays.items())
                raise BadRequest(
                    f"expected as many rows of each input, got {came}; --whole sends them as "
                    "they are"
                )
            arrays = arrays | {name: np.broadcast_to(array, (count, *array.shape[1:]))}
    return arrays


def with_batch_axis(array: Array, spec: TensorSpec, name: str) -> Array:
    """A row may be flat. Any other shape of the right size is refused: it may be transposed."""
    shape, size = array.shape, size_of(spec)
    if spec.fits(shape):
        return array[None]
    if not array.size and not (len(array) and spec.fits(shape[1:])):
        raise BadRequest(f"{name}: expected some data, got none")
    if shape and spec.fits(shape[1:]):
        return array
    if (shape[-1:] == (size,) and len(shape) <= 2) or (size == 1 and len(shape) <= 1):
        return array.reshape(-1, *spec.shape)
    wanted = "shape" if spec.whole else "rows of shape"
    raise BadRequest(f"{name}: expected {wanted} {spec.shape}, got shape {shape}")


def size_of(spec: TensorSpec) -> int | None:
    """The items that one row of a file has of this tensor, unless that varies."""
    return spec.size or (None if spec.any_rank or -1 in spec.shape else math.prod(spec.shape))


def is_textual(spec: TensorSpec) -> bool:
    return spec.dtype in OBJECTS

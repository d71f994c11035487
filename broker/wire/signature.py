"""What a model takes and gives, and the check of arrays against that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from broker.wire.errors import BadRequest, brief
from broker.wire.tensors import MAX_AXES, NUMERIC, OBJECTS, Array, dtype_name


@dataclass(frozen=True)
class TensorSpec:
    """One row of an input or output: no batch axis, and -1 for an axis of varying length."""

    dtype: str
    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", _declared_dtype(self.dtype))
        object.__setattr__(self, "shape", _declared_shape(self.shape))

    def __str__(self) -> str:
        return f"{self.dtype} ({', '.join(['rows', *map(str, self.shape)])})"

    @cached_property
    def size(self) -> int | None:
        """The items in a row, unless that varies."""
        return None if -1 in self.shape else math.prod(self.shape)

    @cached_property
    def row_bytes(self) -> int:
        """The bytes in a row, or 0 where that varies."""
        return (self.size or 0) * NUMERIC[self.dtype].itemsize if self.dtype in NUMERIC else 0

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether `shape` is the shape of one row."""
        return shape == self.shape or (
            len(shape) == len(self.shape)
            and all(want in (-1, size) for want, size in zip(self.shape, shape, strict=True))
        )

    def describes(self, array: Array) -> bool:
        """Whether `array` is some rows of this."""
        return array.ndim > 0 and dtype_name(array) == self.dtype and self.fits(array.shape[1:])


def _declared_dtype(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype))  # np.float32, str and np.dtype(...) also serve
    if name not in NUMERIC and name not in OBJECTS:
        raise BadRequest(f"{name!r} is not a dtype; use one of {', '.join([*NUMERIC, *OBJECTS])}")
    return name


def _declared_shape(shape: Any) -> tuple[int, ...]:
    if isinstance(shape, tuple | list) and len(shape) < MAX_AXES:
        sizes = [-1 if size is None else size for size in shape]
        if all(isinstance(size, int | np.integer) and (size > 0 or size == -1) for size in sizes):
            return tuple(map(int, sizes))
    raise BadRequest(f"{shape!r} is not a row's shape; use a tuple of sizes, -1 where one varies")


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]

    def __str__(self) -> str:
        sides = (self.inputs, self.outputs)
        return " -> ".join(", ".join(f"{n}: {spec}" for n, spec in s.items()) for s in sides)

    @cached_property
    def plain_input(self) -> tuple[str, TensorSpec] | None:
        """The input, if there is only one, and all rows in and out have a fixed size in bytes."""
        specs = (*self.inputs.values(), *self.outputs.values())
        is_plain = len(self.inputs) == 1 and all(spec.row_bytes for spec in specs)
        return next(iter(self.inputs.items())) if is_plain else None

    @cached_property
    def policy_output(self) -> str | None:
        """The output called `policy`, or else the only one with several numbers a row."""
        return self._output("policy", [n for n, spec in self.outputs.items() if spec.size != 1])

    @cached_property
    def value_output(self) -> str | None:
        """The output called `value`, or else the only one with one number a row."""
        return self._output("value", [n for n, spec in self.outputs.items() if spec.size == 1])

    def _output(self, name: str, candidates: list[str]) -> str | None:
        if name in self.outputs:
            return name
        return candidates[0] if len(candidates) == 1 else None

    def check_names(self, given: Mapping[Any, Any], field: str) -> None:
        if given.keys() != self.inputs.keys():
            came = ", ".join(brief(name) for name in list(given)[:8]) or "nothing"
            raise BadRequest(f"{field}: expected {', '.join(map(repr, self.inputs))}; got {came}")

    def check_inputs(self, arrays: Mapping[str, Array], field: str = "inputs") -> int:
        """The number of rows in `arrays`, which hold each input, if the model can take them."""
        rows = 0
        for name, spec in self.inputs.items():
            array = arrays[name]
            if not spec.describes(array):
                came = f"{dtype_name(array)} {array.shape}"
                raise BadRequest(f"{field}.{name}: expected {spec}, got {came}")
            if not array.size:
                raise BadRequest(f"{field}.{name}: expected some data, got shape {array.shape}")
            if rows and len(array) != rows:
                raise BadRequest(
                    f"{field}.{name}: expected {rows} rows like the other inputs, got {len(array)}"
                )
            check_finite(array, f"{field}.{name}")
            rows = len(array)
        return rows

    def to_json(self) -> dict[str, Any]:
        """Lists, because the order of inputs and outputs matters to positional clients."""
        return {
            side: [{"name": n, "dtype": s.dtype, "shape": list(s.shape)} for n, s in specs.items()]
            for side, specs in (("inputs", self.inputs), ("outputs", self.outputs))
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Signature":
        inputs, outputs = (
            {spec["name"]: TensorSpec(spec["dtype"], spec["shape"]) for spec in document[side]}
            for side in ("inputs", "outputs")
        )
        return cls(inputs, outputs)


def check_finite(array: Array, field: str) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise BadRequest(f"{field}: expected finite numbers, got NaN or infinity")

"""What a model takes and gives, and the check of arrays against that."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from broker.wire.errors import BadRequest, brief
from broker.wire.tensors import MAX_AXES, NUMERIC, OBJECTS, Array, dtype_name

OTHER_VALUES = "other_values"
"""The output for the sides that are not to move, which is neither the policy nor the value."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. `shape` is one row's, with -1 for an axis of varying length.

    whole: the tensor has no rows, and `shape` is all of it.
    any_rank: it is whole, and may have any shape.
    binary: a `str` that may hold bytes too, as TensorFlow's strings do.
    """

    dtype: str
    shape: tuple[int, ...] = ()
    _: KW_ONLY
    whole: bool = False
    any_rank: bool = False
    binary: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", _declared_dtype(self.dtype))
        object.__setattr__(self, "any_rank", self.any_rank or (self.whole and self.shape is None))
        object.__setattr__(self, "whole", self.whole or self.any_rank)
        object.__setattr__(self, "shape", () if self.any_rank else _declared_shape(self.shape))

    def __str__(self) -> str:
        axes = [*(() if self.whole else ("rows",)), *map(str, self.shape)]
        return f"{self.dtype} ({'any shape' if self.any_rank else ', '.join(axes)})"

    @cached_property
    def size(self) -> int | None:
        """The items in a row, unless that varies or it has no rows."""
        return None if self.whole or -1 in self.shape else math.prod(self.shape)

    @cached_property
    def row_bytes(self) -> int:
        """The bytes in a row, or 0 where that varies."""
        return (self.size or 0) * NUMERIC[self.dtype].itemsize if self.dtype in NUMERIC else 0

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether `shape` is that of one row, or of all of a whole tensor."""
        return (
            shape == self.shape
            or self.any_rank
            or (
                len(shape) == len(self.shape)
                and all(want in (-1, size) for want, size in zip(self.shape, shape, strict=True))
            )
        )

    def describes(self, array: Array) -> bool:
        """Whether `array` is some rows of this, or all of it."""
        if (name := dtype_name(array)) != self.dtype and not (
            name in OBJECTS and self.dtype in OBJECTS and (self.binary or not array.size)
        ):
            return False
        return (
            self.fits(array.shape) if self.whole else array.ndim > 0 and self.fits(array.shape[1:])
        )

    def to_json(self) -> dict[str, Any]:
        shape = None if self.any_rank else list(self.shape)
        return {"dtype": self.dtype, "shape": shape} | ({"whole": True} if self.whole else {})

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "TensorSpec":
        return cls(entry["dtype"], entry["shape"], whole=entry.get("whole", False))


Specs = Mapping[str, TensorSpec]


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
    """`optional` inputs and `binary` are allowances: versions of one model may differ in them."""

    inputs: Specs
    outputs: Specs
    optional: Specs = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        sides = (self.inputs, self.outputs)
        return " -> ".join(", ".join(f"{n}: {spec}" for n, spec in s.items()) for s in sides)

    @cached_property
    def accepted(self) -> Specs:
        return {**self.inputs, **self.optional}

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
        candidates = [other for other in candidates if other != OTHER_VALUES]
        return candidates[0] if len(candidates) == 1 else None

    def check_names(self, given: Mapping[Any, Any], field: str) -> None:
        if not self.inputs.keys() <= given.keys() <= self.accepted.keys():
            came = ", ".join(brief(name) for name in list(given)[:8]) or "nothing"
            optional = ", ".join(map(repr, list(self.optional)[:8]))
            raise BadRequest(
                f"{field}: expected {', '.join(map(repr, self.inputs))}"
                f"{optional and f', and optionally {optional}'}; got {came}"
            )

    def check_shapes(self, arrays: Mapping[str, Array], field: str = "inputs") -> None:
        for name, array in arrays.items():
            if not (spec := self.accepted[name]).describes(array):
                came = f"{dtype_name(array)} {array.shape}"
                raise BadRequest(f"{field}.{name}: expected {spec}, got {came}")

    def rows_in(self, arrays: Mapping[str, Array]) -> int:
        """The rows of each input that has rows. 0 if they differ, or if any is empty."""
        rows = 0
        for name, spec in self.inputs.items():
            if not spec.whole:
                if not (array := arrays[name]).size or rows not in (0, len(array)):
                    return 0
                rows = len(array)
        return rows

    def check_rows(self, arrays: Mapping[str, Array], field: str = "inputs") -> int:
        """The number of rows in `arrays`, if they could be part of a batch."""
        self.check_shapes(arrays, field)
        if rows := self.rows_in(arrays):
            return rows
        for name, array in arrays.items():
            if not array.size:
                raise BadRequest(f"{field}.{name}: expected some data, got shape {array.shape}")
        came = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise BadRequest(f"{field}: expected as many rows of each input, got {came}")

    def to_json(self) -> dict[str, Any]:
        return {"inputs": _listed(self.inputs), "outputs": _listed(self.outputs)}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Signature":
        return cls(_named(document["inputs"]), _named(document["outputs"]))

    def allowances(self) -> dict[str, Any]:
        """What `to_json`, and so a version's digest, leaves out."""
        binary = any(spec.binary for spec in (*self.inputs.values(), *self.outputs.values()))
        return {"optional": _listed(self.optional), "binary": binary}

    def allowing(self, allowances: Mapping[str, Any]) -> "Signature":
        binary = allowances.get("binary", False)
        inputs, outputs = (
            {name: replace(s, binary=binary and s.dtype == "str") for name, s in specs.items()}
            for specs in (self.inputs, self.outputs)
        )
        return Signature(inputs, outputs, _named(allowances.get("optional", [])))


def _listed(specs: Specs) -> list[dict[str, Any]]:
    """A list, because the order of inputs and outputs matters to positional clients."""
    return [{"name": name, **spec.to_json()} for name, spec in specs.items()]


def _named(entries: list[dict[str, Any]]) -> Specs:
    return {entry["name"]: TensorSpec.from_json(entry) for entry in entries}


def check_finite(array: Array, field: str) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise BadRequest(f"{field}: expected finite numbers, got NaN or infinity")

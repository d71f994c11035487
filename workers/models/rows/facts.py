"""What is known of a tensor without its numbers: its shape, and where the batch's rows lie."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

MOST_ITEMS = 32
"""The values of tensors up to this size are followed, because graphs compute their shapes."""

Shape = Sequence[int] | None
"""As a file declares it: -1 for an axis of any length, and None for any rank."""

_symbols = itertools.count(1)


class Mixed(Exception):
    """Raised by a rule, or standing for a tensor, that is not known to keep the rows apart."""


@dataclass(frozen=True)
class Size:
    """A number times some unknowns. Unknown 0 is the count of rows, and no other depends on it."""

    factor: float = 1
    symbols: tuple[int, ...] = ()

    def __mul__(self, other: "Size") -> "Size":
        return Size(self.factor * other.factor, tuple(sorted(self.symbols + other.symbols)))

    def over(self, other: "Size") -> "Size | None":
        """The quotient, if it is known to be whole."""
        own, others = Counter(self.symbols), Counter(other.symbols)
        if not other.factor or self.factor % other.factor or others - own:
            return None
        return Size(self.factor // other.factor, tuple((own - others).elements()))

    @property
    def has_rows(self) -> bool:
        return 0 in self.symbols

    @property
    def is_known(self) -> bool:
        return not self.symbols

    def __index__(self) -> int:
        if self.symbols:
            raise Mixed
        return int(self.factor)


ZERO, ONE, ROWS = Size(0), Size(), Size(1, (0,))


def unknown() -> Size:
    return Size(1, (next(_symbols),))


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


@dataclass(frozen=True, eq=False)
class Fact:
    """A tensor, in which whatever belongs to a row depends on that row alone.

    shape: None if even its rank is not known.
    items: the values of a small tensor, as an array of `Size`.
    outer: the rows' axis runs as (outer, rows, the rest), as after flattening (steps, rows).
    """

    shape: tuple[Size, ...] | None
    items: Any = None
    outer: Size = ONE

    def __post_init__(self) -> None:
        if sum(size.symbols.count(0) for size in self.shape or ()) > 1:
            raise Mixed

    @property
    def sizes(self) -> tuple[Size, ...]:
        if self.shape is None:
            raise Mixed
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def axis(self) -> int | None:
        """The one that the rows lie along."""
        return next((axis for axis, size in enumerate(self.shape or ()) if size.has_rows), None)

    @property
    def values(self) -> list[Size]:
        if self.items is None:
            raise Mixed
        return list(self.items.flat)

    @property
    def counts_rows(self) -> bool:
        return self.items is not None and any(size.has_rows for size in self.items.flat)

    @property
    def is_shared(self) -> bool:
        """Whether it is the same whichever rows are in the batch, and however many."""
        return self is not EMPTY_LIST and self.axis is None and not self.counts_rows


EMPTY_LIST = Fact(None)
"""A list is a fact with one more axis in front, once something has been put in it."""

Outcome = Fact | Mixed


def holding(items: Any) -> Fact:
    array = np.array(items, object)
    return Fact(tuple(map(Size, array.shape)), array if array.size <= MOST_ITEMS else None)


def constant(array: Any) -> Fact:
    array = np.asarray(array)
    if array.dtype.kind not in "biuf" or array.size > MOST_ITEMS:
        return declared(array.shape)
    return holding(np.frompyfunc(Size, 1, 1)(array))


def declared(shape: Shape) -> Fact:
    """A shared tensor."""
    return refined(Fact(None), shape)


def batch_of(shape: Sequence[int]) -> Fact:
    return Fact((ROWS, *declared(shape[1:]).sizes))


def refined(fact: Fact, static: Shape) -> Fact:
    """With the lengths that the graph's own framework has worked out."""
    if fact is EMPTY_LIST or fact.items is not None:
        return fact
    shape = fact.shape
    if shape is None and static is not None:
        shape = tuple(unknown() for _ in static)
    if shape is not None and static is not None and len(shape) == len(static):
        shape = tuple(
            size if size.has_rows or length < 0 else Size(length)
            for size, length in zip(shape, static, strict=True)
        )
    if shape is not None and all(size.is_known for size in shape):
        lengths = [int(size) for size in shape]
        if (count := math.prod(lengths)) <= MOST_ITEMS:
            return Fact(shape, np.array([unknown() for _ in range(count)], object).reshape(lengths))
    return Fact(shape, None, fact.outer)


def either(one: Outcome, other: Outcome, loose: set[Size] | None = None) -> Outcome:
    """What is true of both; `one` itself if that is. `loose` are the sizes made up for this."""
    if isinstance(one, Mixed) or other is EMPTY_LIST:
        return one
    if isinstance(other, Mixed) or one is EMPTY_LIST:
        return other
    made_up = set() if loose is None else loose

    def widened(own: Sequence[Size], others: Sequence[Size]) -> list[Size]:
        sizes = []
        for size, rival in zip(own, others, strict=True):
            if size != rival and (size.has_rows or rival.has_rows):
                raise Mixed
            if size != rival and size not in made_up:
                made_up.add(size := unknown())
            sizes.append(size)
        return sizes

    try:
        if one.items is not None and other.items is not None and one.shape == other.shape:
            values = widened(one.values, other.values)
            same = values == one.values
            return one if same else holding(np.array(values, object).reshape(one.items.shape))
        if one.outer != other.outer or one.counts_rows or other.counts_rows:
            raise Mixed
        shape = tuple(widened(one.sizes, other.sizes))
        return one if shape == one.shape and one.items is None else Fact(shape, None, one.outer)
    except (Mixed, ValueError):
        if one.is_shared and other.is_shared:
            return one if one.shape is None else Fact(None)
        return Mixed("a branch or a loop moves its rows about")

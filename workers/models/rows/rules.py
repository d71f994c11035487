"""What each kind of operation does to the rows, whatever a format calls it."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from workers.models.rows.facts import (
    MOST_ITEMS,
    ONE,
    ROWS,
    ZERO,
    Fact,
    Mixed,
    Size,
    holding,
    product,
    unknown,
)

Labels = Sequence[Hashable]
_TO_THE_END = 2**31 - 1


def contract(output: Labels, *operands: tuple[Fact, Labels]) -> Fact:
    """As in einsum: a label ties axes together, and the rows' must reach the output once.

    An output's label may be a `Size`, or one that no operand has, for a length that is not known.
    """
    lengths: dict[Hashable, set[Size]] = defaultdict(set)
    rows = set()
    for fact, labels in operands:
        if fact.counts_rows:
            raise Mixed
        for label, size in zip(labels, fact.sizes, strict=True):
            lengths[label].add(size)
        if fact.axis is not None:
            rows.add((labels[fact.axis], fact.outer))
    if len(rows) > 1:
        raise Mixed
    outer = ONE
    if rows:
        [(label, outer)] = rows
        if list(output).count(label) != 1 or len(lengths[label] - {ONE}) > 1:
            raise Mixed
    shape = (label if isinstance(label, Size) else _broadcast(lengths[label]) for label in output)
    return Fact(tuple(shape), None, outer)


def _broadcast(sizes: set[Size]) -> Size:
    if len(rest := (sizes - {ONE}) or sizes) == 1:
        return next(iter(rest))
    return next((size for size in rest if size.is_known), unknown())


def from_the_end(rank: int) -> range:
    """Labels by which shapes of different ranks line up."""
    return range(-rank, 0)


def elementwise(*facts: Fact) -> Fact:
    operands = [(fact, from_the_end(fact.rank)) for fact in facts]
    return contract(from_the_end(max(fact.rank for fact in facts)), *operands)


def einsum(equation: str, *facts: Fact) -> Fact:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    spelled = list(zip(facts, terms.split(","), strict=True))

    def labels(term: str, spare: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *from_the_end(spare if dots else 0), *after]

    spares = [fact.rank - len(term.replace("...", "")) for fact, term in spelled]
    operands = [(f, labels(term, n)) for (f, term), n in zip(spelled, spares, strict=True)]
    return contract(labels(result, max(spares)), *operands)


def matmul(a: Fact, b: Fact, turn_a: bool = False, turn_b: bool = False) -> Fact:
    left, right = "ki" if turn_a else "ik", "jk" if turn_b else "kj"
    left, right = "k" if a.rank == 1 else left, "k" if b.rank == 1 else right
    return einsum(f"...{left},...{right}->...{(left + right).replace('k', '')}", a, b)


def along(x: Fact, axes: Iterable[int], *, resized: bool = False) -> Fact:
    """An operation that mixes what lies along these axes, and may change their lengths."""
    touched = {axis % x.rank for axis in axes}
    if x.axis in touched:
        raise Mixed
    output = [(axis,) if resized and axis in touched else axis for axis in range(x.rank)]
    return contract(output, (x, range(x.rank)))


def reverse_each(x: Fact, lengths: Fact, time_axis: int, batch_axis: int) -> Fact:
    labels = range(x.rank)
    return contract(labels, (along(x, [time_axis]), labels), (lengths, [labels[batch_axis]]))


def reduce(x: Fact, axes: Iterable[int], keep: bool) -> Fact:
    gone = {axis % x.rank for axis in axes}
    output = [ONE if axis in gone else axis for axis in range(x.rank) if keep or axis not in gone]
    return contract(output, (x, range(x.rank)))


def reduce_product(x: Fact, axes: Iterable[int], keep: bool) -> Fact:
    if x.items is None:
        return reduce(x, axes, keep)
    return holding(np.prod(x.items, tuple(axes), keepdims=keep, initial=ONE))  # type: ignore[call-overload]


def transpose(x: Fact, order: Sequence[int]) -> Fact:
    if x.items is not None:
        return holding(x.items.transpose(order))
    return contract([axis % x.rank for axis in order], (x, range(x.rank)))


def squeeze(x: Fact, axes: Sequence[int] | None) -> Fact:
    """With no axes it would drop the rows' too, in a batch of one."""
    axes = axes or [axis for axis, size in enumerate(x.sizes) if int(size) == 1]
    return reduce(x, axes, False) if x.items is None else holding(x.items.squeeze(tuple(axes)))


def unsqueeze(x: Fact, axes: Sequence[int]) -> Fact:
    if x.items is not None:
        return holding(np.expand_dims(x.items, tuple(axes)))
    rank, old = x.rank + len(axes), itertools.count()
    new = {axis % rank for axis in axes}
    return contract([ONE if a in new else next(old) for a in range(rank)], (x, range(x.rank)))


def repeat(x: Fact, axis: int) -> Fact:
    """With a new axis of some length, as for a loop's steps or one-hot codes."""
    return along(unsqueeze(elementwise(x), [axis]), [axis], resized=True)


def concat(facts: Sequence[Fact], axis: int) -> Fact:
    if all(fact.items is not None for fact in facts):
        return holding(np.concatenate([fact.items for fact in facts], axis))
    parts = [fact.sizes[axis] for fact in facts]
    total = Size(sum(map(int, parts))) if all(part.is_known for part in parts) else unknown()
    labels = range(facts[0].rank)
    output = [total if label == labels[axis] else label for label in labels]
    return contract(output, *((fact, labels) for fact in facts))


def gather(x: Fact, indices: Fact, axis: int, batch_dims: int = 0) -> Fact:
    if x.items is not None and indices.items is not None and not batch_dims:
        places = np.reshape([*map(int, indices.values)], indices.items.shape).astype(int)
        return holding(x.items.take(places, axis))
    own, axis = list(range(x.rank)), axis % x.rank
    picks = [*own[:batch_dims], *((n,) for n in range(batch_dims, indices.rank))]
    return contract(
        [*own[:axis], *picks[batch_dims:], *own[axis + 1 :]], (x, own), (indices, picks)
    )


def index(x: Fact, key: Sequence[Any]) -> Fact:
    """`x[key]` as in NumPy, where the numbers are sizes."""
    if x.items is not None:
        return holding(x.items[tuple(int(k) if isinstance(k, Size) else k for k in key)])
    parts: list[Any] = list(key) if Ellipsis in key else [*key, ...]
    at = parts.index(...)
    parts[at : at + 1] = [slice(None)] * (x.rank - sum(k not in (None, ...) for k in parts))
    output: list[Hashable] = []
    axes = iter(range(x.rank))
    for part in parts:
        axis = None if part is None else next(axes)
        if axis is None:
            output.append(ONE)
        elif isinstance(part, slice):
            size = x.sizes[axis]
            output.append(axis if _takes_all(part, size) else _sliced(part, size))
        elif part.has_rows:
            raise Mixed
    return contract(output, (x, range(x.rank)))


def _takes_all(part: slice, size: Size) -> bool:
    to_the_end = part.stop in (None, size) or (part.stop.is_known and int(part.stop) >= _TO_THE_END)
    return part.start in (None, ZERO) and part.step in (None, ONE) and to_the_end


def _sliced(part: slice, size: Size) -> Size:
    bounds = [bound for bound in (part.start, part.stop, part.step) if bound is not None]
    if any(bound.has_rows for bound in bounds):
        raise Mixed
    return Size(len(range(size)[part])) if all(n.is_known for n in (size, *bounds)) else unknown()


def pad(x: Fact, margins: Sequence[tuple[Size, Size]]) -> Fact:
    if any(size.has_rows for margin in margins for size in margin):
        raise Mixed
    return along(x, [a for a, margin in enumerate(margins) if margin != (ZERO, ZERO)], resized=True)


def reshape(x: Fact, target: Sequence[Size]) -> Fact:
    """Memory keeps its order, so the rows stay apart if as much lies before them as did."""
    shape = list(target)
    if Size(-1) in shape:
        at = shape.index(Size(-1))
        rest = product(shape[:at] + shape[at + 1 :])
        shape[at] = (None if x.shape is None else product(x.shape).over(rest)) or unknown()
    if x.items is not None:
        return holding(x.items.reshape([int(size) for size in shape]))
    axis = Fact(tuple(shape)).axis
    if x.axis is None and axis is None:
        return Fact(tuple(shape))
    if x.axis is None or axis is None:
        raise Mixed
    own, new = product(x.sizes), product(shape)
    if (own.over(new) or new.over(own) or ONE).factor != 1:
        raise Mixed  # onnxruntime makes such a shape fit, by changing the rows' axis
    outer = (product(x.sizes[: x.axis]) * x.outer).over(product(shape[:axis]))
    if not outer or not shape[axis].over(outer * ROWS):
        raise Mixed
    return Fact(tuple(shape), None, outer)


def tile(x: Fact, repeats: Sequence[Size]) -> Fact:
    shape = tuple(itertools.starmap(operator.mul, zip(x.sizes, repeats, strict=True)))
    if x.counts_rows:
        raise Mixed
    return Fact(shape, None, ONE if x.axis is None else x.outer * repeats[x.axis])


def fill(shape: Sequence[Size], value: Fact) -> Fact:
    if (count := product(shape)).is_known and int(count) <= MOST_ITEMS:
        return holding(np.full([int(size) for size in shape], value.values[0]))
    return elementwise(Fact(tuple(shape)), reshape(value, []))


def count_up(start: Fact, stop: Fact, step: Fact) -> Fact:
    bounds = [fact.values[0] for fact in (start, stop, step)]
    if any(bound.has_rows for bound in bounds):
        raise Mixed
    if all(bound.is_known and bound.factor % 1 == 0 for bound in bounds):
        numbers = range(*bounds)
        if len(numbers) <= MOST_ITEMS:
            return holding([*map(Size, numbers)])
    return Fact((unknown(),))


def arithmetic(fold: Callable[..., Size | None], *facts: Fact) -> Fact:
    """An elementwise operation, of which `fold` gives an item where it can."""
    if any(fact.items is None for fact in facts):
        return elementwise(*facts)

    def item(*sizes: Size) -> Size:
        folded = fold(*sizes)
        if folded is None and any(size.has_rows for size in sizes):
            raise Mixed
        return folded or unknown()

    return holding(np.frompyfunc(item, len(facts), 1)(*(fact.items for fact in facts)))


def on_numbers(operation: Callable[..., float]) -> Callable[..., Size | None]:
    def fold(*sizes: Size) -> Size | None:
        known = all(size.is_known for size in sizes)
        return Size(operation(*(size.factor for size in sizes))) if known else None

    return fold


def equal(a: Size, b: Size) -> Size | None:
    """Exporters compare a shape with -1 before they expand to it."""
    if Size(-1) in (a, b) and ROWS in (a, b):
        return ZERO
    return ONE if a == b else on_numbers(operator.eq)(a, b)


def choose(condition: Size, yes: Size, no: Size) -> Size | None:
    return (yes if condition.factor else no) if condition.is_known else None


def whole_number(size: Size) -> Size | None:
    """What a cast to a wide type leaves as it was."""
    return size if size.factor % 1 == 0 else None

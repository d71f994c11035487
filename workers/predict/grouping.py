"""Rows gathered into requests. The model sees them together only under a fixed batch or --whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from broker.wire.errors import BadRequest
from broker.wire.signature import Signature, Specs
from broker.wire.tensors import Array
from workers.predict.records import Rows

MOST_ROWS = 64


def as_whole(signature: Signature) -> Signature:
    """The signature by which one row of a file is all of a request."""

    def convert(specs: Specs) -> Specs:
        return {
            name: spec if spec.whole else replace(spec, shape=(-1, *spec.shape), whole=True)
            for name, spec in specs.items()
        }

    return Signature(*map(convert, (signature.inputs, signature.outputs, signature.optional)))


def fixed_batch(signature: Signature) -> tuple[Signature, int]:
    """The signature of one row, and how many the model takes at once: 1, unless that is fixed.

    It is where every output, and some input, has the same first axis. A vector is no batch.
    """
    inputs, outputs = signature.inputs.values(), signature.outputs.values()
    axis, *others = {spec.shape[:1] if spec.whole else () for spec in outputs}
    if others or axis in ((), (-1,), (1,)) or not all(spec.whole for spec in inputs):
        return signature, 1
    batched = [spec for spec in inputs if spec.shape[:1] == axis]
    if not batched or all(len(spec.shape) == 1 for spec in (*batched, *outputs)):
        return signature, 1

    def convert(specs: Specs) -> Specs:
        return {
            name: replace(s, shape=s.shape[1:], whole=False) if s.shape[:1] == axis else s
            for name, s in specs.items()
        }

    optional = as_whole(signature).optional
    return Signature(convert(signature.inputs), convert(signature.outputs), optional), axis[0]


def in_batches(pieces: Iterable[Rows], signature: Signature, size: int) -> Iterator[Rows]:
    """Each `size` rows as one. None is made up to fill a batch, since it might sway the others."""
    held: list[Rows] = []
    for piece in pieces:
        for at in range(len(piece)):
            held.append(piece.cut(at, at + 1))
            if len(held) == size:
                yield stacked(held, signature)
                held = []
    if held:
        raise BadRequest(
            f"{held[0].where}: the model takes {size} rows at a time, and only {len(held)} are "
            f"left from here; add {size - len(held)} more"
        )


def stacked(rows: Sequence[Rows], signature: Signature) -> Rows:
    """Single rows as one whole request, which can have only one value of each setting."""
    first, specs = rows[0], signature.accepted
    for row in rows:
        for name in first.arrays | row.arrays:
            one, other = first.arrays.get(name), row.arrays.get(name)
            if (
                one is None
                or other is None
                or one.shape != other.shape
                or (specs[name].whole and repr(one.tolist()) != repr(other.tolist()))  # NaN too
            ):
                raise BadRequest(
                    f"{row.where}: its {name!r} does not match that of {first.where}, which is "
                    "in the same request"
                )
    arrays = {
        name: array if specs[name].whole else np.stack([row.arrays[name] for row in rows], 1)
        for name, array in first.arrays.items()
    }
    return replace(first, arrays=arrays, done=rows[-1].done)


@dataclass
class RowGroup:
    """Neighbouring rows of one shape. size: at least their bytes on the wire."""

    parts: list[Rows] = field(default_factory=list)
    count: int = 0
    size: int = 0

    def arrays(self) -> dict[str, Array]:
        names = self.parts[0].arrays
        return {name: np.concatenate([part.arrays[name] for part in self.parts]) for name in names}


def gather(
    pieces: Iterable[Rows], may_join: Callable[[Rows], bool], most_bytes: int
) -> Iterator[RowGroup]:
    """The same rows, with neighbours joined and long runs cut."""
    held = RowGroup()
    try:
        for piece in pieces:
            most_rows = MOST_ROWS if may_join(piece) else 1
            for rows, size in _cut(piece, most_rows, most_bytes):
                is_full = held.count + len(rows) > most_rows or held.size + size > most_bytes
                if held.count and (is_full or _shapes(rows) != _shapes(held.parts[0])):
                    yield held
                    held = RowGroup()
                held.parts.append(rows)
                held.count, held.size = held.count + len(rows), held.size + size
    except BadRequest:
        yield from [held] if held.count else []  # the rows before a bad one are answered
        raise
    if held.count:
        yield held


def _cut(rows: Rows, most_rows: int, most_bytes: int) -> Iterator[tuple[Rows, int]]:
    """Parts that fit in a request, each with its size. A single row is left for the fleet."""
    if len(rows) <= most_rows:
        size = sum(map(_most_bytes, rows.arrays.values()))
        if len(rows) == 1 or size <= most_bytes:
            yield rows, size
            return
    step = min(most_rows, (len(rows) + 1) // 2)
    for start in range(0, len(rows), step):
        yield from _cut(rows.cut(start, start + step), most_rows, most_bytes)


def _most_bytes(array: Array) -> int:
    if array.dtype.kind != "O":
        return array.nbytes
    return sum(5 + len(item) * (4 if isinstance(item, str) else 1) for item in array.flat)


def _shapes(rows: Rows) -> dict[str, tuple[int, ...]]:
    return {name: array.shape[1:] for name, array in rows.arrays.items()}

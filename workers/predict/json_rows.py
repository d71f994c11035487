"""Rows from JSON and JSON Lines. Both are a run of values, and each value holds rows."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from broker.wire.errors import BadRequest, brief
from broker.wire.signature import Signature
from workers.predict.cells import read_cells
from workers.predict.columns import Columns, find_columns, named_columns, plain, report_unsent
from workers.predict.numbers import Numbers
from workers.predict.records import Rows, as_rows, located
from workers.predict.text import LONGEST, Text
from workers.values import is_b64, read_split

_WRAPPERS = ("inputs", "instances", "rows", "data")
_SPACE = re.compile(r"\s*")


def read_json(text: Text, signature: Signature, decimal: str | None) -> Iterator[Rows]:
    reader, before = Records(signature, decimal), 0.0
    for first, last, value in _values(text):
        after = last / text.line_count
        with located(place := f"line {first}"):
            for rows in reader.read(value):
                yield rows.within(place, before + (after - before) * rows.done)
        before = after


def _values(text: Text) -> Iterator[tuple[int, int, Any]]:
    """Each value, with its first and last line. One that spans lines makes the rest a document."""
    lines = enumerate(text.lines(), 1)
    for number, line in lines:
        try:
            values = list(_parse(line, number))
        except BadRequest as error:
            rest, size = [line], len(line)
            for _, more in lines:
                rest.append(more)
                if (size := size + len(more)) > LONGEST:
                    raise BadRequest(
                        f"{error}, or this is a document of more than {LONGEST >> 20} MiB; JSON "
                        "Lines and .npy have no limit"
                    ) from None
            yield from _parse("".join(rest), number)
        else:
            yield from values


def _parse(source: str, number: int) -> Iterator[tuple[int, int, Any]]:
    end = 0
    while (start := _skip_space(source, end)) < len(source):
        first = number + source.count("\n", end, start)
        try:
            value, end = _DECODER.raw_decode(source, start)
        except json.JSONDecodeError as error:
            line = first + source.count("\n", start, error.pos)
            begun = f" in the value that begins on line {first}" if line > first else ""
            raise BadRequest(
                f"line {line}, column {error.colno}: this is not JSON{begun}: "
                f"{error.msg.removesuffix(' at')}"
            ) from None
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"line {first}: this JSON cannot be read: {error}") from None
        number = first + source.count("\n", start, end)
        is_listing = number > first and type(value) is list and {dict} == set(map(type, value))
        spans = list(_spans(source, start, first, len(value))) if is_listing else []
        if spans and len(dict(spans)) == len(spans):  # each object has a line to be named by
            yield from ((*span, item) for span, item in zip(spans, value, strict=True))
        else:
            yield first, number, value


def _spans(source: str, at: int, number: int, count: int) -> Iterator[tuple[int, int]]:
    """The first and last line of each object in the list that begins at `at`, on line `number`."""
    for _ in range(count):
        start = source.index("{", at)
        first = number + source.count("\n", at, start)
        _, at = _DECODER.raw_decode(source, start)
        yield first, (number := first + source.count("\n", start, at))


def _skip_space(source: str, at: int) -> int:
    match = _SPACE.match(source, at)
    return match.end() if match else at


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {brief(key)} is there twice")
        found[key] = value
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


class Records:
    """Finds the rows in one JSON value, whichever usual way they were arranged."""

    def __init__(self, signature: Signature, decimal: str | None = None) -> None:
        self._signature, self._numbers = signature, Numbers(decimal)
        self._columns = lru_cache(maxsize=16)(self._find_columns)
        self._order: list[str] = []

    def read(self, value: Any) -> Iterator[Rows]:
        value = self._unwrapped(value)
        if not (isinstance(value, list) and value and all(map(self._is_record, value))):
            yield from self._array(value)
            return
        for number, item in enumerate(value, 1):
            with located(place := f"item {number}"):
                for rows in self._array(item):
                    yield rows.within(place, number / len(value))

    def _is_record(self, value: Any) -> bool:
        return isinstance(value, dict) and (not is_b64(value) or "b64" in self._signature.accepted)

    def _unwrapped(self, value: Any) -> Any:
        if not self._is_record(value) or not value:
            return value
        if all(isinstance(column, dict) for column in value.values()):
            labels = next(iter(value.values())).keys()  # pandas' own: {column: {label: cell}}
            if all(map(str.isdigit, labels)) and all(c.keys() == labels for c in value.values()):
                return [{name: column[row] for name, column in value.items()} for row in labels]
        if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
            names, rows = read_split(value)
            return [dict(zip(names, row, strict=True)) for row in rows]
        wrappers = [key for key in value if plain(key) in _WRAPPERS]
        if len(wrappers) == 1 and not named_columns(list(value), self._signature.accepted):
            return value[wrappers[0]]
        return value

    def _array(self, value: Any) -> Iterator[Rows]:
        """All its rows at once, or else one by one: they differ in length, or one is at fault."""
        names, cells, columns = self._cells(value)
        try:
            yield self._rows(names, cells, columns)
        except BadRequest:
            specs = self._signature.accepted
            listed = {ats[0]: specs[name] for name, ats in columns.items() if not specs[name].whole}
            counts = {_count_rows(cells[at], len(spec.shape)) for at, spec in listed.items()}
            if len(counts) != 1 or (count := counts.pop()) < 2:
                raise
            for row in range(count):
                own = [cell[row] if at in listed else cell for at, cell in enumerate(cells)]
                with located(place := f"row {row + 1}"):
                    if len(rows := self._rows(names, own, columns)) > 1:
                        raise BadRequest("give a list of objects, one for each row") from None
                yield rows.within(place, (row + 1) / count)

    def _cells(self, value: Any) -> tuple[tuple[str, ...], list[Any], Columns]:
        inputs = self._signature.inputs
        if self._is_record(value):
            names, cells = tuple(value), list(value.values())
            columns = self._columns(names)
            if any(len(ats) > 1 and isinstance(cells[ats[0]], list) for ats in columns.values()):
                raise BadRequest(
                    "these lists may be rows or columns; give a list of objects, one for each row"
                )
            return names, cells, columns
        if len(inputs) > 1:
            wanted = ", ".join(map(repr, inputs))
            raise BadRequest(f"expected an object with {wanted}, got {brief(value)}")
        return tuple(inputs), [value], {name: [0] for name in inputs}

    def _rows(self, names: tuple[str, ...], cells: list[Any], columns: Columns) -> Rows:
        values = read_cells(cells, names, columns, self._signature, self._numbers)
        return as_rows(values, self._signature, 1.0)

    def _find_columns(self, keys: tuple[str, ...]) -> Columns:
        columns = find_columns(keys, self._signature)
        report_unsent(keys, columns)
        if not named_columns(keys, self._signature.inputs):
            positions = columns[next(iter(self._signature.inputs))]
            if all(keys[at].isdecimal() for at in positions):  # sorted keys have "10" before "2"
                positions.sort(key=lambda at: (len(keys[at]), keys[at]))
            elif len(positions) > 1:
                self._put_in_order(positions, keys)
        return columns

    def _put_in_order(self, positions: list[int], keys: tuple[str, ...]) -> None:
        """An object's keys may come in any order, so the first object's holds for all."""
        own = {keys[at]: at for at in positions}
        self._order = self._order or list(own)
        if odd := own.keys() ^ self._order:
            raise BadRequest(f"only one of this object and the first has {brief(min(odd))}")
        positions[:] = [own[key] for key in self._order]


def _count_rows(value: Any, axes: int) -> int:
    """Its length, if it is a list of rows that have so many axes or are flat. Otherwise 0."""
    depth, first = 0, value
    while isinstance(first, list):
        depth, first = depth + 1, next(iter(first), None)
    return len(value) if depth in (axes + 1, 2) and depth != axes else 0

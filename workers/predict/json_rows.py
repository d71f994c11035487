"""Rows from JSON and JSON Lines. Both are a run of values, and each value holds rows."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from broker.wire.errors import BadRequest, brief
from broker.wire.signature import Signature
from workers.predict.cells import read_cells
from workers.predict.columns import (
    Columns,
    called,
    find_columns,
    kept_columns,
    named_columns,
    plain,
    report_unsent,
)
from workers.predict.kept import WrittenFloat, json_cell
from workers.predict.numbers import Numbers
from workers.predict.records import Rows, as_rows, located
from workers.predict.text import LONGEST, Hints, Text
from workers.values import is_b64, read_split

_WRAPPERS = ("inputs", "instances", "rows", "data")
_SPACE = re.compile(r"\s*")


def read_json(text: Text, signature: Signature, hints: Hints) -> Iterator[Rows]:
    reader, before = Records(signature, hints.decimal, hints.keep), 0.0
    for first, last, value in _values(text, _KEEPING_DIGITS if hints.keep else _DECODER):
        after = last / text.line_count
        with located(place := f"line {first}"):
            for rows in reader.read(value):
                yield rows.within(place, before + (after - before) * rows.done)
        before = after


def _values(text: Text, decoder: json.JSONDecoder) -> Iterator[tuple[int, int, Any]]:
    """Each value, with its first and last line. One that spans lines makes the rest a document."""
    lines = enumerate(text.lines(), 1)
    for number, line in lines:
        try:
            values = list(_parse(line, number, decoder))
        except BadRequest as error:
            rest, size = [line], len(line)
            for _, more in lines:
                rest.append(more)
                if (size := size + len(more)) > LONGEST:
                    raise BadRequest(
                        f"{error}, or this is a document of more than {LONGEST >> 20} MiB; JSON "
                        "Lines and .npy have no limit"
                    ) from None
            yield from _parse("".join(rest), number, decoder)
        else:
            yield from values


def _parse(source: str, number: int, decoder: json.JSONDecoder) -> Iterator[tuple[int, int, Any]]:
    end = 0
    while (start := _skip_space(source, end)) < len(source):
        first = number + source.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(source, start)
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
_KEEPING_DIGITS = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=WrittenFloat)


class Records:
    """Finds the rows in one JSON value, whichever usual way they were arranged."""

    def __init__(
        self, signature: Signature, decimal: str | None = None, keep: Sequence[str] = ()
    ) -> None:
        self._signature, self._numbers, self._keep = signature, Numbers(decimal), keep
        self._kept_at = lru_cache(maxsize=16)(lambda keys: kept_columns(keys, keep))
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
            beside = {key: value[key] for key in value if called(key, self._keep)}
            return self._with_keys(value[wrappers[0]], beside) if beside else value[wrappers[0]]
        return value

    def _with_keys(self, rows: Any, beside: dict[str, Any]) -> Any:
        """Kept keys beside a wrapper, as in {"id": 7, "instances": [...]}, go with its rows."""
        if self._is_record(rows):
            return beside | rows
        if isinstance(rows, list) and rows and all(map(self._is_record, rows)):
            return [own | row for own, row in zip(_by_row(beside, len(rows)), rows, strict=True)]
        return beside | {next(iter(self._signature.inputs)): rows}

    def _array(self, value: Any) -> Iterator[Rows]:
        """All its rows at once, or else one by one: they differ in length, or one is at fault."""
        names, cells, columns = self._cells(value)
        kept = {name: cells[at] for name, at in self._kept_at(names).items()}
        specs = self._signature.accepted
        listed = {ats[0]: specs[name] for name, ats in columns.items() if not specs[name].whole}
        counts = (_count_rows(cells[at], len(spec.shape)) for at, spec in listed.items())
        try:
            rows = self._rows(names, cells, columns)
        except BadRequest:
            count, *others = set(counts) or {0}
            if others or count < 2:
                raise
            each = _by_row(kept, count)
            for row in range(count):
                own = [cell[row] if at in listed else cell for at, cell in enumerate(cells)]
                with located(place := f"row {row + 1}"):
                    if len(rows := self._rows(names, own, columns)) > 1:
                        raise BadRequest("give a list of objects, one for each row") from None
                yield _keeping(rows, each[row : row + 1]).within(place, (row + 1) / count)
        else:
            is_listed = kept and (len(rows) > 1 or any(counts))
            yield _keeping(rows, _by_row(kept, len(rows)) if is_listed else [kept])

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
        columns = find_columns(keys, self._signature, self._kept_at(keys).values())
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


def _by_row(kept: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """A list has an item for each row, and anything else holds for them all."""
    for name, value in kept.items():
        if type(value) is list and len(value) != count:
            raise BadRequest(f"--keep {name}: expected {count:,} rows, got {len(value):,}")
    return [{n: v[at] if type(v) is list else v for n, v in kept.items()} for at in range(count)]


def _keeping(rows: Rows, kept: list[dict[str, Any]]) -> Rows:
    if not kept[0]:
        return rows
    return replace(rows, kept=[{n: json_cell(value) for n, value in row.items()} for row in kept])


def _count_rows(value: Any, axes: int) -> int:
    """Its length, if it is a list of rows that have so many axes or are flat. Otherwise 0."""
    depth, first = 0, value
    while isinstance(first, list):
        depth, first = depth + 1, next(iter(first), None)
    return len(value) if depth in (axes + 1, 2) and depth != axes else 0

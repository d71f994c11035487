"""Rows from JSON and JSON Lines. Both are a run of values, and each value holds rows."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from broker.wire.errors import BadRequest, brief
from broker.wire.tensors import MAX_AXES
from workers.predict.cells import read_cells
from workers.predict.columns import Columns, find_columns, named_columns, plain
from workers.predict.numbers import Numbers
from workers.predict.records import Inputs, Rows, as_rows, is_textual, located
from workers.predict.text import LONGEST, Text

_WRAPPERS = ("inputs", "instances", "rows", "data")
_SPACE = re.compile(r"\s*")


def read_json(text: Text, inputs: Inputs, decimal: str | None) -> Iterator[Rows]:
    reader, before = Records(inputs, decimal), 0.0
    for first, last, value in _values(text):
        after = last / text.line_count
        with located(f"line {first}"):
            for rows in reader.read(value):
                yield Rows(rows.arrays, before + (after - before) * rows.done)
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
        yield first, number, value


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

    def __init__(self, inputs: Inputs, decimal: str | None = None) -> None:
        self._inputs, self._numbers = inputs, Numbers(decimal)
        self._columns = lru_cache(maxsize=16)(self._find_columns)

    def read(self, value: Any) -> Iterator[Rows]:
        value = self._unwrapped(value)
        if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
            yield self._rows(value, 1.0)
            return
        for number, item in enumerate(value, 1):
            with located(f"item {number}"):
                yield self._rows(item, number / len(value))

    def _unwrapped(self, value: Any) -> Any:
        if not isinstance(value, dict) or not value:
            return value
        if all(isinstance(column, dict) for column in value.values()):
            labels = next(iter(value.values())).keys()  # pandas' own: {column: {label: cell}}
            if all(map(str.isdigit, labels)) and all(c.keys() == labels for c in value.values()):
                return [{name: column[row] for name, column in value.items()} for row in labels]
        names, data = value.get("columns"), value.get("data")
        if isinstance(names, list) and isinstance(data, list):  # pandas' "split"
            if not all(isinstance(row, list) and len(row) == len(names) for row in data):
                raise BadRequest(f"data: expected rows of {len(names)} cells, one for each column")
            keys = list(map(str, names))
            if len(set(keys)) < len(keys):
                raise BadRequest("columns: a name is there twice")
            return [dict(zip(keys, row, strict=True)) for row in data]
        wrappers = [key for key in value if plain(key) in _WRAPPERS]
        if len(wrappers) == 1 and not named_columns(list(value), self._inputs):
            return value[wrappers[0]]
        return value

    def _rows(self, value: Any, done: float) -> Rows:
        inputs = self._inputs
        if isinstance(value, dict):
            names, cells = tuple(value), list(value.values())
            columns = self._columns(names)
            if any(len(ats) > 1 and isinstance(cells[ats[0]], list) for ats in columns.values()):
                raise BadRequest(
                    "these lists may be rows or columns; give a list of objects, one for each row"
                )
        elif len(inputs) == 1:
            names, cells, columns = tuple(inputs), [value], {name: [0] for name in inputs}
        else:
            wanted = ", ".join(map(repr, inputs))
            raise BadRequest(f"expected an object with {wanted}, got {brief(value)}")
        values = read_cells(cells, names, columns, inputs, self._numbers)
        for name, spec in inputs.items():
            if isinstance(values[name], list) and not is_textual(spec):
                with located(name):
                    values[name] = self._unquoted(values[name])
        return as_rows(values, inputs, done)

    def _find_columns(self, keys: tuple[str, ...]) -> Columns:
        columns = find_columns(keys, self._inputs)
        for positions in columns.values():  # a tool that sorts keys puts "10" before "2"
            if all(keys[at].isdecimal() for at in positions):
                positions.sort(key=lambda at: (len(keys[at]), keys[at]))
        return columns

    def _unquoted(self, items: list[Any], depth: int = 0) -> list[Any]:
        """Some exporters put quotes around numbers."""
        if {int, float, bool}.issuperset(map(type, items)) or depth > MAX_AXES:
            return items
        if None in items:
            raise BadRequest("expected a number, got null")
        return [
            self._unquoted(item, depth + 1)
            if isinstance(item, list)
            else (self._numbers.read(item) if isinstance(item, str) else item)
            for item in items
        ]

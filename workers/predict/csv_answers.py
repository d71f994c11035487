"""Answers as CSV: a record for each row, with no cell that a spreadsheet would run."""

import csv
import json
import re
from collections.abc import Iterable
from typing import IO, Any

from broker.wire.errors import BadRequest
from broker.wire.signature import Specs, TensorSpec
from workers.predict.kept import as_json, as_text, refuse_clash
from workers.predict.records import is_textual, size_of
from workers.predict.sending import AnsweredRows
from workers.values import to_json

# Apostrophes that the text has already count, so that taking one off always undoes ours.
_is_formula = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])").match
_is_negative_number = re.compile(r"-[0-9]+(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?").fullmatch


class _LineFeeds:
    """`csv` quotes only those line breaks that its own line end has, so it must write CRLF."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def write(self, record: str) -> None:
        self._file.write(record.removesuffix("\r\n") + "\n")


def write_csv(answers: Iterable[AnsweredRows], outputs: Specs, file: IO[str]) -> None:
    """A column for each item, or one of JSON for an output whose shape varies."""
    table, widths = csv.writer(_LineFeeds(file)), {}
    for answer in answers:
        if answer.first == 1:
            widths = {
                name: size_of(spec) or 1 if _is_as_declared(answer, name, spec) else 1
                for name, spec in outputs.items()
            }
            names = [f"{n}_{at}" if w > 1 else n for n, w in widths.items() for at in range(w)]
            refuse_clash(keep := list(answer.kept[0]) if answer.kept else [], names)
            table.writerow(map(_as_text, keep + names))
        parts = [_cells(answer, name, spec, widths[name]) for name, spec in outputs.items()]
        if answer.kept:
            parts.insert(0, [list(map(_kept_cell, row.values())) for row in answer.kept])
        table.writerows([cell for part in row for cell in part] for row in zip(*parts, strict=True))


def _is_as_declared(answer: AnsweredRows, name: str, spec: TensorSpec) -> bool:
    """A file may declare rows for an output that is a list, such as a detector's boxes."""
    return not spec.any_rank and answer.prediction[name].shape[1:] == spec.shape


def _cells(answer: AnsweredRows, name: str, spec: TensorSpec, width: int) -> list[list[Any]]:
    array = answer.prediction[name]
    if not (_is_as_declared(answer, name, spec) and size_of(spec) == width):
        if width > 1:
            raise BadRequest(
                f"{answer.where}: its {name!r} has shape {array.shape[1:]}, which does not fit "
                f"the {width} columns of the rows before it; use .jsonl"
            )
        if array.ndim > 1:
            return [[json.dumps(row)] for row in to_json(array, spec.dtype)]
    rows: list[list[Any]] = to_json(array.reshape(answer.count, -1), spec.dtype)
    return [list(map(_as_text, row)) for row in rows] if is_textual(spec) else rows


def _kept_cell(cell: Any) -> str:
    text = "" if as_json(cell) == "null" else as_text(cell)
    return text if _is_negative_number(text) else _as_text(text)


def _as_text(item: str | dict[str, str]) -> str:
    if isinstance(item, dict):
        return json.dumps(item)
    return f"'{item}" if _is_formula(item) else item

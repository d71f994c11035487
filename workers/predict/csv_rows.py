"""Rows from CSV and its relatives. The first lines show how the whole file is laid out."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import dropwhile, islice
from typing import Any

from broker.wire.errors import BadRequest
from broker.wire.signature import Signature, Specs
from workers.predict.asides import is_aside, refuse_total, with_last
from workers.predict.cells import read_cells
from workers.predict.columns import Columns, find_columns, kept_columns, report_unsent
from workers.predict.csv_head import CsvLine, find_delimiter, find_start
from workers.predict.numbers import Numbers, looks_numeric
from workers.predict.records import Rows, as_rows, is_textual, located, size_of
from workers.predict.text import LONGEST, Hints, LineEnds, Text, settle_gaps

_HEAD = 50  # lines
_is_hint_for_excel = re.compile(r'"?sep=.[\s,;"]*').fullmatch
_match_b64 = re.compile(r'\{\s*"b64"\s*:\s*"([^"]*)"\s*\}').fullmatch


def read_csv(text: Text, signature: Signature, hints: Hints) -> Iterator[Rows]:
    csv.field_size_limit(LONGEST)
    inputs, specs = signature.inputs, signature.accepted
    delimiter = find_delimiter(list(islice(text.lines(), _HEAD)), inputs)
    head = list(islice((line for line in _split(text, delimiter, inputs) if line.cells), _HEAD))
    header, start = find_start(head, inputs, True if hints.keep else hints.header)
    names = header.cells if header else []
    with located(f"line {header.number if header else 1}"):
        kept = kept_columns(names, hints.keep)
    columns = _find_layout(header, head[start:], signature, kept.values())
    unsent = report_unsent(names, columns)
    numeric = [at for name in columns if not is_textual(specs[name]) for at in columns[name]]
    binary = [at for name in columns if specs[name].binary for at in columns[name]]
    needed = _cells_needed(columns, inputs)
    numbers = Numbers(hints.decimal, usual=None if delimiter == ";" else ".")
    numbers.learn(row.cells[at] for row in head[start:] for at in numeric if at < len(row.cells))

    top = head[start - 1].number if start else 0
    body = (line for line in _split(text, delimiter, inputs) if line.number > top)
    lines = dropwhile(lambda line: line.is_empty, body) if top and not header else body
    # A blank line is how a spreadsheet writes an empty row only if that has a single cell.
    is_narrow = len(names) == 1 if header else size_of(*inputs.values()) in (1, None)
    filled = (line for line in lines if is_narrow or line.width > 1 or not line.is_empty)
    body = (line for line in filled if not is_aside(line, header, numeric))
    for line, is_last in with_last(settle_gaps(body, lambda line: line.is_empty, hints.keep_empty)):
        with located(place := f"line {line.number}"):
            if header:
                refuse_total(line, header, unsent, is_last)
                cells = _padded(line, len(names), needed)
            else:
                columns, cells = _unnamed_cells(line, columns, inputs)
            own = {name: cells[at] for name, at in kept.items()}
            for at in binary:
                if at < len(cells) and (match := _match_b64(cells[at])):
                    cells[at] = {"b64": match[1]}
            values = read_cells(cells, names, columns, signature, numbers)
            rows = as_rows(values, signature, line.number / text.line_count, place)
            if len(rows) > 1:
                raise BadRequest(f"expected one row, got {len(rows)}")
        yield replace(rows, kept=[own]) if own else rows


def _split(text: Text, delimiter: str, inputs: Specs) -> Iterator[CsvLine]:
    last, ends, has_text = "", LineEnds(), any(map(is_textual, inputs.values()))

    def remembered() -> Iterator[str]:
        nonlocal last
        for line in text.lines(newline=""):
            yield (last := line)

    reader = csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for written in reader:
            cells = [cell.strip() for cell in written]
            if reader.line_num > number:  # a cell's own line breaks may be in the file's style
                end = "\r" if last.endswith("\r") else "\r\n"
                cells = [cell.replace("\r\n", "\n").replace(end, "\n") for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if has_text:
                ends.check(number, last)
            if not (number == 1 and _is_hint_for_excel(last)):
                width = len(cells if delimiter == " " else written)
                yield CsvLine(number, cells, max(width, 1), not cells and '"' not in last)
            number = reader.line_num + 1
    except csv.Error:
        raise BadRequest(
            f'line {number}: a quoted cell does not end properly; close it, and write "" for a '
            "quote inside it"
        ) from None


def _find_layout(
    header: CsvLine | None, rows: list[CsvLine], signature: Signature, kept: Collection[int]
) -> Columns:
    if header:
        with located(f"line {header.number}"):
            return find_columns(header.cells, signature, kept)
    number = rows[0].number if rows else 1
    if len(signature.inputs) > 1:
        names = ", ".join(map(repr, signature.inputs))
        raise BadRequest(f"line {number}: expected a header that names {names}")
    [(name, spec)] = signature.inputs.items()
    margin = min((next(at for at, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    end = max((len(row.cells) for row in rows), default=1)
    if margin and end - margin < (size := size_of(spec) or 0):
        # Some empty columns are missing values: those on the left, or those on the right.
        margins = range(max(0, end - size), min(margin, rows[0].width - size) + 1)
        if len(margins) > 1:
            raise BadRequest(
                f"line {number}: the empty cells at either end may be missing values; add a header"
            )
        margin = margins[0] if margins else margin
    return {name: list(range(margin, end))}


def _cells_needed(columns: Columns, inputs: Specs) -> int:
    """A line that stops short of a number was cut off. It may stop short of anything else."""
    fixed = [name for name, spec in inputs.items() if size_of(spec) and not is_textual(spec)]
    return max((at + 1 for name in fixed for at in columns[name]), default=0)


def _unnamed_cells(line: CsvLine, previous: Columns, inputs: Specs) -> tuple[Columns, list[Any]]:
    """With no header, all that stands right of the table's margin is the one input."""
    [(name, spec)], [(margin, *_)] = inputs.items(), previous.values()
    if any(line.cells[:margin]):
        margin = 0
    size, count = size_of(spec), max(1, len(line.cells) - margin)
    is_one_cell = count == 1 and line.cells and not looks_numeric(line.cells[-1])
    if size and count != size and not is_one_cell:
        if not count < size <= line.width - margin:
            hint = "; to leave columns out, add a header" if count > size else ""
            raise BadRequest(f"expected {size} value(s) for {name!r}, got {count}{hint}")
        count = size
    return {name: list(range(margin, margin + count))}, _padded(line, margin + count, 0)


def _padded(line: CsvLine, width: int, needed: int) -> list[Any]:
    if len(line.cells) > width:
        raise BadRequest(
            f"it has {len(line.cells)} cells and the header has {width}; put quotes around a cell "
            "that holds the delimiter"
        )
    if line.width < needed:
        raise BadRequest(f"it has {line.width} cell(s) and the header has {width}")
    return line.cells + [""] * (width - len(line.cells))

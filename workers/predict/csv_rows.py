"""Rows from CSV and its relatives. The first lines show how the whole file is laid out."""

import csv
import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from broker.wire.errors import BadRequest, brief
from workers.predict.cells import read_cells
from workers.predict.columns import Columns, find_columns, plain
from workers.predict.csv_head import Line, find_delimiter, find_start
from workers.predict.numbers import Numbers, looks_numeric
from workers.predict.records import Inputs, Rows, as_rows, is_textual, located
from workers.predict.text import LONGEST, Text

log = logging.getLogger(__name__)

_HEAD = 50  # lines


def read_csv(
    text: Text, inputs: Inputs, has_header: bool | None, decimal: str | None
) -> Iterator[Rows]:
    csv.field_size_limit(LONGEST)
    delimiter = find_delimiter(list(islice(text.lines(), _HEAD)), inputs)
    lines = _split(text.lines(), delimiter)
    head = list(islice(lines, _HEAD))
    if not head:
        return
    header, start = find_start(head, inputs, has_header)
    columns = _find_layout(header, head[start:], inputs)
    names = header.cells if header else []
    unsent = _unsent(names, columns)
    numeric = [at for name in inputs if not is_textual(inputs[name]) for at in columns[name]]
    numbers = Numbers(decimal, usual=None if delimiter == ";" else ".")
    numbers.learn(cells[at] for _, cells in head[start:] for at in numeric if at < len(cells))
    for line in chain(head[start:], lines):
        if numeric and _is_aside(line, header, inputs):
            continue
        with located(f"line {line.number}"):
            if header is None:
                columns = _unnamed_columns(line, columns, inputs)
            cells = _padded(line, header)
            if numeric and unsent:
                _refuse_totals(cells[unsent[0]])
            values = read_cells(cells, names, columns, inputs, numbers)
            rows = as_rows(values, inputs, line.number / text.line_count)
            if len(rows) > 1:
                raise BadRequest(f"expected one row, got {len(rows)}")
        yield rows


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Line]:
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (number == 1 and cells[0].startswith("sep=")):  # a hint for Excel
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error:
        raise BadRequest(
            f'line {number}: a quoted cell does not end properly; close it, and write "" for a '
            "quote inside it"
        ) from None


def _find_layout(header: Line | None, rows: list[Line], inputs: Inputs) -> Columns:
    if header:
        with located(f"line {header.number}"):
            return find_columns(header.cells, inputs)
    if len(inputs) > 1:
        names = ", ".join(map(repr, inputs))
        raise BadRequest(f"line {rows[0].number}: expected a header that names {names}")
    margin = min(next(at for at, cell in enumerate(line.cells) if cell) for line in rows)
    return {name: list(range(margin, len(rows[0].cells))) for name in inputs}


def _unsent(names: list[str], columns: Columns) -> list[int]:
    unsent = sorted(set(range(len(names))).difference(*columns.values()))
    if listed := [brief(names[at]) for at in unsent[:20] if names[at]]:
        log.info("columns that are not sent: %s", ", ".join(listed))
    return unsent


def _refuse_totals(label: str) -> None:
    if plain(label).rstrip(":") in ("total", "totals", "grandtotal"):
        raise BadRequest(f"{brief(label)} looks like a sum rather than a row; remove or rename it")


def _unnamed_columns(line: Line, previous: Columns, inputs: Inputs) -> Columns:
    """With no header, all that stands right of the table's margin is the one input."""
    [(name, spec)], [(margin, *_)] = inputs.items(), previous.values()
    if any(line.cells[:margin]):
        margin = 0
    count = len(line.cells) - margin
    if spec.size and count != spec.size and (count > 1 or looks_numeric(line.cells[-1])):
        hint = "; to leave columns out, add a header" if count > spec.size else ""
        raise BadRequest(f"expected {spec.size} value(s) for {name!r}, got {count}{hint}")
    return {name: list(range(margin, len(line.cells)))}


def _is_aside(line: Line, header: Line | None, inputs: Inputs) -> bool:
    """A comment, or the header again where files were joined."""
    if header and line.cells == header.cells and not all(map(looks_numeric, line.cells)):
        return True
    is_comment = line.cells[0].startswith("# ") and not any(map(is_textual, inputs.values()))
    return is_comment and sum(map(looks_numeric, line.cells)) <= len(line.cells) / 2


def _padded(line: Line, header: Line | None) -> list[str]:
    missing = len((header or line).cells) - len(line.cells)
    if missing < 0:
        raise BadRequest(
            f"it has {len(line.cells)} cells and the header has {len(line.cells) + missing}; put "
            "quotes around a cell that holds the delimiter"
        )
    return line.cells + [""] * missing

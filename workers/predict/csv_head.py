"""What a CSV file's first lines show: its delimiter, its titles and its header."""

import csv
import logging
from contextlib import suppress
from typing import NamedTuple

from broker.wire.errors import BadRequest, brief
from workers.predict.columns import named_columns
from workers.predict.numbers import looks_numeric
from workers.predict.records import Inputs, is_textual

log = logging.getLogger(__name__)

# Likeliest last: a file with semicolons may have commas in its numbers, but not the reverse.
_DELIMITERS = "\t;|, "


class Line(NamedTuple):
    """`cells` have no space around them, and the last is not empty."""

    number: int
    cells: list[str]


def find_delimiter(head: list[str], inputs: Inputs) -> str:
    """The one that lays bare a header with the inputs' names, or else several numbers."""
    tables: dict[str, list[list[str]]] = {delimiter: [] for delimiter in _DELIMITERS}
    for delimiter, table in tables.items():
        with suppress(csv.Error):
            table.extend(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
    marked = [delimiter for delimiter in _DELIMITERS if delimiter != " "]
    for delimiter in marked:
        if any(named_columns(cells, inputs) for cells in tables[delimiter]):
            return delimiter
    if not all(map(is_textual, inputs.values())):
        for delimiter, table in tables.items():
            if any(sum(map(looks_numeric, cells)) > 1 for cells in table):
                return delimiter
    # Words in a line of text may have commas between them, but hardly as many in every line.
    for delimiter in marked:
        widths = {len(cells) for cells in tables[delimiter] if cells}
        if len(widths) == 1 and widths != {1}:
            return delimiter
    return "\t"


def find_start(
    head: list[Line], inputs: Inputs, has_header: bool | None
) -> tuple[Line | None, int]:
    """The header, if there is one, and where in `head` the rows begin. Titles are passed over."""
    if has_header is False:
        return None, 0
    first_row = next((at for at, line in enumerate(head) if _is_numbers(line, inputs)), None)
    named = [len(named_columns(line.cells, inputs)) for line in head[:first_row]]
    if any(named):
        # A title may be an input's name as well, but the header is wider.
        at = max(range(len(named)), key=lambda at: (named[at], named[at] and len(head[at].cells)))
    elif first_row is None:
        if not has_header and all(map(is_textual, inputs.values())):
            raise BadRequest(
                f"line {head[0].number}: {brief(head[0].cells[0])} may be a header or a row, as "
                f"no column is called {', '.join(map(repr, inputs))}; say --header or --no-header"
            )
        at = 0
    elif _is_counting_header(head[first_row:], has_header) or (has_header and not first_row):
        at = first_row
    elif first_row and _may_head(head[first_row - 1], head[first_row]):
        at = first_row - 1
    else:
        _report_titles(head[:first_row])
        return None, first_row
    _report_titles(head[:at])
    return head[at], at + 1


def _is_numbers(line: Line, inputs: Inputs) -> bool:
    """A row with a mistake in it counts, so that it is refused rather than taken for a title."""
    sizes = [spec.size or 2 for spec in inputs.values() if not is_textual(spec)]
    filled = [cell for cell in line.cells if cell]
    count = sum(looks_numeric(cell) or cell.startswith("[") for cell in filled)
    if not sizes or not count or filled[0].startswith("# "):
        return False
    return len(filled) >= sum(sizes) or count > len(filled) / 2


def _may_head(above: Line, row: Line) -> bool:
    return len(above.cells) == len(row.cells) or sum(map(bool, above.cells)) >= len(row.cells) > 1


def _is_counting_header(lines: list[Line], has_header: bool | None) -> bool:
    """pandas calls unnamed columns 0, 1, 2..., and leaves the name of its index empty."""
    number, cells = lines[0]
    has_index = not cells[0] and len(lines) > 1 and bool(lines[1].cells[0])
    names = cells[has_index:]
    if len(lines) == 1 or names != [str(at) for at in range(len(names))]:
        return False
    if has_index or has_header or len(names) == 1:
        return has_index or bool(has_header)
    raise BadRequest(
        f"line {number}: 0 to {names[-1]} may be a row, or the header that pandas writes; say "
        "--header or --no-header"
    )


def _report_titles(lines: list[Line]) -> None:
    for number, cells in lines:
        log.info("line %d is taken for a title: %s", number, brief(" ".join(cells).strip()))

"""What a CSV file's first lines show: its delimiter, its titles and its header."""

import csv
import logging
from contextlib import suppress
from typing import NamedTuple

from broker.wire.errors import BadRequest, brief
from broker.wire.signature import Specs
from workers.predict.columns import named_columns, plain
from workers.predict.numbers import looks_numeric
from workers.predict.records import is_textual, size_of

log = logging.getLogger(__name__)

# Likeliest last: a file with semicolons may have commas in its numbers, but not the reverse.
_DELIMITERS = "\t;|, "


class CsvLine(NamedTuple):
    """`cells` have no space around them, and the last is not empty.

    width: the cells that were written, empty ones included.
    is_empty: nothing was written in them, not even "".
    """

    number: int
    cells: list[str]
    width: int
    is_empty: bool


def find_delimiter(head: list[str], inputs: Specs) -> str:
    """The one that lays bare a header with the inputs' names, or else several numbers."""
    tables: dict[str, list[list[str]]] = {delimiter: [] for delimiter in _DELIMITERS}
    for delimiter, table in tables.items():
        with suppress(csv.Error):
            table.extend(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
    marked = [delimiter for delimiter in _DELIMITERS if delimiter != " "]
    # The fullest header and then the first, since a text further down may hold an input's name.
    headers = [
        (-count, at, marked.index(delimiter))
        for delimiter in marked
        for at, cells in enumerate(tables[delimiter])
        if (count := _count_named(cells, inputs))
    ]
    if headers:
        return marked[min(headers)[-1]]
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
    head: list[CsvLine], inputs: Specs, has_header: bool | None
) -> tuple[CsvLine | None, int]:
    """The header, if there is one, and where in `head` the rows begin. Titles are passed over."""
    if has_header is False or not head:
        return None, 0
    is_all_text = all(map(is_textual, inputs.values()))
    first_row = next((at for at, line in enumerate(head) if _is_numbers(line, inputs)), None)
    named = [_count_named(line.cells, inputs) for line in head[:first_row]]
    if any(named):
        # A title may be an input's name as well, but the header is wider.
        at = max(range(len(named)), key=lambda at: (named[at], named[at] and len(head[at].cells)))
        if is_all_text and not has_header:
            _refuse_if_among_rows(head, at)
    elif first_row is None:
        if not has_header and is_all_text:
            raise BadRequest(
                f"line {head[0].number}: {brief(head[0].cells[0])} may be a header or a row, as "
                f"no column is called {', '.join(map(repr, inputs))}; say --header or --no-header"
            )
        at = 0
    elif _is_counting_header(head[first_row:], has_header) or (has_header and not first_row):
        at = first_row
    elif (above := _find_above(head, first_row)) is not None:
        at = above
        if not has_header:
            _refuse_if_among_rows(head, at)
    else:
        _report_titles(head[:first_row])
        return None, first_row
    _report_titles(head[:at])
    return head[at], at + 1


def _count_named(cells: list[str], inputs: Specs) -> int:
    """For a single text only its very name counts: "Text 1" is as likely a row."""
    names = set(map(plain, cells))
    return sum(
        plain(name) in names or not (is_textual(inputs[name]) and size_of(inputs[name]) == 1)
        for name in named_columns(cells, inputs)
    )


def _is_numbers(line: CsvLine, inputs: Specs) -> bool:
    """A row with a mistake in it counts, so that it is refused rather than taken for a title."""
    sizes = [size_of(spec) or 2 for spec in inputs.values() if not is_textual(spec)]
    filled = [cell for cell in line.cells if cell]
    count = sum(looks_numeric(cell) or cell.startswith("[") for cell in filled)
    if not sizes or not count or filled[0].startswith("# "):
        return False
    return len(filled) >= sum(sizes) or count > len(filled) / 2


def _find_above(head: list[CsvLine], first_row: int) -> int | None:
    """A header over the first numbers. Rows with only a label in them may stand between."""
    row = head[first_row]
    for at in reversed(range(first_row)):
        cells = head[at].cells
        if len(cells) in (len(row.cells), row.width) or sum(map(bool, cells)) >= len(row.cells) > 1:
            return at
        if head[at].width != row.width:
            break
    return None


def _refuse_if_among_rows(head: list[CsvLine], at: int) -> None:
    """What looks like a header may be a row, if the line above it is as full."""
    above, line = head[at - 1], head[at]
    is_below = at and above.number + 1 == line.number and not above.cells[0].startswith("#")
    if is_below and len(above.cells) == len(line.cells):
        raise BadRequest(
            f"line {line.number}: {brief(line.cells[-1])} may be in a row, or in the header with "
            "a title above it; say --header if this line is the header"
        )


def _is_counting_header(lines: list[CsvLine], has_header: bool | None) -> bool:
    """pandas calls unnamed columns 0, 1, 2..., and leaves the name of its index empty."""
    number, cells, *_ = lines[0]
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


def _report_titles(lines: list[CsvLine]) -> None:
    for number, cells, *_ in lines:
        log.info("line %d is taken for a title: %s", number, brief(" ".join(cells).strip()))

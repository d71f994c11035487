"""Lines among a table's rows that are not rows: comments, repeated headers and totals."""

import re
from collections.abc import Iterable, Iterator

from broker.wire.errors import BadRequest, brief
from workers.predict.csv_head import CsvLine
from workers.predict.numbers import looks_numeric

_is_total = re.compile(r"(?:(?:grand|sub)[ _-]?)?totals?(?: ?:| \(.*\))?", re.IGNORECASE).fullmatch


def is_aside(line: CsvLine, header: CsvLine | None, numeric: list[int]) -> bool:
    """A comment, or the header again where files were joined. Neither could be read as a row."""
    cells = line.cells
    if not (numeric and cells):
        return False
    if header and cells == header.cells:
        return not all(map(looks_numeric, cells))
    if not cells[0].startswith("# ") or sum(map(looks_numeric, cells)) > len(cells) / 2:
        return False
    has_words = any(at < len(cells) and cells[at] and not _is_value(cells[at]) for at in numeric)
    return not header or has_words or line.width <= min(numeric)


def _is_value(cell: str) -> bool:
    return cell.startswith("[") or all(map(looks_numeric, cell.split()))


def refuse_total(line: CsvLine, header: CsvLine, unsent: list[int], is_last: bool) -> None:
    """The word may be a row's own text, so only a row's label or a last line of sums counts."""
    labels = [line.cells[at] for at in unsent[:1] if at < len(line.cells)]
    if is_last and len(header.cells) > 1:
        words = [cell for cell in line.cells if cell and not looks_numeric(cell)]
        labels += [line.cells[at] for at in unsent if at < len(line.cells)]
        if len(words) == 1 and words[0] == next(filter(None, line.cells)):
            labels += words
    if label := next(filter(_is_total, labels), None):
        raise BadRequest(f"{brief(label)} looks like a sum rather than a row; remove or rename it")


def with_last(lines: Iterable[CsvLine]) -> Iterator[tuple[CsvLine, bool]]:
    """Each line, and whether it is the last."""
    previous = None
    try:
        for line in lines:
            if previous:
                yield previous, False
            previous = line
    except BadRequest:
        if previous:
            yield previous, False
        raise
    if previous:
        yield previous, True

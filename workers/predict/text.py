"""A file of text, with whichever line ends and empty lines it was saved."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from broker.wire.errors import BadRequest

log = logging.getLogger(__name__)

Numbered = TypeVar("Numbered", bound=tuple[Any, ...])
LONGEST = 64 << 20
"""The most characters in a line, a cell or a JSON document: each is held in memory whole."""
_find_undecoded = re.compile("[\udc80-\udcff]").search


@dataclass(frozen=True)
class Hints:
    """What the user says of a file. None leaves it to be found out.

    whole: each table, array or JSON value is one request.
    keep: the columns to copy beside the answers.
    """

    format: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    decimal: str | None = None
    keep_empty: bool | None = None
    whole: bool = False
    keep: tuple[str, ...] = ()


class Text:
    """Reads the file through once, so that a wrong encoding is found before any row is sent."""

    def __init__(self, path: Path, encoding: str) -> None:
        self._path, self._encoding, self.line_count = path, encoding, 0
        try:
            for line in self.lines():
                if len(line) > LONGEST:
                    raise BadRequest(
                        f"line {self.line_count + 1}: it is longer than {LONGEST >> 20} MiB; put "
                        "one row on each line, or use .npy"
                    )
                if _find_undecoded(line):
                    raise UnicodeError
                if "\0" in line:
                    raise BadRequest(
                        f"line {self.line_count + 1}: it holds a NUL; if the file is UTF-16, name "
                        "that with --encoding, and if it is no text, name its --input-format"
                    )
                self.line_count += 1
        except UnicodeError:
            raise BadRequest(
                f"line {self.line_count + 1}: this is not {encoding} text; name its encoding with "
                "--encoding, such as cp1252 or utf-16, or its format with --input-format"
            ) from None
        except LookupError:
            raise BadRequest(f"--encoding: {encoding!r} is not a text encoding") from None

    def lines(self, newline: str | None = None) -> Iterator[str]:
        """Each ends in a line feed or, if `newline` is "", as it does in the file."""
        # Bad bytes are escaped only so that their line can be named.
        with self._path.open("r", -1, self._encoding, "surrogateescape", newline) as file:
            while line := file.readline(LONGEST + 1):
                # Files that were joined have marks in the middle, and old tools end with Ctrl-Z.
                if line := line.lstrip("\ufeff").rstrip("\x1a"):
                    yield line


class LineEnds:
    """Among rows that end in line feeds, a lone carriage return may well be part of a text."""

    def __init__(self) -> None:
        self._first: dict[str, int] = {}

    def check(self, number: int, line: str) -> None:
        if line.endswith(("\r", "\n")) and not line.isspace():
            self._first.setdefault(line[-1], number)
        if len(self._first) > 1:
            number = self._first["\r"]
            raise BadRequest(
                f"line {number}: a lone carriage return may end this row or be part of its text; "
                "end all lines alike, or put the text in quotes in a CSV file"
            )


def settle_gaps(
    lines: Iterable[Numbered], is_empty: Callable[[Numbered], bool], keep: bool | None
) -> Iterator[Numbered]:
    """The lines that are rows. Each begins with its number.

    An empty one may hold missing values or only make room, and a guess would shift the answers.
    """
    gap = 0
    for line in lines:
        if not keep and is_empty(line):
            gap = gap or line[0]
        elif gap and keep is None:
            raise BadRequest(
                f"line {gap}: this empty row may hold missing values, or be a gap between rows; "
                "say --empty-rows keep or --empty-rows skip"
            )
        else:
            yield line
    if gap and keep is None:
        log.info("the empty rows at the end, from line %d, are not sent (see --empty-rows)", gap)

"""A file of text, in whichever encoding and with whichever line ends it was saved."""

import codecs
import logging
from collections.abc import Iterator
from pathlib import Path

from broker.wire.errors import BadRequest

log = logging.getLogger(__name__)

LONGEST = 64 << 20
"""The most characters in a line, a cell or a JSON document: each is held in memory whole."""
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # it begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


class Text:
    """Reads the file through once, so that a wrong encoding is found before any row is sent."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        declared = encoding or _evident_encoding(path)
        self._encoding = declared or "utf-8"
        self.line_count, flaw, is_unicode = self._survey()
        if flaw and not declared and not is_unicode:
            self._encoding = "cp1252"
            if not self._survey()[1]:
                log.warning("line %d is not UTF-8; reading Windows-1252 (see --encoding)", flaw)
                return
        if flaw:
            raise BadRequest(
                f"line {flaw}: this is not {declared or 'UTF-8'} text; save it as UTF-8, or name "
                "its encoding with --encoding"
            )

    def lines(self) -> Iterator[str]:
        """Each ends in a line feed, except perhaps the last."""
        # Files that were joined have marks in the middle, and old tools end one with Ctrl-Z.
        return (line.lstrip("\ufeff").rstrip("\x1a") for line in self._raw_lines())

    def _raw_lines(self) -> Iterator[str]:
        with self._path.open(encoding=self._encoding, errors="surrogateescape") as file:
            while line := file.readline(LONGEST + 1):
                yield line

    def _survey(self) -> tuple[int, int, bool]:
        """The lines, the first that cannot be decoded or 0, and whether others are past ASCII."""
        count, flaw, is_unicode = 0, 0, False
        try:
            for count, line in enumerate(self._raw_lines(), 1):
                if len(line) > LONGEST:
                    raise BadRequest(
                        f"line {count}: it is longer than {LONGEST >> 20} MiB; put one row on "
                        "each line, or use .npy"
                    )
                if "\0" in line:
                    raise BadRequest(
                        f"line {count}: expected text, got binary data; the formats are .npy, "
                        ".npz, JSON, JSON Lines and CSV"
                    )
                if not line.isascii():
                    is_sound = _is_sound(line)
                    flaw, is_unicode = flaw or (0 if is_sound else count), is_unicode or is_sound
        except UnicodeError:
            flaw = count + 1
        except LookupError:
            raise BadRequest(f"--encoding: {self._encoding!r} is not a text encoding") from None
        return count, flaw, is_unicode


def _is_sound(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def _evident_encoding(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(256)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and not min(even, odd):
        return "utf-16-be" if even else "utf-16-le"
    return None

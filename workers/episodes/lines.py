"""A JSON Lines file, as people save one, read a line at a time."""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from broker.wire.errors import BadRequest
from workers.values import as_object

_LONGEST = 256 << 20  # characters
_find_undecoded = re.compile("[\udc80-\udcff]").search


def read_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with its line's number. `-` is standard input."""
    with ExitStack() as stack:
        text, number = _open(path, stack), 0
        try:
            while line := text.readline(_LONGEST):
                # Files that were joined have byte-order marks in the middle.
                content = line.lstrip("\ufeff").rstrip()
                document = _parse(content) if content else None
                number += 1
                if document is not None:
                    yield number, document
        except (BadRequest, UnicodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadRequest(f"line {number + 1}: {error}") from None


def _open(path: Path, stack: ExitStack) -> io.TextIOWrapper:
    try:
        file: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
    except OSError as error:
        raise BadRequest(str(error.strerror).lower()) from None
    if file.peek(2).startswith(b"\x1f\x8b"):
        file = stack.enter_context(gzip.GzipFile(fileobj=file))
    try:
        is_wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadRequest(f"this is not a whole gzip file: {error}") from None
    return io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8", "surrogateescape")


def _parse(line: str) -> dict[str, Any]:
    if not line.isascii() and _find_undecoded(line):
        raise BadRequest("this is not UTF-8 text")
    try:
        return as_object(json.loads(line), "each line")
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise BadRequest(f"expected a whole JSON object on each line: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"this JSON cannot be read: {error}") from None

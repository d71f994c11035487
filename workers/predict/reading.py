"""From a path, or standard input, to rows: the one place that chooses a reader."""

import gzip
import mimetypes
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from broker.wire.errors import BadRequest, brief
from broker.wire.signature import Signature
from workers.predict.columns import kept_columns
from workers.predict.csv_rows import read_csv
from workers.predict.grouping import as_whole, stacked
from workers.predict.json_rows import read_json
from workers.predict.numpy_rows import read_npy, read_npz
from workers.predict.records import Rows, as_rows, located, size_of
from workers.predict.text import Hints, LineEnds, Text, settle_gaps

_MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PK\x05\x06": "npz"}
_SUFFIXES = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".npy": "npy",
    ".npz": "npz",
}
_MEDIA = ("image/", "audio/", "video/", "application/pdf", "application/octet-stream")
_LARGEST = 500 << 20  # no fleet takes a larger message


def read_files(paths: list[Path], signature: Signature, hints: Hints) -> Iterator[Rows]:
    for at, path in enumerate(paths):
        for rows in read_rows(path, signature, hints):
            yield replace(rows, done=(at + rows.done) / len(paths)) if paths[1:] else rows


def read_rows(path: Path, signature: Signature, hints: Hints) -> Iterator[Rows]:
    """The rows of a file, or of standard input for `-`. Each refusal says where."""
    is_stdin = str(path) == "-"
    with (
        located(name := "standard input" if is_stdin else str(path)),
        TemporaryDirectory() as folder,
    ):
        scratch, file = Path(folder), path
        if is_stdin:
            file = _copy(sys.stdin.buffer, scratch / "piped")
        elif not path.exists() or path.is_dir():
            raise BadRequest("it is a folder" if path.is_dir() else "there is no such file")
        elif not path.is_file():
            with path.open("rb") as pipe:
                file = _copy(pipe, scratch / "piped")
        if path.suffix.lower() == ".gz" and hints.format != "raw":
            file, path = _inflate(file, scratch / "inflated"), path.with_suffix("")
        is_empty = True
        for rows in _read(file, path.suffix.lower(), signature, hints, scratch):
            is_empty = False
            yield rows.within(name, rows.done)
        if is_empty:
            raise BadRequest("it holds no rows")


def _copy(source: IO[bytes] | gzip.GzipFile, path: Path) -> Path:
    """Readers look at a file more than once, which a pipe does not allow."""
    with path.open("wb") as file:
        shutil.copyfileobj(source, file)
    return path


def _inflate(packed: Path, path: Path) -> Path:
    try:
        with gzip.open(packed) as source:
            return _copy(source, path)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadRequest(f"this is not a whole gzip file: {error}") from None


def _read(
    path: Path, suffix: str, signature: Signature, hints: Hints, scratch: Path
) -> Iterator[Rows]:
    if not path.stat().st_size:
        return iter(())
    format = hints.format or _evident_format(path, suffix, signature)
    of_arrays = as_whole(signature) if hints.whole else signature
    if hints.keep and format in ("npy", "raw"):
        raise BadRequest(f"--keep needs named columns, and a {format} file has none")
    if format == "npy":
        return read_npy(path, of_arrays)
    if format == "npz":
        return read_npz(path, of_arrays, scratch, hints.keep)
    if format == "raw":
        table = _read_raw(path, signature)
    else:
        text = Text(path, hints.encoding)
        format = format or _guess_format(text, signature)
        if format not in ("csv", "lines"):
            return read_json(text, of_arrays, hints)
        table = (read_csv if format == "csv" else _read_lines)(text, signature, hints)
    if not hints.whole:
        return table
    if hints.keep:
        raise BadRequest("--keep copies each row's cell, and --whole gives a table one answer")
    _check_fits_a_request(path)
    rows = list(table)
    return iter([stacked(rows, signature)] if rows else [])


def _evident_format(path: Path, suffix: str, signature: Signature) -> str | None:
    with path.open("rb") as file:
        head = file.read(8)
    by_magic = next((format for magic, format in _MAGIC.items() if head.startswith(magic)), None)
    if _only_input(signature, "bytes") and suffix not in _SUFFIXES:
        return "json" if not suffix and head.startswith((b'{"', b'["', b'[{"')) else "raw"
    if _only_input(signature, "str") and suffix == ".txt":
        return "lines"
    if _only_blob(signature) and not by_magic and suffix not in _SUFFIXES:
        kind, _ = mimetypes.guess_type(f"file{suffix}", strict=False)
        return "raw" if kind and kind.startswith(_MEDIA) else None
    return by_magic or _SUFFIXES.get(suffix)


def _guess_format(text: Text, signature: Signature) -> str:
    first = next(filter(None, map(str.strip, text.lines())), "")
    if first.startswith(("[", "{")):
        return "json"
    name = _only_input(signature, "str")
    if name and name.casefold() in map(str.strip, re.split(r'[,;\t|"]', first.casefold())):
        raise BadRequest(
            f"line 1: {brief(first)} may be a header or a text; say --input-format csv or lines"
        )
    return "lines" if name else "csv"


def _only_input(signature: Signature, dtype: str) -> str | None:
    """The name of a model's input, if it needs just one text or one blob."""
    (name, spec), *others = signature.inputs.items()
    is_one = spec.any_rank or size_of(spec) == 1
    return name if not others and spec.dtype == dtype and is_one else None


def _only_blob(signature: Signature) -> str | None:
    is_binary = any(spec.binary for spec in signature.inputs.values())
    return _only_input(signature, "str" if is_binary else "bytes")


def _read_lines(text: Text, signature: Signature, hints: Hints) -> Iterator[Rows]:
    if not (name := _only_input(signature, "str")):
        raise BadRequest("--input-format lines is for a model whose only input is one str")
    kept = kept_columns([name], hints.keep)
    lines, ends = enumerate(text.lines(newline=""), 1), LineEnds()
    for number, line in settle_gaps(lines, lambda line: line[1].isspace(), hints.keep_empty):
        ends.check(number, line)
        row = {name: line.rstrip("\r\n")}
        rows = as_rows(row, signature, number / text.line_count, f"line {number}")
        yield replace(rows, kept=[dict.fromkeys(kept, row[name])]) if kept else rows


def _read_raw(path: Path, signature: Signature) -> Iterator[Rows]:
    if not (name := _only_blob(signature)):
        raise BadRequest("--input-format raw is for a model whose only input is one bytes")
    _check_fits_a_request(path)
    yield as_rows({name: path.read_bytes()}, signature, 1.0)


def _check_fits_a_request(path: Path) -> None:
    if path.stat().st_size > _LARGEST:
        raise BadRequest(f"it is larger than {_LARGEST >> 20} MiB, which no request can be")

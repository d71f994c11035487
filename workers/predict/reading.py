"""From a path, or standard input, to rows: the one place that chooses a reader."""

import gzip
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from broker.wire.errors import BadRequest, brief
from workers.predict.csv_rows import read_csv
from workers.predict.json_rows import read_json
from workers.predict.numpy_rows import read_npy, read_npz
from workers.predict.records import Inputs, Rows, as_rows, located
from workers.predict.text import Text

_MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PK\x05\x06": "npz"}
_SUFFIXES = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".npy": "npy",
    ".npz": "npz",
}
_LARGEST_RAW = 500 << 20  # no fleet takes a larger message


@dataclass(frozen=True)
class Hints:
    """What the user says of a file. None leaves it to be found out."""

    format: str | None = None
    encoding: str | None = None
    header: bool | None = None
    decimal: str | None = None


def read_files(paths: list[Path], inputs: Inputs, hints: Hints) -> Iterator[Rows]:
    for at, path in enumerate(paths):
        for rows in read_rows(path, inputs, hints):
            yield Rows(rows.arrays, (at + rows.done) / len(paths))


def read_rows(path: Path, inputs: Inputs, hints: Hints) -> Iterator[Rows]:
    """The rows of a file, or of standard input for `-`. Each refusal says where."""
    is_stdin = str(path) == "-"
    with located("standard input" if is_stdin else str(path)), TemporaryDirectory() as folder:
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
        for rows in _read(file, path.suffix.lower(), inputs, hints, scratch):
            is_empty = False
            yield rows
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


def _read(path: Path, suffix: str, inputs: Inputs, hints: Hints, scratch: Path) -> Iterator[Rows]:
    if not path.stat().st_size:
        return iter(())
    format = hints.format or _evident_format(path, suffix, inputs)
    if format == "npy":
        return read_npy(path, inputs)
    if format == "npz":
        return read_npz(path, inputs, scratch)
    if format == "raw":
        return _read_raw(path, inputs)
    text = Text(path, hints.encoding)
    format = format or _guess_format(text, inputs)
    if format == "lines":
        return _read_lines(text, inputs)
    if format == "csv":
        return read_csv(text, inputs, hints.header, hints.decimal)
    return read_json(text, inputs, hints.decimal)


def _evident_format(path: Path, suffix: str, inputs: Inputs) -> str | None:
    with path.open("rb") as file:
        head = file.read(8)
    by_magic = next((format for magic, format in _MAGIC.items() if head.startswith(magic)), None)
    if _only_input(inputs, "bytes") and suffix not in _SUFFIXES:
        return "json" if not suffix and head.startswith((b'{"', b'["', b'[{"')) else "raw"
    if _only_input(inputs, "str") and suffix == ".txt":
        return "lines"
    return by_magic or _SUFFIXES.get(suffix)


def _guess_format(text: Text, inputs: Inputs) -> str:
    first = next(filter(None, map(str.strip, text.lines())), "")
    if first.startswith(("[", "{")):
        return "json"
    name = _only_input(inputs, "str")
    if name and name.casefold() in map(str.strip, re.split(r'[,;\t|"]', first.casefold())):
        raise BadRequest(
            f"line 1: {brief(first)} may be a header or a text; say --input-format csv or lines"
        )
    return "lines" if name else "csv"


def _only_input(inputs: Inputs, dtype: str) -> str | None:
    """The name of a model's input, if it takes just one text or one blob."""
    name, spec = next(iter(inputs.items()))
    return name if len(inputs) == 1 and spec.dtype == dtype and spec.size == 1 else None


def _read_lines(text: Text, inputs: Inputs) -> Iterator[Rows]:
    if not (name := _only_input(inputs, "str")):
        raise BadRequest("--input-format lines is for a model whose only input is one str")
    for number, line in enumerate(text.lines(), 1):
        if line.strip():
            yield as_rows({name: line.removesuffix("\n")}, inputs, number / text.line_count)


def _read_raw(path: Path, inputs: Inputs) -> Iterator[Rows]:
    if not (name := _only_input(inputs, "bytes")):
        raise BadRequest("--input-format raw is for a model whose only input is one bytes")
    if path.stat().st_size > _LARGEST_RAW:
        raise BadRequest(f"it is larger than {_LARGEST_RAW >> 20} MiB, which no request can be")
    yield as_rows({name: path.read_bytes()}, inputs, 1.0)

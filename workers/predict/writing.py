"""Answers as text, JSON, JSON Lines, CSV, .npy or .npz, each written as it comes."""

import base64
import csv
import json
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import numpy as np

from broker.registry.directory import ModelInfo
from broker.wire.errors import BadRequest
from broker.wire.tensors import NUMERIC, Array
from workers.predict.sending import Answer

_SHOWN = 10  # the most numbers of an output that the text form lists


def write_answers(
    answers: Iterable[Answer], info: ModelInfo, format: str, path: Path | None
) -> None:
    """`answers` is not started unless the outputs fit the format and the file can be made."""
    is_binary = format in ("npy", "npz")
    if is_binary:
        _check_arrays(info, format, path)
    with _opened(path, is_binary) as file:
        _WRITERS[format](answers, info, file)


def _check_arrays(info: ModelInfo, format: str, path: Path | None) -> None:
    for name, spec in info.outputs.items():
        if not spec.size or spec.dtype not in NUMERIC:
            raise BadRequest(f".{format} holds numbers of one shape, and {name} is {spec}")
    if format == "npy" and len(info.outputs) > 1:
        raise BadRequest(f".npy holds one array, and there are {', '.join(info.outputs)}; use .npz")
    if path is None and sys.stdout.isatty():
        raise BadRequest(f".{format} is not for a terminal; add --output FILE")


@contextmanager
def _opened(path: Path | None, is_binary: bool) -> Iterator[IO[Any]]:
    """A file appears whole or not at all, so a failure leaves the previous one as it was."""
    mode, how = ("wb", {}) if is_binary else ("w", {"encoding": "utf-8", "newline": ""})
    if path is None:
        yield sys.stdout.buffer if is_binary else sys.stdout
    elif path.is_dir() or not path.parent.is_dir():
        raise BadRequest(f"--output: expected a file in a folder that exists, got {path}")
    elif path.exists() and not path.is_file():  # a pipe or a device
        with path.open(mode, **how) as file:  # type: ignore[call-overload]
            yield file
    else:
        path = path.resolve()
        with TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
            with (draft := Path(folder, path.name)).open(mode, **how) as file:  # type: ignore[call-overload]
                yield file
            draft.replace(path)


def _plain(array: Array) -> Any:
    """For JSON: bytes in base64, floats in their fewest digits, and null for the infinite."""
    if array.dtype.kind == "f":
        short = array.astype(str).astype(float)
        return np.where(np.isfinite(short), short.astype(object), None).tolist()  # type: ignore[call-overload]
    if array.dtype.kind == "O" and array.size and isinstance(array.flat[0], bytes):
        return np.frompyfunc(lambda blob: base64.b64encode(blob).decode(), 1, 1)(array).tolist()
    return array.tolist()


def _records(answer: Answer) -> Iterator[dict[str, Any]]:
    columns = map(_plain, answer.prediction.values())
    return (dict(zip(answer.prediction, row, strict=True)) for row in zip(*columns, strict=True))


def _write_json(answers: Iterable[Answer], info: ModelInfo, file: IO[str]) -> None:
    for answer in answers:
        if answer.first == 1:
            version, digest = answer.prediction.version, answer.prediction.digest
            head = json.dumps({"model": info.name, "version": version, "digest": digest})
            file.write(head.removesuffix("}") + ', "predictions": [')
        for number, record in enumerate(_records(answer), answer.first):
            file.write(("\n" if number == 1 else ",\n") + json.dumps(record))
    file.write("\n]}\n")


def _write_jsonl(answers: Iterable[Answer], info: ModelInfo, file: IO[str]) -> None:
    for answer in answers:
        file.writelines(json.dumps(record) + "\n" for record in _records(answer))


def _write_csv(answers: Iterable[Answer], info: ModelInfo, file: IO[str]) -> None:
    """A column for each item, or one of JSON for an output whose length varies."""
    table, header = csv.writer(file, lineterminator="\n"), []
    for name, spec in info.outputs.items():
        size = spec.size or 1
        header += [f"{name}_{at}" for at in range(size)] if size > 1 else [name]
    for answer in answers:
        if answer.first == 1:
            table.writerow(header)
        parts = [
            _plain(answer.prediction[name].reshape(answer.count, -1))
            if spec.size
            else [[json.dumps(row)] for row in _plain(answer.prediction[name])]
            for name, spec in info.outputs.items()
        ]
        table.writerows([cell for part in row for cell in part] for row in zip(*parts, strict=True))


def _write_text(answers: Iterable[Answer], info: ModelInfo, file: IO[str]) -> None:
    width = max(map(len, info.outputs))
    for answer in answers:
        if answer.first == 1:
            file.write(f"{info.name}, version {answer.prediction.version}\n")
        for at in range(answer.count):
            file.write(f"row {answer.first + at}\n")
            for name, array in answer.prediction.items():
                file.write(f"  {name:<{width}}  {_glance(array[at : at + 1].ravel())}\n")


def _glance(items: Array) -> str:
    def spell(item: Any) -> str:
        if isinstance(item, bytes):
            return f"({len(item):,} bytes)"
        return f"{item:.5g}" if isinstance(item, float) else repr(item)

    if len(items) <= _SHOWN or items.dtype.kind == "O":
        return " ".join(map(spell, items.tolist()))
    largest = np.argsort(-items.astype(float), kind="stable")[:5]
    listed = ", ".join(f"[{at}] {spell(items[at].item())}" for at in largest)
    return f"{len(items):,} numbers; the largest: {listed}"


@contextmanager
def _gathered(
    answers: Iterable[Answer], info: ModelInfo
) -> Iterator[Callable[[str, IO[bytes]], None]]:
    """Yields what writes an output as .npy, whose header needs the rows counted first."""
    with ExitStack() as stack:
        spools, count = {name: stack.enter_context(TemporaryFile()) for name in info.outputs}, 0
        for answer in answers:
            count += answer.count
            for name, spool in spools.items():
                spool.write(answer.prediction[name].tobytes())

        def write(name: str, file: IO[bytes]) -> None:
            spec = info.outputs[name]
            header = {"descr": NUMERIC[spec.dtype].str, "fortran_order": False}
            np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *spec.shape)})
            spools[name].seek(0)
            shutil.copyfileobj(spools[name], file)

        yield write


def _write_npy(answers: Iterable[Answer], info: ModelInfo, file: IO[bytes]) -> None:
    with _gathered(answers, info) as write:
        write(next(iter(info.outputs)), file)


def _write_npz(answers: Iterable[Answer], info: ModelInfo, file: IO[bytes]) -> None:
    with _gathered(answers, info) as write, zipfile.ZipFile(file, "w") as archive:
        for name in info.outputs:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write(name, member)


_WRITERS: dict[str, Callable[[Iterable[Answer], ModelInfo, IO[Any]], None]] = {
    "text": _write_text,
    "json": _write_json,
    "jsonl": _write_jsonl,
    "csv": _write_csv,
    "npy": _write_npy,
    "npz": _write_npz,
}

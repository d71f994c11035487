"""Answers as text, JSON, JSON Lines, CSV, .npy or .npz, each written as it comes."""

import json
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from broker.wire.errors import BadRequest
from broker.wire.signature import Specs
from broker.wire.tensors import NUMERIC, Array
from workers.predict.csv_answers import write_csv
from workers.predict.kept import KeptColumn, as_json
from workers.predict.sending import AnsweredRows
from workers.process.output import open_output
from workers.values import to_json

_SHOWN = 10  # the most numbers of an output that the text form lists


def write_answers(
    answers: Iterable[AnsweredRows], model: str, outputs: Specs, format: str, path: Path | None
) -> None:
    """`answers` is not started unless the outputs fit the format and the file can be made."""
    is_binary = format in ("npy", "npz")
    if is_binary:
        _check_arrays(outputs, format, path)
    writers: dict[str, Callable[[Iterable[AnsweredRows], Specs, IO[Any]], None]] = {
        "text": partial(_write_text, model),
        "json": partial(_write_json, model),
        "jsonl": _write_jsonl,
        "csv": write_csv,
        "npy": _write_npy,
        "npz": _write_npz,
    }
    with open_output(path, is_binary, "--output") as file:
        writers[format](answers, outputs, file)


def _check_arrays(outputs: Specs, format: str, path: Path | None) -> None:
    for name, spec in outputs.items():
        if spec.dtype not in NUMERIC:
            raise BadRequest(f".{format} holds numbers, and {name} is {spec}; use .jsonl or .csv")
    if format == "npy" and len(outputs) > 1:
        raise BadRequest(f".npy holds one array, and there are {', '.join(outputs)}; use .npz")
    if path is None and sys.stdout.isatty():
        raise BadRequest(f".{format} is not for a terminal; add --output FILE")


def _records(answer: AnsweredRows, outputs: Specs) -> Iterator[str]:
    columns = [to_json(answer.prediction[name], spec.dtype) for name, spec in outputs.items()]
    for at, row in enumerate(zip(*columns, strict=True)):
        kept = answer.kept[at].items() if answer.kept else ()
        before = "".join(f"{json.dumps(name)}: {as_json(cell)}, " for name, cell in kept)
        yield "{" + before + json.dumps(dict(zip(outputs, row, strict=True)))[1:]


def _write_json(model: str, answers: Iterable[AnsweredRows], outputs: Specs, file: IO[str]) -> None:
    for answer in answers:
        if answer.first == 1:
            version, digest = answer.prediction.version, answer.prediction.digest
            head = json.dumps({"model": model, "version": version, "digest": digest})
            file.write(head.removesuffix("}") + ', "predictions": [')
        for number, record in enumerate(_records(answer, outputs), answer.first):
            file.write(("\n" if number == 1 else ",\n") + record)
    file.write("\n]}\n")


def _write_jsonl(answers: Iterable[AnsweredRows], outputs: Specs, file: IO[str]) -> None:
    for answer in answers:
        file.writelines(record + "\n" for record in _records(answer, outputs))


def _write_text(model: str, answers: Iterable[AnsweredRows], outputs: Specs, file: IO[str]) -> None:
    for answer in answers:
        width = max(map(len, (*outputs, *(answer.kept[0] if answer.kept else ()))))
        if answer.first == 1:
            file.write(f"{model}, version {answer.prediction.version}\n")
        for at in range(answer.count):
            file.write(f"row {answer.first + at}\n")
            for name, cell in answer.kept[at].items() if answer.kept else ():
                file.write(
                    f"  {name:<{width}}  {repr(cell) if type(cell) is str else as_json(cell)}\n"
                )
            for name, array in answer.prediction.items():
                items = array[at : at + 1].ravel()
                if outputs[name].binary:  # whether a text comes as bytes depends on its neighbours
                    items = np.array([_as_text(item) for item in items], object)
                file.write(f"  {name:<{width}}  {_glance(items) or '(empty)'}\n")


def _as_text(item: str | bytes) -> str | bytes:
    return spelt if isinstance(spelt := to_json(item, "str"), str) else item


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
    answers: Iterable[AnsweredRows], outputs: Specs
) -> Iterator[dict[str, Callable[[IO[bytes]], None]]]:
    """Yields what writes each column as .npy, whose header needs the rows counted first."""
    with ExitStack() as stack:
        spools, count = {name: stack.enter_context(TemporaryFile()) for name in outputs}, 0
        shapes: dict[str, tuple[int, ...]] = {}
        kept: dict[str, KeptColumn] = {}
        for answer in answers:
            count += answer.count
            for name in answer.kept[0] if answer.kept else ():
                if name not in kept:
                    kept[name] = KeptColumn(stack.enter_context(TemporaryFile()))
                kept[name].extend([row[name] for row in answer.kept])
            for name, array in answer.prediction.items():
                if array.shape[1:] != shapes.setdefault(name, array.shape[1:]):
                    raise BadRequest(
                        f"{answer.where}: its {name!r} has shape {array.shape[1:]} and the first "
                        f"row's has {shapes[name]}, so they make no array; use .jsonl"
                    )
                spools[name].write(array.tobytes())

        def write(name: str, file: IO[bytes]) -> None:
            header = {"descr": NUMERIC[outputs[name].dtype].str, "fortran_order": False}
            np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *shapes[name])})
            spools[name].seek(0)
            shutil.copyfileobj(spools[name], file)

        yield {n: c.write for n, c in kept.items()} | {n: partial(write, n) for n in outputs}


def _write_npy(answers: Iterable[AnsweredRows], outputs: Specs, file: IO[bytes]) -> None:
    with _gathered(answers, outputs) as writers:
        writers[next(iter(outputs))](file)


def _write_npz(answers: Iterable[AnsweredRows], outputs: Specs, file: IO[bytes]) -> None:
    with _gathered(answers, outputs) as writers, zipfile.ZipFile(file, "w") as archive:
        for name, write in writers.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write(member)

"""The cells of `--keep`, which go from the input to the output as they were written.

A cell is text, the `JsonSource` of any other JSON value, or a row of a NumPy array of numbers.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np

from broker.wire.errors import BadRequest, brief
from broker.wire.tensors import Array
from workers.values import to_json

_is_integer = re.compile(r"-?[0-9]{1,19}").fullmatch
_find_surrogate = re.compile("[\ud800-\udfff]").search


@dataclass(frozen=True)
class JsonSource:
    text: str


class WrittenFloat(float):
    """A parsed number that remembers its digits: 1.10 and 1.1 are two ids."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def json_cell(value: Any) -> str | JsonSource:
    if type(value) is not str:
        return JsonSource(_source(value))
    if _find_surrogate(value):
        raise BadRequest(f"--keep: {brief(value)} holds half a surrogate pair")
    return value


def _source(value: Any) -> str:
    if isinstance(value, WrittenFloat):
        return value.text
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)}: {_source(v)}" for k, v in value.items()) + "}"
    return json.dumps(to_json(value, "float64") if isinstance(value, float) else value)


def array_cells(column: Array) -> list[Any]:
    if column.dtype.kind in "biuf":
        return list(column)
    try:
        texts = np.strings.decode(column) if column.dtype.kind == "S" else column.astype(str)
    except (ValueError, TypeError):
        raise BadRequest(f"--keep: expected numbers or UTF-8 text, got {column.dtype}") from None
    return list(map(json_cell, texts.tolist()))


def as_json(cell: Any) -> str:
    if isinstance(cell, JsonSource):
        return cell.text
    return json.dumps(cell if isinstance(cell, str) else to_json(cell, "float64"))


def as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else as_json(cell)


def refuse_clash(keep: Iterable[str], outputs: Collection[str]) -> None:
    for name in keep:
        if name in outputs:
            raise BadRequest(f"--keep {name}: the answers have a column of that name; rename yours")


class KeptColumn:
    """A column on its way to .npy: numbers while all are of one kind and shape, and else text."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._lengths, self._width = spool, list[int](), 1
        self._kinds: set[tuple[np.dtype[Any], tuple[int, ...]] | None] = set()

    def extend(self, cells: Sequence[Any]) -> None:
        texts, numbers = np.array(list(map(as_text, cells))), _as_numbers(cells)
        self._lengths.append(len(cells))
        self._width = max(self._width, texts.dtype.itemsize // 4)
        self._kinds.add(None if numbers is None else (numbers.dtype, numbers.shape[1:]))
        for array in (texts, np.empty(0) if numbers is None else numbers):
            np.save(self._spool, array)

    def write(self, file: IO[bytes]) -> None:
        kind = next(iter(self._kinds)) if len(self._kinds) == 1 else None
        dtype, shape = kind or (np.dtype((np.str_, self._width)), ())
        header = {"descr": dtype.str, "fortran_order": False, "shape": (sum(self._lengths), *shape)}
        np.lib.format.write_array_header_1_0(file, header)
        self._spool.seek(0)
        for _ in self._lengths:
            texts, numbers = np.load(self._spool), np.load(self._spool)
            file.write((numbers if kind else texts.astype(dtype)).tobytes())


def _as_numbers(cells: Sequence[Any]) -> Array | None:
    numbers = [np.int64(cell.text) if _is_int64(cell) else cell for cell in cells]
    if not all(isinstance(number, np.generic | np.ndarray) for number in numbers):
        return None
    return np.array(numbers) if len({(n.dtype, n.shape) for n in numbers}) == 1 else None


def _is_int64(cell: Any) -> bool:
    is_integer = isinstance(cell, JsonSource) and _is_integer(cell.text)
    return bool(is_integer) and -(2**63) <= int(cell.text) < 2**63

"""Rows from .npy and .npz files, which are mapped rather than loaded, and never unpickled."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tokenize import TokenError

import numpy as np

from broker.wire.convert import as_tensor
from broker.wire.errors import BadRequest
from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.predict.columns import find_columns, kept_columns
from workers.predict.kept import array_cells
from workers.predict.records import Rows, aligned, located, with_batch_axis

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 512, 1 << 20


def read_npy(path: Path, signature: Signature) -> Iterator[Rows]:
    if len(inputs := signature.inputs) > 1:
        names = ", ".join(map(repr, inputs))
        raise BadRequest(f"a .npy file holds one array, and the model takes {names}; use .npz")
    return _in_slices(dict.fromkeys(inputs, _mapped(path)), signature, {})


def read_npz(
    path: Path, signature: Signature, scratch: Path, keep: Sequence[str] = ()
) -> Iterator[Rows]:
    @cache
    def extract(at: int) -> Array:
        copy = scratch / f"{at}.npy"
        with archive.open(f"{names[at]}.npy") as member, copy.open("wb") as file:
            shutil.copyfileobj(member, file)
        with located(names[at]):
            return _mapped(copy)

    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            if not names:
                raise BadRequest("this archive holds no arrays; save a spreadsheet as CSV")
            places = kept_columns(names, keep)
            kept = {name: extract(at) for name, at in places.items()}
            for name, (at, *others) in find_columns(names, signature, places.values()).items():
                if others:
                    raise BadRequest(f"expected one array called {name!r}, got {', '.join(names)}")
                arrays[name] = extract(at)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise BadRequest(f"this is not a whole .npz file: {error}") from None
    return _in_slices(arrays, signature, kept)


def _mapped(path: Path) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        if "Python objects" in str(error):
            raise BadRequest(
                "it holds pickled objects, which are never loaded; save an array of numbers or of "
                "strings, or use JSON Lines"
            ) from None
        raise BadRequest(f"this is not a whole .npy file: {error}") from None


def _in_slices(
    arrays: dict[str, Array], signature: Signature, kept: dict[str, Array]
) -> Iterator[Rows]:
    specs = signature.accepted
    arrays = {name: with_batch_axis(array, specs[name], name) for name, array in arrays.items()}
    stored = Rows(aligned(arrays, signature), 1.0, first=1)
    for name, column in kept.items():
        if column.shape[:1] != (len(stored),):
            if column.ndim and len(stored) > 1:
                raise BadRequest(
                    f"--keep {name}: expected {len(stored):,} rows, got {len(column):,}"
                )
            kept[name] = np.broadcast_to(column, (len(stored), *column.shape))
    row_bytes = sum(array[:1].nbytes for array in arrays.values())
    step = min(_ROWS_AT_ONCE, 1 + _BYTES_AT_ONCE // max(1, row_bytes))

    def convert(start: int, end: int) -> Rows:
        rows = stored.cut(start, end)
        arrays = {name: as_tensor(array, specs[name], name) for name, array in rows.arrays.items()}
        cells = zip(*(array_cells(column[start:end]) for column in kept.values()), strict=True)
        own = [dict(zip(kept, row, strict=True)) for row in cells]
        return replace(rows, arrays=arrays, done=end / len(stored), kept=own)

    for start in range(0, len(stored), step):
        end = min(start + step, len(stored))
        try:
            yield convert(start, end)
        except BadRequest:
            for row in range(start, end):
                with located(f"row {row + 1}"):
                    yield convert(row, row + 1)

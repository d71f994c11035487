"""Rows from .npy and .npz files, which are mapped rather than loaded, and never unpickled."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np

from broker.wire.convert import as_tensor
from broker.wire.errors import BadRequest
from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.predict.columns import find_columns
from workers.predict.records import Rows, aligned, located, with_batch_axis

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 512, 1 << 20


def read_npy(path: Path, signature: Signature) -> Iterator[Rows]:
    if len(inputs := signature.inputs) > 1:
        names = ", ".join(map(repr, inputs))
        raise BadRequest(f"a .npy file holds one array, and the model takes {names}; use .npz")
    return _in_slices(dict.fromkeys(inputs, _mapped(path)), signature)


def read_npz(path: Path, signature: Signature, scratch: Path) -> Iterator[Rows]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            if not names:
                raise BadRequest("this archive holds no arrays; save a spreadsheet as CSV")
            for name, (at, *others) in find_columns(names, signature).items():
                if others:
                    raise BadRequest(f"expected one array called {name!r}, got {', '.join(names)}")
                copy = scratch / f"{at}.npy"
                with archive.open(f"{names[at]}.npy") as member, copy.open("wb") as file:
                    shutil.copyfileobj(member, file)
                with located(names[at]):
                    arrays[name] = _mapped(copy)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise BadRequest(f"this is not a whole .npz file: {error}") from None
    return _in_slices(arrays, signature)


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


def _in_slices(arrays: dict[str, Array], signature: Signature) -> Iterator[Rows]:
    specs = signature.accepted
    arrays = {name: with_batch_axis(array, specs[name], name) for name, array in arrays.items()}
    stored = Rows(aligned(arrays, signature), 1.0, first=1)
    row_bytes = sum(array[:1].nbytes for array in arrays.values())
    step = min(_ROWS_AT_ONCE, 1 + _BYTES_AT_ONCE // max(1, row_bytes))

    def convert(start: int, end: int) -> Rows:
        rows = stored.cut(start, end)
        arrays = {name: as_tensor(array, specs[name], name) for name, array in rows.arrays.items()}
        return replace(rows, arrays=arrays, done=end / len(stored))

    for start in range(0, len(stored), step):
        end = min(start + step, len(stored))
        try:
            yield convert(start, end)
        except BadRequest:
            for row in range(start, end):
                with located(f"row {row + 1}"):
                    yield convert(row, row + 1)

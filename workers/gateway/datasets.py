"""A table in pandas' "split" JSON, whose cells may name uploaded files."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from broker.wire.errors import BadRequest, TooLarge
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import NUMERIC, Array
from workers.gateway.bodies import as_list, as_object, parse_json, too_large
from workers.gateway.forms import uploads
from workers.gateway.values import Field, as_input

MAX_ROWS = 1 << 16


@dataclass(frozen=True)
class Group:
    """Rows of one shape, which can travel as one request. inputs: (len(rows), ...) each."""

    rows: list[int]
    inputs: dict[str, Array]


@dataclass(frozen=True)
class Dataset:
    index: list[Any]
    columns: dict[str, list[Any]]

    def groups(self, signature: Signature) -> list[Group]:
        """One group, unless the model has an axis of varying length."""
        cells = {
            name: [_as_row(cell, spec, f"{name}[{n}]") for n, cell in enumerate(self.columns[name])]
            for name, spec in signature.inputs.items()
        }
        by_shape = defaultdict(list)
        for row, arrays in enumerate(zip(*cells.values(), strict=True)):
            by_shape[tuple(array.shape for array in arrays)].append(row)
        return [
            Group(rows, {n: np.stack([column[row] for row in rows]) for n, column in cells.items()})
            for rows in by_shape.values()
        ]


def read_dataset(fields: dict[str, Any], limit: int) -> Dataset:
    table = _table(fields)
    names, rows = (as_list(table.get(part), f"dataset.{part}") for part in ("columns", "data"))
    if len(rows) > MAX_ROWS:
        raise TooLarge(f"dataset: expected at most {MAX_ROWS:,} rows, got {len(rows):,}")
    if not all(type(name) in (str, int) for name in names) or len(set(names)) < len(names):
        raise BadRequest("dataset.columns: expected distinct names")
    if not all(type(row) is list and len(row) == len(names) for row in rows):
        raise BadRequest(f"dataset.data: expected each row to be a list of {len(names)} cells")
    index = table.get("index", list(range(len(rows))))
    if len(as_list(index, "dataset.index")) != len(rows) or not all(map(_is_label, index)):
        raise BadRequest(f"dataset.index: expected a label for each of {len(rows)} rows")
    files = uploads(fields)
    columns = {
        str(name): [files.get(row[n], row[n]) if type(row[n]) is str else row[n] for row in rows]
        for n, name in enumerate(names)
    }
    named = (cell for column in columns.values() for cell in column if isinstance(cell, Field))
    if sum(len(file.content) for file in named) > limit:  # many cells can name one file
        raise too_large(limit)
    return Dataset(index, columns)


def _table(fields: dict[str, Any]) -> dict[str, Any]:
    if "dataset" not in fields and "columns" not in fields:
        raise BadRequest('expected a field "dataset": {"columns": [...], "data": [[...], ...]}')
    table = fields.get("dataset", fields)
    if isinstance(table, Field | str):
        table = parse_json(table.encode() if isinstance(table, str) else table.content, "dataset")
    return as_object(table, "dataset")


def _is_label(label: Any) -> bool:
    """A list is a MultiIndex's label."""
    return not any(
        isinstance(p, list | dict | Field) for p in (label if type(label) is list else [label])
    )


def _as_row(cell: Any, spec: TensorSpec, field: str) -> Array:
    if type(cell) is str and spec.dtype in NUMERIC:  # a table read from CSV holds tensors as text
        cell = Field(cell.encode())
    array = as_input(cell, spec, field)
    if not spec.fits(array.shape):
        raise BadRequest(f"{field}: expected shape {spec.shape}, got {array.shape}")
    return array

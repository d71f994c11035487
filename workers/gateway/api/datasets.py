"""A table in pandas' "split" JSON, whose cells may name uploaded files."""

from dataclasses import dataclass
from typing import Any

from broker import ModelInfo
from broker.wire.errors import BadRequest, TooLarge
from broker.wire.tensors import NUMERIC, Array
from workers.gateway.api.fields import Field, as_input, is_blank
from workers.gateway.api.forms import uploads
from workers.gateway.bodies import as_list, as_object, parse_json, too_large
from workers.gateway.memory import hold, size_of
from workers.values import read_split

MAX_ROWS = 1 << 16
_CELL_BYTES = 200  # of an array, beside its data

Row = dict[str, Array]


@dataclass(frozen=True)
class Dataset:
    index: list[Any]
    columns: dict[str, list[Any]]

    def rows(self, info: ModelInfo) -> list[Row]:
        """Each row as the inputs of one call."""
        rows: list[Row] = [{} for _ in self.index]
        for name, spec in info.signature.accepted.items():
            for number, cell in enumerate(self.columns.get(name, ())):
                if type(cell) is str and spec.dtype in NUMERIC:  # CSV holds tensors as text
                    cell = Field(cell.encode())
                if name in info.optional and is_blank(cell, spec):
                    continue
                field = f"{name}[{number}]"
                array = rows[number][name] = as_input(cell, spec, field)
                hold(_CELL_BYTES + size_of(array))
                # A model that mixes its rows may need several in one call.
                if not (spec.fits(array.shape) or (not info.batched and spec.describes(array))):
                    raise BadRequest(f"{field}: expected shape {spec.shape}, got {array.shape}")
        return rows


def read_dataset(fields: dict[str, Any], limit: int) -> Dataset:
    table = _table(fields)
    if (count := len(as_list(table.get("data"), "dataset.data"))) > MAX_ROWS:
        raise TooLarge(f"dataset: expected at most {MAX_ROWS:,} rows, got {count:,}")
    names, rows = read_split(table, "dataset.")
    index = table.get("index", list(range(count)))
    if len(as_list(index, "dataset.index")) != count or not all(map(_is_label, index)):
        raise BadRequest(
            f"dataset.index: expected a label for each of {count} rows: text, or a 64-bit number"
        )
    files = uploads(fields)
    columns = {
        name: [files.get(row[n], row[n]) if type(row[n]) is str else row[n] for row in rows]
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
    return all(
        -(2**63) <= part < 2**64 if type(part) is int else not isinstance(part, list | dict | Field)
        for part in (label if type(label) is list else [label])
    )

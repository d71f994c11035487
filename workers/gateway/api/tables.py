"""A table in pandas' "split" JSON, whose cells may name uploaded files, through one model.

Each row is a call of its own, and gets that call's answer.
"""

import asyncio
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from broker import AsyncClient, BadRequest, ModelError, ModelInfo, Prediction
from broker.wire.errors import Split, TooLarge
from broker.wire.tensors import NUMERIC, Array
from workers.gateway.api.fields import Field, as_input, is_blank
from workers.gateway.api.forms import uploads
from workers.gateway.api.outputs import ReplySize, as_json
from workers.gateway.bodies import as_list, parse_json, too_large
from workers.gateway.memory import compute, hold, size_of
from workers.values import as_object, read_split

Row = dict[str, Array]
Group = list[int]
"""The numbers of rows that travel as one request."""

_AT_ONCE = 256  # requests, so that a long table does not fill the model's backlog
_MAX_ROWS = 1 << 16
_CELL_BYTES = 200  # of an array, beside its data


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
    if (count := len(as_list(table.get("data"), "dataset.data"))) > _MAX_ROWS:
        raise TooLarge(f"dataset: expected at most {_MAX_ROWS:,} rows, got {count:,}")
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


class Table:
    def __init__(
        self, fleet: AsyncClient, info: ModelInfo, rows: list[Row], options: dict[str, Any]
    ) -> None:
        self.version: int | None = None
        """That of the first answer, which all the rest must have too."""
        self._fleet, self._info, self._rows, self._options = fleet, info, rows, options
        self._deadline = time.monotonic() + options["timeout"]
        self._size = ReplySize(info.outputs, info.outputs, len(rows))
        self._answers: list[tuple[Group, Prediction]] = []

    async def predict(self) -> list[list[orjson.Fragment]]:
        """Each row's outputs."""
        waiting = deque(await compute(self._groups))
        at_once = min(_AT_ONCE, self._info.limits.max_backlog // 4 or 1)
        while waiting:
            groups = [waiting.popleft() for _ in range(min(at_once, len(waiting)))]
            outcomes = await asyncio.gather(*map(self._submit, groups), return_exceptions=True)
            again = [g for pair in zip(groups, outcomes, strict=True) for g in self._settle(*pair)]
            waiting.extendleft(reversed(again))
        return await compute(self._cells)

    def _groups(self) -> list[Group]:
        """Rows of one shape go together, where the model is known to keep them apart."""
        groups: dict[Any, Group] = defaultdict(list)
        for number, row in enumerate(self._rows):
            joins = self._info.batched and len(row) == len(self._info.inputs)
            groups[tuple(a.shape for a in row.values()) if joins else number].append(number)
        return list(groups.values())

    def _submit(self, group: Group) -> asyncio.Future[Prediction]:
        options = dict(self._options)
        options["timeout"] = max(self._deadline - time.monotonic(), 1e-3)
        if self.version is not None:
            options["version"] = self.version
        first = self._rows[group[0]]
        if len(group) == 1:
            return self._fleet.submit(self._info.name, first, **options)
        inputs = {name: np.stack([self._rows[n][name] for n in group]) for name in first}
        return self._fleet.submit_merged(self._info.name, inputs, **options)

    def _settle(self, group: Group, outcome: Prediction | BaseException) -> list[Group]:
        """Keep an answer, or say what to send in its place."""
        if isinstance(outcome, Prediction):
            if self.version not in (None, outcome.version):
                return [group]
            self.version = outcome.version
            self._size.add(outcome)
            self._answers.append((group, outcome))
            return []
        if not isinstance(outcome, BadRequest | ModelError):
            raise outcome
        if len(group) == 1:
            raise type(outcome)(f"row {group[0]}: {outcome}")
        if isinstance(outcome, Split):
            return [[number] for number in group]
        # One row is to blame, or the rows' outputs differ in shape.
        return [group[: len(group) // 2], group[len(group) // 2 :]]

    def _cells(self) -> list[list[orjson.Fragment]]:
        cells: list[list[orjson.Fragment]] = [[] for _ in self._rows]
        for group, prediction in self._answers:
            for name, spec in self._info.outputs.items():
                outputs = prediction[name] if len(group) > 1 else [prediction[name]]
                for number, output in zip(group, outputs, strict=True):
                    cells[number].append(as_json(output, spec.dtype))
        return cells

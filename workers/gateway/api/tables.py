"""A table's rows through one model. Each row is a call of its own, and gets that call's answer."""

import asyncio
import time
from collections import defaultdict, deque
from typing import Any

import numpy as np
import orjson

from broker import AsyncClient, BadRequest, ModelError, ModelInfo, Prediction
from broker.wire.errors import Split
from workers.gateway.api.datasets import Row
from workers.gateway.api.outputs import ReplySize, as_json
from workers.gateway.memory import compute

Group = list[int]
"""The numbers of rows that travel as one request."""

_AT_ONCE = 256  # requests, so that a long table does not fill the model's backlog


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

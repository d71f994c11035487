"""Rows through the fleet: several requests in flight, answered in order and by one version."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from broker import Client, Prediction
from broker.client.calls import Priority
from broker.client.lookup import pauses
from broker.registry.directory import ModelInfo
from broker.wire.errors import Disconnected, FleetError, Overloaded, UnknownModel, UnknownVersion
from broker.wire.tensors import Array
from workers.predict.records import Rows

log = logging.getLogger(__name__)

T = TypeVar("T")
_REQUEST_ROWS, _REQUEST_BYTES = 64, 4 << 20
_FLYING_ROWS, _FLYING_BYTES = 4 * _REQUEST_ROWS, 4 * _REQUEST_BYTES
_NOT_STARTED = (UnknownModel, Disconnected)


@dataclass(frozen=True)
class Answer:
    """The prediction for `count` rows, the first of which is row `first`, counting from 1."""

    prediction: Prediction
    first: int
    count: int
    done: float


def await_model(fleet: Client, model: str) -> ModelInfo:
    """A fleet that is just starting gets as long as any call would give it."""
    return _insist(lambda: fleet.info(model), _NOT_STARTED, fleet.timeout)


def _insist(call: Callable[[], T], passing: tuple[type[FleetError], ...], seconds: float) -> T:
    deadline, waits = time.monotonic() + seconds, pauses()
    while True:
        try:
            return call()
        except passing as error:
            if time.monotonic() + (pause := next(waits)) >= deadline:
                raise
            if not pause and isinstance(error, _NOT_STARTED):
                log.warning("%s; waiting up to %g s", error, seconds)
            time.sleep(pause)


class Sender:
    def __init__(
        self, fleet: Client, info: ModelInfo, version: int | str | None, priority: Priority
    ) -> None:
        self._fleet, self._info, self._version = fleet, info, version
        self._priority: Priority = priority
        self._digest: str | None = None
        self._answered = 0

    def answers(self, pieces: Iterable[Rows]) -> Iterator[Answer]:
        flying: deque[tuple[Rows, int, Future[Prediction]]] = deque()
        rows_flying = bytes_flying = 0
        limit = self._info.limits.max_message_bytes
        for rows in _requests(pieces, min(_REQUEST_BYTES, limit // 2)):
            size = _size(rows)
            flying.append((rows, size, self._submit(rows)))
            rows_flying, bytes_flying = rows_flying + len(rows), bytes_flying + size
            # The first request goes alone: its reply names the version that the rest ask for.
            while not self._digest or rows_flying >= _FLYING_ROWS or bytes_flying >= _FLYING_BYTES:
                rows, size, future = flying.popleft()
                rows_flying, bytes_flying = rows_flying - len(rows), bytes_flying - size
                yield self._answer(rows, future)
        for rows, _, future in flying:
            yield self._answer(rows, future)

    def _submit(self, rows: Rows) -> Future[Prediction]:
        return self._fleet.submit(
            self._info.name, rows.arrays, version=self._version, priority=self._priority
        )

    def _answer(self, rows: Rows, future: Future[Prediction]) -> Answer:
        first, last = self._answered + 1, self._answered + len(rows)
        try:
            prediction = self._result(rows, future)
            if self._digest not in (None, prediction.digest):
                raise UnknownVersion(f"version {self._version} was replaced meanwhile; start again")
        except FleetError as error:
            place = f"row {first:,}" if first == last else f"rows {first:,} to {last:,}"
            raise type(error)(f"{place}: {error}") from None
        self._version, self._digest, self._answered = prediction.version, prediction.digest, last
        return Answer(prediction, first, len(rows), rows.done)

    def _result(self, rows: Rows, future: Future[Prediction]) -> Prediction:
        """In a rolling restart only some workers can run a version, so another try may do."""
        exists = self._digest or self._version in (*self._info.versions, *self._info.labels)
        passing: tuple[type[FleetError], ...] = (
            (Overloaded, UnknownVersion) if exists else (Overloaded,)
        )
        try:
            return future.result()
        except passing:
            return _insist(lambda: self._submit(rows).result(), passing, self._fleet.timeout)


def _requests(pieces: Iterable[Rows], most_bytes: int) -> Iterator[Rows]:
    """The same rows, with neighbours of one shape gathered and long runs cut."""
    held: list[Rows] = []
    count = size = 0
    for piece in pieces:
        for rows, more in _cut(piece, most_bytes):
            is_full = count + len(rows) > _REQUEST_ROWS or size + more > most_bytes
            if held and (is_full or _shapes(rows) != _shapes(held[0])):
                yield _joined(held)
                held, count, size = [], 0, 0
            held.append(rows)
            count, size = count + len(rows), size + more
    if held:
        yield _joined(held)


def _cut(rows: Rows, most_bytes: int) -> Iterator[tuple[Rows, int]]:
    """Parts that fit in a request, each with its size. A single row is left for the fleet."""
    size = _size(rows)
    if len(rows) == 1 or (len(rows) <= _REQUEST_ROWS and size <= most_bytes):
        yield rows, size
        return
    step = min(_REQUEST_ROWS, (len(rows) + 1) // 2)
    for start in range(0, len(rows), step):
        part = {name: array[start : start + step] for name, array in rows.arrays.items()}
        yield from _cut(Rows(part, rows.done), most_bytes)


def _size(rows: Rows) -> int:
    return sum(map(_most_bytes, rows.arrays.values()))


def _most_bytes(array: Array) -> int:
    if array.dtype.kind != "O":
        return array.nbytes
    return sum(5 + len(item) * (4 if isinstance(item, str) else 1) for item in array.flat)


def _shapes(rows: Rows) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in rows.arrays.values()]


def _joined(parts: list[Rows]) -> Rows:
    arrays = {name: np.concatenate([p.arrays[name] for p in parts]) for name in parts[0].arrays}
    return Rows(arrays, parts[-1].done)

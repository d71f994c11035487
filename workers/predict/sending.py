"""Rows through the fleet: each answered as if it were alone, in order, and by one version."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from broker import Client, Prediction
from broker.client.calls import Priority
from broker.connection.backoff import UntilDeadline
from broker.registry.directory import ModelInfo
from broker.wire.errors import (
    BadRequest,
    Disconnected,
    FleetError,
    ModelError,
    Overloaded,
    UnknownModel,
    UnknownVersion,
)
from broker.wire.tensors import Array
from workers.predict.grouping import MOST_ROWS, RowGroup, as_whole, fixed_batch, gather, in_batches
from workers.predict.records import Rows, is_textual

log = logging.getLogger(__name__)

T = TypeVar("T")
_REQUEST_BYTES = 4 << 20
_FLYING_ROWS, _FLYING_BYTES = 4 * MOST_ROWS, 4 * _REQUEST_BYTES
_FLYING_ALONE = 8  # each waits for all before it to run, within its own timeout
_NOT_STARTED = (UnknownModel, Disconnected)


@dataclass(frozen=True)
class AnsweredRows:
    """The prediction for `count` rows, the first of which is row `first`, counting from 1.

    Each output is (count, ...). where: that first row's place in the files.
    kept: as in `Rows`.
    """

    prediction: Prediction
    first: int
    count: int
    done: float
    where: str
    kept: Sequence[Mapping[str, Any]] = ()


def await_model(fleet: Client, model: str) -> ModelInfo:
    """A fleet that is just starting gets as long as any call would give it."""
    return _insist(lambda: fleet.info(model), _NOT_STARTED, fleet.timeout)


def _insist(call: Callable[[], T], passing: tuple[type[FleetError], ...], seconds: float) -> T:
    backoff = UntilDeadline(time.monotonic() + seconds)
    try:
        return call()
    except passing as error:
        if isinstance(error, _NOT_STARTED):
            log.warning("%s; waiting up to %g s", error, seconds)
    return backoff.retry(call, passing)


class Sender:
    """whole: each row is all of a request, with a first axis of its own."""

    def __init__(
        self,
        fleet: Client,
        info: ModelInfo,
        version: int | str | None,
        priority: Priority,
        whole: bool = False,
    ) -> None:
        if not info.inputs:
            raise BadRequest(
                f"{info.name!r} needs no input, so it has no rows; call it with Client"
            )
        self._fleet, self._info, self._version = fleet, info, version
        self._priority: Priority = priority
        self._digest: str | None = None
        self._answered = 0
        self.signature, self._batch = (
            (as_whole(info.signature), 1) if whole else fixed_batch(info.signature)
        )
        """What one row holds and gets, and how many the model must have at once."""
        self._is_batched = info.batched and not whole
        self._may_mix = not (info.batched or whole or self._batch > 1)

    def answers(self, pieces: Iterable[Rows]) -> Iterator[AnsweredRows]:
        if self._batch > 1:
            pieces = in_batches(pieces, self.signature, self._batch)
        return self._send(pieces, self._is_batched)

    def _send(self, pieces: Iterable[Rows], joining: bool) -> Iterator[AnsweredRows]:
        def may_join(rows: Rows) -> bool:  # a request with an optional input is never batched
            return joining and len(rows.arrays) == len(self.signature.inputs)

        def share(request: RowGroup) -> float:
            """How much it takes of all that may be in flight."""
            rows = request.count / _FLYING_ROWS if may_join(request.parts[0]) else 1 / _FLYING_ALONE
            return max(rows, request.size / _FLYING_BYTES)

        most_bytes = min(_REQUEST_BYTES, self._info.limits.max_message_bytes // 2)
        requests, load = gather(pieces, may_join, most_bytes), 0.0
        flying: deque[tuple[RowGroup, Future[Prediction]]] = deque()
        refusal = None
        while True:
            # The first request goes alone: its reply names the version that the rest ask for.
            try:
                while (not flying or (self._digest and load < 1)) and (new := next(requests, None)):
                    flying.append((new, self._submit(new)))
                    load += share(new)
            except BadRequest as error:
                refusal = error  # the rows before a bad one are answered first
            if not flying:
                break
            request, future = flying.popleft()
            load -= share(request)
            yield from self._answer(request, future)
        if refusal:
            raise refusal

    def _submit(self, request: RowGroup) -> Future[Prediction]:
        if request.count > 1:
            submit, inputs = self._fleet.submit_merged, request.arrays()
        else:
            row = request.parts[0].arrays
            submit, inputs = self._fleet.submit, {name: row[name][0, ...] for name in row}
        return submit(self._info.name, inputs, version=self._version, priority=self._priority)

    def _answer(self, request: RowGroup, future: Future[Prediction]) -> Iterator[AnsweredRows]:
        count, where = request.count * self._batch, request.parts[0].where
        try:
            prediction = self._result(request, future)
            if self._digest not in (None, prediction.digest):
                raise UnknownVersion(f"version {self._version} was replaced meanwhile; start again")
            prediction = self._by_row(prediction, count)
        except FleetError as error:
            if request.count > 1 and isinstance(error, BadRequest | ModelError):
                yield from self._send(request.parts, False)  # `Split`, or one row is to blame
                return
            others = f" and the next {count - 1}" if count > 1 else ""
            raise type(error)(f"{where}{others}: {error}") from None
        self._version, self._digest = prediction.version, prediction.digest
        self._answered += count
        if self._may_mix and self._answered == 2:
            log.info("each row is sent alone; if they belong together, add --whole")
        yield AnsweredRows(
            prediction, self._answered - count + 1, count, request.parts[-1].done, where
        )

    def _by_row(self, prediction: Prediction, count: int) -> Prediction:
        arrays: dict[str, Array] = {}
        for name, spec in self.signature.outputs.items():
            array = np.asarray(prediction[name], object if is_textual(spec) else None)
            arrays[name] = array[None] if count == 1 else array
            if arrays[name].shape[:1] != (count,):
                raise ModelError(f"{name!r} has shape {array.shape}, and not a row for each")
        return Prediction(arrays, prediction.version, prediction.digest)

    def _result(self, request: RowGroup, future: Future[Prediction]) -> Prediction:
        """In a rolling restart only some workers can run a version, so another try may do."""
        exists = self._digest or self._version in (*self._info.versions, *self._info.labels)
        passing: tuple[type[FleetError], ...] = (
            (Overloaded, UnknownVersion) if exists else (Overloaded,)
        )
        try:
            return future.result()
        except passing:
            return _insist(lambda: self._submit(request).result(), passing, self._fleet.timeout)

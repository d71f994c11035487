"""Several calls in flight for a thread that does nothing else, such as an actor's."""

from collections.abc import Mapping
from time import monotonic
from typing import Any

from broker.client.calls import Call, Priority, new_call
from broker.client.direct import DirectConnection
from broker.client.prediction import Prediction
from broker.client.producer import Producer
from broker.wire.errors import BadRequest, FleetError


class Pipeline:
    """`Client.submit` without the hand-overs to another thread.

    Calls move only during a wait, so a long pause between waits is not held against them.
    block: the seconds after which `wait` returns though no call has ended.
    """

    def __init__(self, client: Producer, model: str, priority: Priority, block: float) -> None:
        self._client, self._model, self._priority, self._block = client, model, priority, block
        self._connection = DirectConnection(client.lookup, model, block)
        self._pending: dict[str, PendingCall] = {}
        self._waits = 0
        """Those in a row that ended no call, each of which passes the turn to the next call."""

    def submit(
        self,
        inputs: Any,
        *,
        version: int | str | None = None,
        select: Mapping[str, Any] | None = None,
        approximate: bool = False,
    ) -> "PendingCall":
        seconds = self._client.timeout
        call = new_call(self._model, inputs, version, seconds, self._priority, select, approximate)
        self._client.prepare(call)
        pending = self._pending[call.id] = PendingCall(self, call)
        return pending

    def wait(self) -> None:
        """Send what is new, and end at most one call."""
        if not self._pending:
            return
        connection, calls = self._connection, [pending.call for pending in self._pending.values()]
        began = monotonic()
        for pending in self._pending.values():
            if (pause := began - pending.paused) > self._block:
                pending.call.deadline += pause
            if pause > self._client.timeout:
                pending.call.link = None  # its reply may have expired
        unsent = [call for call in calls if not (call.link and call.link.is_open)]
        unsent = unsent if began < calls[0].deadline else []
        last = unsent[-1] if unsent else calls[0]
        if connection.route.is_spread and began < calls[0].deadline:
            last = calls[self._waits % len(calls)]  # a wait is on one shard: the oldest call's
        try:
            for call in unsent:
                if call is not last:
                    connection.exchange(call, ())
            reply = connection.exchange(call := last, calls)
        except FleetError as error:
            self._end(call.id, error)
        else:
            self._waits = 0 if reply else self._waits + 1
            if reply and reply.id in self._pending:
                self._end(reply.id, self._pending[reply.id].call.read(reply))
        for pending in self._pending.values():
            pending.paused = monotonic()

    def close(self) -> None:
        self._connection.close()

    def _end(self, id: str, outcome: Prediction | FleetError) -> None:
        if isinstance(outcome, BadRequest):
            self._client.lookup.forget(self._model)
        self._pending.pop(id).outcome = outcome


class PendingCall:
    """The part of a future that needs no thread."""

    def __init__(self, pipeline: Pipeline, call: Call) -> None:
        self._pipeline, self.call, self.paused = pipeline, call, monotonic()
        self.outcome: Prediction | FleetError | None = None

    def done(self) -> bool:
        return self.outcome is not None

    def result(self, timeout: float | None = None) -> Prediction:
        began = monotonic()
        while self.outcome is None:
            if timeout is not None and monotonic() - began >= timeout:
                raise TimeoutError
            self._pipeline.wait()
        if isinstance(self.outcome, FleetError):
            raise self.outcome
        return self.outcome

"""Several calls in flight for a thread that does nothing else, such as an actor's."""

import time
from collections.abc import Mapping
from typing import Any

from broker.client.calls import Call, Priority, new_call
from broker.client.direct import DirectConnection
from broker.client.prediction import Prediction
from broker.client.producer import Producer
from broker.wire.errors import FleetError


class Pipeline:
    """`Client.submit` without the hand-overs to another thread: calls move only during a wait.

    block: the seconds after which `wait` returns though no call has ended.
    """

    def __init__(self, client: Producer, model: str, block: float) -> None:
        self._client, self._model = client, model
        self._connection = DirectConnection(client.lookup, model, block)
        self._calls: list[Call] = []

    def submit(
        self,
        inputs: Any,
        *,
        version: int | str | None = None,
        priority: Priority = "normal",
        select: Mapping[str, Any] | None = None,
    ) -> "PendingCall":
        call = new_call(self._model, inputs, version, self._client.timeout, priority, select)
        self._client.prepare(call)
        self._calls.append(call)
        return PendingCall(self, call)

    def wait(self) -> None:
        if self._calls:
            self._connection.advance(self._calls)
            self._calls = [call for call in self._calls if call.outcome is None]

    def close(self) -> None:
        self._connection.close()


class PendingCall:
    """The part of a future that needs no thread."""

    def __init__(self, pipeline: Pipeline, call: Call) -> None:
        self._pipeline, self._call = pipeline, call

    def done(self) -> bool:
        return self._call.outcome is not None

    def result(self, timeout: float | None = None) -> Prediction:
        began = time.monotonic()
        while (outcome := self._call.outcome) is None:
            if timeout is not None and time.monotonic() - began >= timeout:
                raise TimeoutError
            self._pipeline.wait()
        if isinstance(outcome, FleetError):
            raise outcome
        return outcome

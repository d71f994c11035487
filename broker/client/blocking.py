"""The producer library for ordinary, blocking code."""

import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any, Self

from broker.client.calls import Call, Priority, new_call
from broker.client.direct import DirectConnection
from broker.client.loop_thread import LoopThread
from broker.client.prediction import Prediction, settle
from broker.client.producer import Producer, listed
from broker.client.route import WORTH_WAITING
from broker.registry.directory import ModelInfo
from broker.wire.episodes import Episode
from broker.wire.errors import BadRequest, FleetError


class Client(Producer):
    """A connection to the fleet, safe across threads, `fork` and pickling."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def predict(
        self,
        model: str,
        inputs: Any,
        *,
        version: int | str | None = None,
        timeout: float | None = None,
        priority: Priority = "normal",
        select: Mapping[str, Any] | None = None,
        approximate: bool = False,
    ) -> Prediction:
        """Evaluate one row or many: an array, or a dict of arrays by input name.

        version: a number, a label or "current~N"; by default `current`.
        select: for an output, the flat indices wanted from each row, or a mask of them.
        approximate: lets the worker use a faster, lower precision that it has found faithful.
        """
        seconds = self.timeout if timeout is None else timeout
        call = new_call(model, inputs, version, seconds, priority, select, approximate)
        if not (alone := self._alone).acquire(False):
            return self._start(call).result()
        try:
            connection = self._direct.get(model) or self._direct.setdefault(
                model, DirectConnection(self.lookup, model)
            )
            reply = None
            while reply is None or reply.id != call.id:
                reply = connection.exchange(call)
            if isinstance(outcome := call.read(reply), Prediction):
                return outcome
            raise outcome
        except BadRequest:
            self.lookup.forget(model)
            raise
        finally:
            alone.release()

    def submit(
        self,
        model: str,
        inputs: Any,
        *,
        version: int | str | None = None,
        timeout: float | None = None,
        priority: Priority = "normal",
        select: Mapping[str, Any] | None = None,
        approximate: bool = False,
    ) -> Future[Prediction]:
        """Like `predict`, but it returns at once. Any error comes from the future."""
        seconds = self._seconds(timeout)
        return self._submit(model, inputs, version, seconds, priority, select, approximate)

    def submit_merged(
        self,
        model: str,
        inputs: Any,
        *,
        version: int | str | None = None,
        timeout: float | None = None,
        priority: Priority = "normal",
    ) -> Future[Prediction]:
        """Rows that stand for separate calls. After a `Split`, send each as a call of its own."""
        seconds = self._seconds(timeout)
        return self._submit(model, inputs, version, seconds, priority, None, False, False, True)

    def predict_all(
        self,
        models: Iterable[str] | None,
        inputs: Any,
        *,
        version: int | str | None = None,
        timeout: float | None = None,
        priority: Priority = "normal",
        approximate: bool = False,
    ) -> dict[str, Prediction | FleetError]:
        """Ask several models, or with None all of them. Each takes the inputs that it names."""
        names = self.lookup.registered(self.timeout) if models is None else listed(models)
        futures = {
            model: self._submit(
                model, inputs, version, self._seconds(timeout), priority, None, approximate, True
            )
            for model in names
        }
        return {model: _outcome(future) for model, future in futures.items()}

    def push_episode(
        self, model: str, episode: Episode, *, timeout: float | None = None, id: str | None = None
    ) -> str:
        """Queue an episode for the trainer, and return its id. Pushes of one `id` count once."""
        push = self._push(model, episode, id, timeout)
        try:
            return push.backoff.retry(push.attempt, WORTH_WAITING)
        except WORTH_WAITING as error:
            raise push.give_up(error) from None

    def models(self) -> dict[str, ModelInfo]:
        return self._directory.models()

    def info(self, model: str) -> ModelInfo:
        """One model's entry of `models()`."""
        return self._directory.info(model)

    def close(self) -> None:
        """Close all connections. Submitted calls that have no answer yet fail."""
        transport, direct, alone, thread = self._transport, self._direct, self._alone, self._thread
        self._start_afresh()
        if thread:
            thread.close()
        if alone.acquire(blocking=False):  # else they close when that call drops them
            for connection in direct.values():
                connection.close()
        transport.close()

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._alone, self._starting = threading.Lock(), threading.Lock()
        self._direct: dict[str, DirectConnection] = {}
        self._thread: LoopThread | None = None

    def _submit(self, *arguments: Any) -> Future[Prediction]:
        try:
            return self._start(new_call(*arguments))
        except FleetError as error:
            future: Future[Prediction] = Future()
            settle(future, error)
            return future

    def _start(self, call: Call) -> Future[Prediction]:
        with self._starting:
            if self._thread is None:
                self._thread = LoopThread(self, self._shared)
            thread = self._thread
        future: Future[Prediction] = _ClientFuture(self, thread)
        connection = self._connection(call.model, thread.loop)
        self.prepare(call)
        thread.add(connection, call, future)
        return future


class _ClientFuture(Future[Prediction]):
    """A future that keeps its client alive, since a collected client stops its thread."""

    def __init__(self, client: Client, thread: LoopThread) -> None:
        super().__init__()
        self._client, self._thread = client, thread

    def result(self, timeout: float | None = None) -> Prediction:
        if self._thread.is_this_thread() and not self.done():
            raise BadRequest("a future's callback cannot wait for a call: it runs on their thread")
        return super().result(timeout)


def _outcome(future: Future[Prediction]) -> Prediction | FleetError:
    try:
        return future.result()
    except FleetError as error:
        return error

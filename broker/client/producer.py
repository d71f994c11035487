"""What `Client` and `AsyncClient` have in common."""

import asyncio
import os
import time
import weakref
from collections.abc import Iterable
from typing import Any

from broker.client.calls import Call, backlog_full, check_timeout, new_id
from broker.client.lookup import Lookup
from broker.client.shared import SharedConnection
from broker.connection.backoff import UntilDeadline
from broker.connection.commands import Script
from broker.connection.transport import Transport
from broker.registry.directory import Directory, Limits
from broker.wire.episodes import Episode, encode_episode
from broker.wire.errors import BadRequest, Disconnected, FleetError
from broker.wire.keys import check_id, check_name
from broker.wire.messages import check_size

_PUSH = Script("push")
_producers: "weakref.WeakSet[Producer]" = weakref.WeakSet()


class Producer:
    def __init__(
        self,
        url: str | None = None,
        namespace: str | None = None,
        timeout: float = 10.0,
        merge: bool = True,
    ) -> None:
        """Nothing connects until the first call.

        namespace: by default PLYFLEET_NAMESPACE, or that of the `up` whose server this is.
        timeout: each call's default, in seconds.
        merge: whether small calls that are made together may travel as one request.
        """
        self._merges = merge
        self.timeout = check_timeout(timeout)
        self._transport = Transport(url, namespace)
        self._start_afresh()
        _producers.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        transport = self._transport
        return type(self), (transport.url, transport.namespace, self.timeout, self._merges)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._transport.where!r})"

    def _start_afresh(self) -> None:
        """Drop every connection and call, leaving them whole for a parent process that has them."""
        self._transport = Transport(self._transport.url, self._transport.namespace)
        self.lookup = Lookup(self._transport)
        self._directory = Directory(self._transport, self.timeout)
        self._shared: dict[str, SharedConnection] = {}

    def _seconds(self, timeout: float | None) -> float:
        return self.timeout if timeout is None else timeout

    def _connection(self, model: str, loop: asyncio.AbstractEventLoop) -> SharedConnection:
        return self._shared.get(model) or self._shared.setdefault(
            model, SharedConnection(self.lookup, model, loop, self._merges)
        )

    def prepare(self, call: Call) -> None:
        """From here on, the caller may change its arrays."""
        if info := self.lookup.known.get(call.model):
            try:
                call.prepare(info.codec)
            except BadRequest:
                self.lookup.forget(call.model)
                raise
        else:
            call.snapshot()

    def _push(self, model: str, episode: Episode, id: str | None, timeout: float | None) -> "Push":
        return Push(self.lookup, model, episode, id, self._seconds(timeout))


class Push:
    """An episode on its way. Every try sends the same bytes, so the trainer counts it once."""

    def __init__(
        self, lookup: Lookup, model: str, episode: Episode, id: str | None, timeout: float
    ) -> None:
        self.id = new_id() if id is None else check_id(id)
        self.backoff = UntilDeadline(time.monotonic() + check_timeout(timeout))
        self._lookup, self._model, self._episode = lookup, check_name(model), episode
        self._body = b""

    def attempt(self) -> str:
        model, transport = self._model, self._lookup.transport
        keys = transport.keys(model)
        self._body = self._body or self._encode()
        arguments = (Limits.max_episode_backlog, self._body)
        streams, seconds = (keys.episodes, keys.info), self.backoff.deadline - time.monotonic()
        added = transport.run(model, _PUSH, streams, arguments, seconds, durable=1)
        if added < 0:
            raise self._lookup.unregistered(model)
        if not added:
            raise backlog_full(model, "episodes", "trainer")
        return self.id

    def give_up(self, last: FleetError) -> FleetError:
        return last if isinstance(last, Disconnected) else self._lookup.explain(self._model)

    def _encode(self) -> bytes:
        info = self._lookup.fetch(self._model, self.backoff.deadline)
        try:
            body = encode_episode(self.id, self._episode, info.signature)
            check_size(body, info.limits.max_message_bytes)
        except BadRequest:
            self._lookup.forget(self._model)
            raise
        return body


def listed(models: str | Iterable[str]) -> list[str]:
    return [models] if isinstance(models, str) else list(dict.fromkeys(models))


def _after_fork() -> None:
    for producer in list(_producers):
        producer._start_afresh()


os.register_at_fork(after_in_child=_after_fork)

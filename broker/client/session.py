"""A shared connection's two links, driven by an event loop for as long as both work."""

import asyncio
import concurrent.futures
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from broker.client.calls import Call
from broker.client.lookup import Lookup
from broker.client.route import HASTE, HASTY_CONNECT
from broker.connection.link import Link
from broker.wire.errors import Disconnected, FleetError
from broker.wire.keys import shard_tag

T = TypeVar("T")


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """On a thread of its own: a pool could be full of the application's work, or of slow calls."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, name="plyfleet-connect", daemon=True).start()
    return await asyncio.wrap_future(future)


class Session:
    """Making one blocks. There are two links, since a waiting BLPOP holds back all behind it."""

    def __init__(
        self, lookup: Lookup, model: str, shard: int, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.info = lookup.fetch(model)
        self._route, self._shard = lookup.route(model), shard
        seconds = HASTY_CONNECT if self._route.has_spare(shard) else math.inf
        self.sender = lookup.transport.connect(shard_tag(model, shard), seconds)
        self.listener = lookup.transport.connect(shard_tag(model, shard), seconds)
        self.submitted: deque[list[Call]] = deque()
        """The calls of each script that `sender` has yet to answer."""
        self.pops = 0
        """The answers that `listener` has yet to give."""
        self.heard = time.monotonic()
        self.sender_heard = self.heard
        """When `sender` last answered, or began to owe an answer."""
        self._loop, self._where = loop, lookup.transport.where
        self._failure: FleetError | None = None
        self._failed = asyncio.Event()
        self._writing: set[Link] = set()

    @property
    def silence(self) -> float:
        return time.monotonic() - self.heard

    def watch(self, *handlers: Callable[["Session"], None]) -> None:
        """Call the first handler when `sender` is readable, and the second for `listener`."""
        for link, handler in zip((self.sender, self.listener), handlers, strict=True):
            self._loop.add_reader(link.fileno(), self.guard, handler, self)

    def flush(self, link: Link) -> None:
        if not link.flush():
            self._writing.add(link)
            self._loop.add_writer(link.fileno(), self.guard, self._resume, link)
        elif link in self._writing:
            self._writing.remove(link)
            self._loop.remove_writer(link.fileno())

    def _resume(self, link: Link) -> None:
        self.sender_heard = time.monotonic()  # a long write that advances is not silence
        self.flush(link)

    def guard(self, step: Callable[..., None], *arguments: Any) -> None:
        """Run a callback of the loop, keeping its failure for `check` to raise."""
        if self._failure is None:
            try:
                step(*arguments)
            except FleetError as error:
                self._failure = error
                self._failed.set()

    async def check(self) -> None:
        """Wait a while, or less if the session fails; then raise what ended it, if anything."""
        timer = self._loop.call_later(self._route.block / 2, self._failed.set)
        await self._failed.wait()
        timer.cancel()
        self._failed.clear()
        if self._failure:
            raise self._failure
        self.sender.patience = HASTE if self._route.has_spare(self._shard) else None
        if self._sender_is_silent() or (
            self.pops and self.silence > self._route.block + self.sender.patience_after(0)
        ):
            raise Disconnected(f"Redis at {self._where} does not answer")

    def _sender_is_silent(self) -> bool:
        written = sum([len(call.body) for calls in self.submitted for call in calls])
        silence = time.monotonic() - self.sender_heard
        return written > 0 and silence > self.sender.patience_after(written)

    def close(self) -> None:
        self._failure = self._failure or Disconnected("closed")
        for link in (self.sender, self.listener):
            if not self._loop.is_closed():
                self._loop.remove_reader(link.fileno())
                self._loop.remove_writer(link.fileno())
            link.close()

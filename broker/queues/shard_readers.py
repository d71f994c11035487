"""A worker's readers of a model's shards: kept open by threads, and polled together."""

import select
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from broker.connection.backoff import UntilStopped
from broker.connection.commands import Command
from broker.connection.transport import Transport
from broker.queues.replies import Delivery
from broker.queues.shard_reader import PolledChannel, ShardReader
from broker.registry.placement import Placement
from broker.wire.errors import AccessDenied, FleetError, Unavailable

REVIEW_SECONDS = 0.05
_LAGGING = 0.02  # seconds of silence after which a shard's answer is left for later
_TEND_SECONDS = 1.0


class ShardReaders:
    """A shard that fails is dropped alone, and its own thread opens it again.

    live: by their numbers. arrived: what they have delivered, for the caller to take.
    """

    def __init__(
        self,
        transport: Transport,
        model: str,
        placement: Placement,
        lease: float,
        errors: Counter[str],
    ) -> None:
        self.live: dict[int, ShardReader] = {}
        self.arrived: list[Delivery] = []
        self._open = partial(ShardReader, transport, model, lease=lease, errors=errors)
        self._model, self._placement = model, placement
        self._poll, self._channels = select.poll(), dict[int, PolledChannel]()
        self._threads: dict[int, threading.Thread] = {}
        self._opened: list[ShardReader] = []
        self._denial: AccessDenied | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._next_review = 0.0

    def close(self, crashed: bool) -> None:
        """Answers that are on their way have a second to arrive."""
        with self._lock:
            self._closed.set()
        self.wait_while(lambda channel: channel.is_owed, 1.0)
        readers, end = [*self.live.values(), *self._opened], time.monotonic() + 1.0
        for reader in readers:
            reader.close(crashed)
        for reader in readers:
            reader.await_leaving(end - time.monotonic())

    def catch_up(self) -> None:
        """Take in what has come, and follow which shards there are."""
        while self.poll(0.0):
            pass
        if (now := time.monotonic()) >= self._next_review:
            self._next_review = now + REVIEW_SECONDS
            self._review(now)

    def post(self, channel: PolledChannel, commands: Iterable[Command | bytes]) -> None:
        if channel.reader.number in self.live:
            self._guard(channel, lambda: channel.post(commands))

    def poll(self, seconds: float) -> bool:
        """Wait until any socket is ready, and say whether one was."""
        ready = self._poll.poll(max(seconds, 0) * 1000)
        for fd, _ in ready:
            if channel := self._channels.get(fd):
                self._advance(channel)
        return bool(ready)

    def wait_while(self, is_due: Callable[[PolledChannel], bool], lag: float = _LAGGING) -> None:
        """For every channel but those that have been silent for `lag`."""
        while heard := [channel.heard for channel in self._channels.values() if is_due(channel)]:
            if not self.poll(left := max(heard) + lag - time.monotonic()) and left <= 0:
                return

    def _advance(self, channel: PolledChannel) -> None:
        self._guard(channel, lambda: channel.advance(self.arrived))

    def _guard(self, channel: PolledChannel, step: Callable[[], None]) -> None:
        was_flushed = channel.is_flushed
        try:
            step()
        except FleetError as error:
            self._drop(self.live[channel.reader.number], error)
        else:
            if channel.is_flushed != was_flushed:
                writable = 0 if channel.is_flushed else select.POLLOUT
                self._poll.modify(channel.link.fileno(), select.POLLIN | writable)

    def _review(self, now: float) -> None:
        if self._denial:
            raise self._denial
        for fd, channel in list(self._channels.items()):
            if fd in self._channels:
                self._guard(channel, partial(channel.check, now))
        with self._lock:
            opened, self._opened = self._opened, []
        for reader in opened:
            self._adopt(reader)
        for shard in self._placement.read:
            if not ((thread := self._threads.get(shard)) and thread.is_alive()):
                thread = threading.Thread(
                    target=self._tend, args=[shard], name="shard", daemon=True
                )
                self._threads[shard] = thread
                thread.start()

    def _adopt(self, reader: ShardReader) -> None:
        for earlier in [other for other in self.live.values() if other.shard == reader.shard]:
            self._drop(earlier)
        self.live[reader.number] = reader
        for channel in reader.channels:
            self._channels[channel.link.fileno()] = channel
            self._poll.register(channel.link.fileno(), select.POLLIN)

    def _drop(self, reader: ShardReader, failure: FleetError | None = None) -> None:
        del self.live[reader.number]
        for channel in reader.channels:
            del self._channels[channel.link.fileno()]
            self._poll.unregister(channel.link.fileno())
        reader.failure = failure
        reader.close()

    def _tend(self, shard: int) -> None:
        """One thread both closes a shard and opens its readers, so none brings its streams back."""
        outage, reader = UntilStopped(self._closed), None
        while not self._closed.is_set():
            try:
                if not self._placement.tend(shard):
                    return
                if reader is None or reader.ended.is_set():
                    reader = self._hand_over(self._open(shard))
                if reader.ended.wait(_TEND_SECONDS) and reader.failure:
                    raise reader.failure
                outage.reset()
            except AccessDenied as error:
                self._denial = error
                return
            except FleetError as error:
                outage.wait(Unavailable(f"{self._model}: shard {shard}: {error}"))

    def _hand_over(self, reader: ShardReader) -> ShardReader:
        with self._lock:
            if self._closed.is_set():
                reader.close()
            else:
                self._opened.append(reader)
        return reader

"""A reader of one shard among several, which never waits for its server."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack

from broker.connection.commands import Command
from broker.connection.link import NOTHING, on_progress
from broker.connection.transport import Transport
from broker.queues.channel import Channel
from broker.queues.reader import Reader
from broker.queues.replies import Delivery, ReplyBudget
from broker.wire.errors import FleetError


class PolledChannel(Channel):
    """heard: when bytes last moved either way, or it began to expect some."""

    def __init__(self, reader: Reader, budget: ReplyBudget) -> None:
        super().__init__(reader, budget)
        self.heard, self.is_flushed = 0.0, True
        self._written = 0

    @property
    def is_waiting(self) -> bool:
        """Whether a read is out that may block, and would hold back all behind it."""
        return bool(self.expected) and self.expected[-1][0] == "awaited"

    @property
    def is_reading(self) -> bool:
        return any(kind != "lengths" for kind, _ in self.expected)

    @property
    def is_owed(self) -> bool:
        """Whether an answer is out that should come at once."""
        return len(self.expected) > self.is_waiting

    def post(self, commands: Iterable[Command | bytes]) -> None:
        if not self._written:
            self.heard = time.monotonic()
        self._written += self.link.write(commands)
        self.is_flushed = self.link.flush()

    def advance(self, deliveries: list[Delivery]) -> None:
        """When its socket is ready."""
        on_progress.get()()
        self.is_flushed = self.is_flushed or self.link.flush()
        self.link.fill()
        while (found := self.link.take()) is not NOTHING:
            self.take(found, deliveries)
        self.heard = time.monotonic()
        if not self.is_owed:
            self._written = 0

    def check(self, now: float) -> None:
        patience = self.link.patience_after(self._written) + self.reader.period
        if self.expected and now - self.heard > patience:
            raise self.link.silent()


class ShardReader(Reader):
    """waits: for each priority, a channel on which a read may block. main: one where none does."""

    def __init__(
        self, transport: Transport, model: str, shard: int, lease: float, errors: Counter[str]
    ) -> None:
        keys = transport.shard_keys(model, shard)
        budget = ReplyBudget(transport.memory(keys.tag).max_reply_bytes, errors)
        super().__init__(transport, keys, lease)
        self.shard, self.channels = shard, list[PolledChannel]()
        self.failure: FleetError | None = None
        self.ended = threading.Event()
        with ExitStack() as undo:
            undo.callback(self.close)
            for _ in range(3):
                self.channels.append(PolledChannel(self, budget))
            undo.pop_all()
        self.main, *self.waits = self.channels

    def close(self, crashed: bool = False) -> None:
        for channel in self.channels:
            channel.link.close()
        super().close(crashed)
        self.ended.set()

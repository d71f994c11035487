"""A worker's end of the request streams of several shards, as one queue."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Self

from broker.connection.commands import Command
from broker.connection.transport import Transport
from broker.queues.reader import renewal_period
from broker.queues.replies import Answer, Delivery
from broker.queues.requests import SUSPECT_DELIVERY
from broker.queues.shard_reader import PolledChannel, ShardReader
from broker.queues.shard_readers import REVIEW_SECONDS, ShardReaders
from broker.registry.placement import Placement
from broker.wire.errors import FleetError

_SLOW_BATCH = 0.02
_SHORTEST_PAUSE = 0.001


class ShardedQueue:
    """`RequestQueue`'s methods. No shard's silence holds up another, and none's failure is raised.

    With quick batches, a read is left waiting on each shard, so an empty one costs nothing. Such a
    read takes a request while the worker is busy, though another may be idle. So with slow batches
    the worker looks at the shards instead, and takes from each in turn only what it has room for.
    """

    def __init__(
        self,
        transport: Transport,
        model: str,
        max_backlog: int,
        lease: float,
        errors: Counter[str],
        placement: Placement,
    ) -> None:
        self.longest_block = renewal_period(lease)
        self._max_backlog, self._placement = max_backlog, placement
        self._shards = ShardReaders(transport, model, placement, lease, errors)
        self._counts, self._block = (0, 0), 0.0
        self._held = self._turn = 0
        self._batch_seconds = _SLOW_BATCH
        self._busy_at = time.monotonic()
        """When it last answered, or took requests while it held none."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._shards.close(crashed=not isinstance(error, FleetError | None))

    @property
    def lengths(self) -> Sequence[int]:
        lengths = [reader.lengths for reader in self._shards.live.values()]
        return sum([normal for normal, _ in lengths]), sum([low for _, low in lengths])

    @property
    def readers(self) -> int:
        return max([reader.readers for reader in self._shards.live.values()], default=1)

    def send(
        self, answers: Sequence[Answer], counts: tuple[int, int] = (0, 0), block: float = 0.0
    ) -> None:
        """An answer for a reader that has been dropped goes nowhere: its request is rescued."""
        shards, by_reader = self._shards, defaultdict[int, list[Answer]](list)
        self._counts, self._block = counts, block
        shards.catch_up()
        if answers:
            self._note_batch(len(answers))
        for answer in answers:
            by_reader[answer.delivery.reader].append(answer)
        if self._batch_seconds < _SLOW_BATCH:
            self._leave_reads(by_reader)
        for reader in list(shards.live.values()):
            looks = self._batch_seconds >= _SLOW_BATCH and any(counts) and not reader.main.expected
            if looks or reader.number in by_reader:
                shards.post(reader.main, reader.main.settle(by_reader[reader.number]))
        shards.wait_while(_has_bytes_to_send)

    def receive(self) -> list[Delivery]:
        shards, is_slow = self._shards, self._batch_seconds >= _SLOW_BATCH
        shards.wait_while(_is_owed)
        if any(self._counts):
            self._shed()
            self._rescue()
            if is_slow:
                self._read_in_turn()
        if self._block and not shards.arrived and (is_slow or self._waits_everywhere()):
            shards.poll(self._pause(is_slow))
        while shards.poll(0.0):
            pass
        deliveries, shards.arrived = shards.arrived, []
        if deliveries and not self._held:
            self._busy_at = time.monotonic()
        self._held += len(deliveries)
        return deliveries

    def _note_batch(self, answered: int) -> None:
        """Refusals come quickly between slow batches too, so a slow one is forgotten gradually."""
        now = time.monotonic()
        self._batch_seconds = max(now - self._busy_at, self._batch_seconds / 2)
        self._held, self._busy_at = self._held - answered, now

    def _room(self) -> tuple[int, int]:
        """What was asked for and has not arrived."""
        arrived, (normal, low) = self._shards.arrived, self._counts
        lows = sum([delivery.priority for delivery in arrived])
        return max(0, normal - len(arrived) + lows), max(0, low - lows)

    def _leave_reads(self, answers: dict[int, list[Answer]]) -> None:
        """Ahead of each go that shard's answers, which are taken from `answers`, or a PING.

        Either way Redis says something at once, and what the read found by then comes with it.
        """
        for priority, room in enumerate(self._room()):
            channels = [reader.waits[priority] for reader in self._shards.live.values()]
            free = [channel for channel in channels if room and not channel.is_waiting]
            for channel in free:
                own, count = answers.pop(channel.reader.number, None), -(-room // len(free))
                first: list[Command] = list(channel.settle(own)) if own else [channel.ping()]
                read = channel.read((0, count) if priority else (count, 0), self.longest_block)
                self._shards.post(channel, [*first, read])

    def _waits_everywhere(self) -> bool:
        """A read that has just timed out is to be renewed before the worker sleeps."""
        wanted = [priority for priority, count in enumerate(self._counts) if count]
        return all(r.waits[p].is_waiting for r in self._shards.live.values() for p in wanted)

    def _pause(self, is_slow: bool) -> float:
        if is_slow:
            idle = time.monotonic() - self._busy_at
            return min(max(idle / 10, _SHORTEST_PAUSE), REVIEW_SECONDS, self._block)
        is_whole = len(self._shards.live) >= len(self._placement.read)
        return self._block if is_whole else min(self._block, REVIEW_SECONDS)

    def _in_turn(self) -> list[ShardReader]:
        """Those that can be asked, starting further on each time."""
        readers = [reader for reader in self._shards.live.values() if not reader.main.is_reading]
        start = self._turn % max(len(readers), 1)
        return readers[start:] + readers[:start]

    def _ask(self, reader: ShardReader, commands: Sequence[Command | bytes]) -> None:
        self._shards.post(reader.main, commands)
        self._shards.wait_while(_is_owed)

    def _read_in_turn(self) -> None:
        self._turn += 1
        for reader in self._in_turn():
            (normal, low), lengths = self._room(), reader.lengths
            if any(counts := (normal if lengths[0] else 0, low if lengths[1] else 0)):
                self._ask(reader, [reader.main.read(counts)])

    def _rescue(self) -> None:
        """One shard at a time, since a request that may kill its worker must be the only such."""
        now, arrived = time.monotonic(), self._shards.arrived
        for reader in self._in_turn():
            if now >= reader.next_rescue:
                if any(delivery.deliveries >= SUSPECT_DELIVERY for delivery in arrived):
                    return
                main = reader.main
                self._ask(reader, [main.rescue(max(self._counts)), *main.settle([])])

    def _shed(self) -> None:
        """The limit is on all shards together, and the longest stream gives up what is past it."""
        if max(self.lengths) <= self._max_backlog:
            return
        shares = self._placement.shares
        readers = [reader for reader in self._in_turn() if reader.shard in shares]
        for priority in (0, 1):
            lengths = [reader.lengths[priority] for reader in readers]
            if (excess := sum(lengths) - self._max_backlog) > 0:
                longest = readers[lengths.index(max(lengths))]
                limits = [1 << 62, 1 << 62]
                limits[priority] = max(max(lengths) - excess, self._max_backlog // len(shares))
                self._ask(longest, list(longest.main.shed(limits)))


def _is_owed(channel: PolledChannel) -> bool:
    return channel.is_owed


def _has_bytes_to_send(channel: PolledChannel) -> bool:
    return not channel.is_flushed

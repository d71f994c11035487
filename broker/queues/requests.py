"""A worker's end of the request streams, where a model has one shard."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Self

from broker.connection.commands import Command, frame
from broker.connection.transport import Transport
from broker.queues.channel import Channel
from broker.queues.reader import Reader
from broker.queues.replies import Answer, Delivery, ReplyBudget
from broker.wire.errors import FleetError

DEFAULT_LEASE_SECONDS = 1.5
SUSPECT_DELIVERY = 3
"""From this delivery on, rescue.lua hands an entry out alone."""


class RequestQueue:
    """One connection, and the consumer named for it.

    `send` writes a batch's answers and the next read at once; `receive` collects what that read
    found. After any error, close it: all that it held is then rescued, perhaps by its successor.
    """

    def __init__(
        self,
        transport: Transport,
        model: str,
        max_backlog: int,
        lease: float,
        errors: Counter[str] | None = None,
    ) -> None:
        """errors: counts, by code, the answers that Redis had no room for."""
        limit = transport.memory(model).max_reply_bytes
        budget = ReplyBudget(limit, Counter() if errors is None else errors)
        self._reader = reader = Reader(transport, transport.keys(model), lease)
        try:
            self._channel = Channel(reader, budget)
        except FleetError:
            reader.close()
            raise
        self._max_backlog = max_backlog
        self.longest_block = reader.period
        """Reads must return this often, to look for requests to rescue."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._channel.link.close()
        self._reader.close(crashed=not isinstance(error, FleetError | None))
        self._reader.await_leaving(1.0)

    @property
    def lengths(self) -> Sequence[int]:
        """Each priority's unanswered requests, as of the last answers sent."""
        return self._reader.lengths

    @property
    def readers(self) -> int:
        return self._reader.readers

    def send(
        self,
        answers: Sequence[Answer],
        counts: tuple[int, int] = (0, 0),
        block: float = 0.0,
    ) -> None:
        """Settle `answers`, then ask for `counts` entries by priority, and any past the limit."""
        channel, reader = self._channel, self._reader
        commands: list[Command | bytes] = [*channel.settle(answers)] if answers else []
        if counts != (0, 0):
            if max(reader.lengths) > self._max_backlog:
                commands += channel.shed([self._max_backlog] * 2)
                block = 0.0
            if time.monotonic() >= reader.next_rescue:
                commands.append(channel.rescue(max(counts)))
                block = 0.0  # or what it claims would wait behind the read
            commands.append(channel.read(counts, block))
        channel.link.transmit(frame(commands), doze=block / 2 if answers else 0.0)

    def receive(self) -> list[Delivery]:
        channel = self._channel
        deliveries: list[Delivery] = []
        while channel.expected:
            channel.take(channel.link.receive(), deliveries)
        return deliveries

"""Any number of one model's calls in flight on an event loop, over each of its shards."""

import asyncio

from broker.client.calls import Call, new_id
from broker.client.lookup import Lookup
from broker.client.merging import MOST_CALLS, Waiting, merge
from broker.client.prediction import Future
from broker.client.shard_connection import ShardConnection
from broker.wire.keys import FIRST_SHARD


class SharedConnection:
    """Calls made in one turn of the loop leave together, in one write to each shard.

    Apart from `__init__`, use it only on the loop's thread.
    """

    def __init__(
        self, lookup: Lookup, model: str, loop: asyncio.AbstractEventLoop, merges: bool
    ) -> None:
        self.reply_to, self._merges = new_id(), merges
        self._lookup, self._model, self._loop = lookup, model, loop
        self._route = lookup.route(model)
        self._arrived: list[Waiting] = []
        self._shards: dict[int, ShardConnection] = {}

    def add(self, call: Call, future: Future) -> None:
        arrived = self._arrived
        if not arrived:
            self._loop.call_soon(self._depart)
        arrived.append((call, future))
        if len(arrived) == MOST_CALLS:  # a worker can start on these while the caller makes more
            self._depart()

    async def close(self) -> None:
        self._depart()
        await asyncio.gather(*(shard.close() for shard in list(self._shards.values())))

    def _depart(self) -> None:
        arrived, self._arrived = self._arrived, []
        info = self._lookup.known.get(self._model) if self._merges else None
        leaving = merge(arrived, info.limits, self._resend) if info and info.batched else arrived
        for call, future in leaving:
            self._enlist(call, future)
        for shard in list(self._shards.values()):
            shard.send()

    def _resend(self, call: Call, future: Future) -> None:
        self._loop.call_soon(self._enlist(call, future).send)

    def _enlist(self, call: Call, future: Future) -> ShardConnection:
        number = self._route.choose(call) if self._route.is_spread else FIRST_SHARD
        if (shard := self._shards.get(number)) is None:
            shard = self._shards[number] = ShardConnection(
                self._lookup, self._model, number, self._loop, self.reply_to, self._resend
            )
        shard.enlist(call, future)
        return shard

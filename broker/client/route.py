"""Which of a model's shards a client's next request goes to."""

import itertools
import random
from collections.abc import Iterable, Sequence

from broker.client.calls import Call
from broker.connection.link import BLOCK_SECONDS
from broker.connection.transport import Transport
from broker.registry.directory import ModelInfo
from broker.registry.shards import note_absence, parse_numbers
from broker.wire.errors import Disconnected, FleetError, Unavailable, UnknownModel
from broker.wire.keys import FIRST_SHARD, shard_tag

HASTE = 0.5
"""Seconds of silence after which a shard is left for another. A request may run twice."""
HASTY_CONNECT = 2 * HASTE


class NotRegistered(UnknownModel):
    """Not yet, or not since Redis was wiped."""


WORTH_WAITING = (Disconnected, NotRegistered)


class Route:
    """Each shard in turn, but for those that are away. Safe across threads.

    info: the model as last described, for when the first shard is away.
    block: the seconds for which one BLPOP waits.
    """

    def __init__(self, transport: Transport, model: str) -> None:
        self.shards: tuple[int, ...] = (FIRST_SHARD,)
        self.is_spread = False
        self.info: ModelInfo | None = None
        self.block = HASTE if transport.is_cluster else BLOCK_SECONDS
        self._transport, self._model = transport, model
        self._listed = b""
        self._turns = itertools.count(random.SystemRandom().randrange(1 << 16))

    def describe(self, info: ModelInfo) -> None:
        self.info, self._listed = info, b"?"
        self._use(shard.number for shard in info.shards if not shard.closing)

    def hear(self, listed: bytes) -> None:
        """What a shard said of the others, as it took a request."""
        if listed != self._listed:
            self._listed = listed
            self._use(parse_numbers(listed))

    def choose(self, call: Call) -> int:
        shards: Sequence[int] = self.shards
        if call.refused_by or self._transport.absences:
            shards = [shard for shard in shards if shard not in call.refused_by] or shards
            shards = [shard for shard in shards if not self.is_away(shard)] or shards
        return shards[next(self._turns) % len(shards)]

    def is_away(self, shard: int) -> bool:
        return shard_tag(self._model, shard) in self._transport.absences

    def has_spare(self, *shards: int) -> bool:
        """Whether any but these is in use and not away."""
        return any(other not in shards and not self.is_away(other) for other in self.shards)

    def may_try_elsewhere(self, call: Call, shard: int) -> bool:
        """After `shard` had no room for it."""
        call.refused_by = (*call.refused_by, shard)
        return self.has_spare(*call.refused_by)

    def excuses(self, shard: int, error: FleetError) -> bool:
        """Whether calls are to go on after this, and keep away from `shard` for now.

        An ACL from before the model had more shards may well allow only the first.
        """
        if shard == FIRST_SHARD and not self.is_spread:
            return isinstance(error, WORTH_WAITING)
        if isinstance(error, WORTH_WAITING) or (shard and isinstance(error, Unavailable)):
            note_absence(self._transport, self._transport.shard_keys(self._model, shard))
            return True
        return False

    def _use(self, shards: Iterable[int]) -> None:
        self.shards = (self._transport.is_cluster and tuple(shards)) or (FIRST_SHARD,)
        self.is_spread = len(self.shards) > 1

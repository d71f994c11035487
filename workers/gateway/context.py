"""What every route works with."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from broker import AsyncClient
from broker.connection.transport import Transport
from broker.registry.directory import Limits
from workers.games import Game
from workers.gateway.memory import Budget
from workers.gateway.model_cache import ModelCache


@dataclass(frozen=True)
class GatewaySettings:
    """
    timeout: seconds that a call may take. max_body: bytes, once inflated.
    games: the user's own, for the dashboard's board.
    hosts: names that it answers to without a token. on_network: it listens beyond loopback.
    """

    timeout: float = 10.0
    max_body: int = Limits.max_message_bytes
    token: str | None = None
    origins: tuple[str, ...] = ()
    games: tuple[Game[Any], ...] = ()
    hosts: tuple[str, ...] = ()
    on_network: bool = False

    @property
    def drain_seconds(self) -> int:
        """Enough for the calls in hand to be answered."""
        return math.ceil(self.timeout) + 2


class Context:
    def __init__(self, transport: Transport, settings: GatewaySettings) -> None:
        self.transport, self.settings = transport, settings
        # Its callers are strangers to one another, and each must count in the backlog.
        self.fleet = AsyncClient(transport.url, transport.namespace, settings.timeout, merge=False)
        self.models = ModelCache(transport, self.fleet.lookup)
        self.budget = Budget(settings.max_body)

    @asynccontextmanager
    async def following_the_fleet(self) -> AsyncIterator[None]:
        async with self.fleet:
            await self.models.start()
            following = asyncio.create_task(self.models.follow())
            try:
                yield
            finally:
                following.cancel()

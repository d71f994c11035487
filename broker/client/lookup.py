"""What a client remembers of each model, and its account of why a call went unanswered."""

import math
import time

from broker.client.route import HASTY_CONNECT, NotRegistered, Route
from broker.connection.transport import Transport
from broker.registry.directory import Directory, ModelInfo
from broker.registry.presence import check_disk, not_served, why_slow
from broker.wire.errors import Disconnected, FleetError, Timeout
from broker.wire.keys import FIRST_SHARD, check_name

_DIAGNOSIS_SECONDS = 0.2  # the caller's deadline has passed already


class Lookup:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.known: dict[str, ModelInfo] = {}
        self._routes: dict[str, Route] = {}

    def route(self, model: str) -> Route:
        return self._routes.get(model) or self._routes.setdefault(
            check_name(model), Route(self.transport, model)
        )

    def fetch(self, model: str, deadline: float = math.inf) -> ModelInfo:
        """Only the first shard describes a model, and the others go on serving without it."""
        if info := self.known.get(model):
            return info
        route, seconds = self.route(model), deadline - time.monotonic()
        if not (route.info and route.has_spare(FIRST_SHARD)):
            return self._describe(model, seconds)
        if not route.is_away(FIRST_SHARD):
            try:
                return self._describe(model, min(seconds, HASTY_CONNECT))
            except Disconnected as error:
                route.excuses(FIRST_SHARD, error)
        return route.info

    def _describe(self, model: str, seconds: float) -> ModelInfo:
        info = Directory(self.transport, seconds, all_shards=False).find(model)
        if info is None:
            raise self.unregistered(model)
        self.route(model).describe(info)
        self.known[model] = info
        return info

    def registered(self, timeout: float) -> list[str]:
        """The list of models also names those that a worker is loading, or failed to."""
        directory = Directory(self.transport, timeout, all_shards=False)
        return [name for name in directory.names() if name in self.known or directory.find(name)]

    def forget(self, model: str) -> None:
        """After a failure that an outdated signature or limit could explain."""
        self.known.pop(model, None)

    def unregistered(self, model: str, shard: int = FIRST_SHARD) -> NotRegistered:
        """Any shard but the first may just have closed."""
        if shard == FIRST_SHARD:
            self.forget(model)
        return NotRegistered(f"no worker is serving {model!r}")

    def explain(self, model: str) -> FleetError:
        self.forget(model)
        try:
            info = Directory(self.transport, _DIAGNOSIS_SECONDS).info(model)
            if not info.workers:
                check_disk(self.transport, model, _DIAGNOSIS_SECONDS)
        except FleetError as error:
            return error
        if info.workers:
            return Timeout(
                f"{model!r} did not answer in time; it has {len(info.workers)} worker(s) and "
                f"{info.backlog:,} request(s) waiting; {why_slow(info.workers)}"
            )
        return not_served(model, info.members)

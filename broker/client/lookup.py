"""What a client remembers of each model, and its account of why a call went unanswered."""

import math
import time

from broker.connection.transport import Transport
from broker.registry.directory import Directory, ModelInfo
from broker.registry.presence import check_disk, not_served, why_slow
from broker.wire.errors import Disconnected, FleetError, Timeout, UnknownModel

_DIAGNOSIS_SECONDS = 0.2  # the caller's deadline has passed already


class NotRegistered(UnknownModel):
    """Not yet, or not since Redis was wiped."""


WORTH_WAITING = (Disconnected, NotRegistered)


class Lookup:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.known: dict[str, ModelInfo] = {}

    def fetch(self, model: str, deadline: float = math.inf) -> ModelInfo:
        seconds = deadline - time.monotonic()
        info = self.known.get(model) or Directory(self.transport, seconds).find(model)
        if info is None:
            raise self.unregistered(model)
        self.known[model] = info
        return info

    def registered(self, timeout: float) -> list[str]:
        """The list of models also names those that a worker is loading, or failed to."""
        directory = Directory(self.transport, timeout)
        return [name for name in directory.names() if name in self.known or directory.find(name)]

    def forget(self, model: str) -> None:
        """After a failure that an outdated signature or limit could explain."""
        self.known.pop(model, None)

    def unregistered(self, model: str) -> NotRegistered:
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

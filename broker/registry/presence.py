"""Which processes are alive for a model, and what each says of itself."""

import json
import os
import secrets
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from broker.connection.commands import Script
from broker.connection.keepalive import Renewal
from broker.connection.transport import Transport
from broker.wire.errors import FleetError

_BEAT = Script("beat")
_BEAT_SECONDS = 1.0
_LIFE_MS = 5_000


@dataclass(frozen=True)
class Member:
    """A live process. `stats` is JSON, and its fields depend on the role."""

    id: str
    role: str
    stats: Mapping[str, Any]


def new_identity() -> str:
    """A name for this process that tells an operator where it runs, and is never used twice."""
    return f"{socket.gethostname()[:63]}-{os.getpid()}-{secrets.token_hex(3)}"


def live_members(beats: Mapping[bytes, bytes], now_ms: int) -> tuple[Member, ...]:
    members = []
    for id, beat in sorted(beats.items()):
        with suppress(ValueError, KeyError, TypeError):  # a stray field hides no one else
            end_ms, document = beat.split(b" ", 1)
            if int(end_ms) > now_ms:
                said = json.loads(document)
                members.append(Member(id.decode(), said["role"], dict(said["stats"])))
    return tuple(members)


class Heartbeat:
    """While entered, a thread posts `stats()` each second, however busy the role's own loop is."""

    def __init__(
        self, transport: Transport, model: str, role: str, stats: Callable[[], Mapping[str, Any]]
    ) -> None:
        self.id = f"{role}-{new_identity()}"
        self._transport, self._model, self._role, self._stats = transport, model, role, stats
        self._key = transport.keys(model).members
        self._done = threading.Event()
        self._beating = threading.Lock()  # or an older beat could overtake a newer one
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join(1.0)  # if Redis is away, the entry lapses by itself

    def beat(self) -> None:
        """Post now. A failure is left for the role's own work to meet and report."""
        with self._beating, suppress(FleetError):
            document = json.dumps({"role": self._role, "stats": self._stats()}, default=float)
            keys, arguments = [self._key], (self.id, document, _LIFE_MS)
            renewal = Renewal(self._model, _BEAT.name, keys, arguments, _BEAT_SECONDS)
            self._transport.keepalive.cover(self.id, renewal)
            self._transport.run(self._model, _BEAT, keys, arguments)

    def _run(self) -> None:
        self.beat()
        while not self._done.wait(_BEAT_SECONDS):
            self.beat()
        self._transport.keepalive.uncover(self.id)
        with suppress(FleetError):
            self._transport.execute(self._model, "HDEL", self._key, self.id)

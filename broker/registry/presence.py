"""Which processes are alive for a model, and what each says of itself."""

import json
import os
import re
import secrets
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import msgspec

from broker.connection.commands import Script
from broker.connection.keepalive import Renewal
from broker.connection.transport import Transport
from broker.wire.errors import FleetError, Unavailable

_BEAT = Script("beat")
_BEAT_SECONDS = 1.0
_LIFE_MS = 5_000

_Amount = Annotated[float, msgspec.Meta(gt=-1e18, lt=1e18)]


class Counts(msgspec.Struct, frozen=True):
    """A histogram: the sum of its values, and how many fell in each bucket."""

    sum: _Amount = 0
    counts: tuple[_Amount, ...] = ()


class RoleStats(msgspec.Struct, frozen=True):
    """What others go by in a heartbeat. Counters run from a process's start, `seconds` ago."""

    state: str = "running"
    hung: str | None = None
    seconds: _Amount = 0
    busy_seconds: _Amount = 0
    # A worker's
    version: int | None = None
    runtime: str | None = None
    error: str | None = None
    requests: _Amount = 0
    rows: _Amount = 0
    batches: _Amount = 0
    errors: _Amount = 0
    queue_wait: Counts = Counts()
    model_time: Counts = Counts()
    # A trainer's
    settled: bool | None = None
    algorithm: str | None = None
    episodes: _Amount = 0
    steps: _Amount = 0
    untrained: _Amount = 0
    episodes_per_round: _Amount = 0
    losses: dict[str, float] = {}
    set_aside: _Amount = 0
    set_aside_reason: str | None = None
    growth: str | None = None
    # An actor's. An arena counts games too.
    games: _Amount = 0
    positions: _Amount = 0
    simulations: _Amount = 0
    cpu_seconds: _Amount = 0
    results: dict[str, _Amount] = {}
    payoffs: tuple[_Amount, ...] = ()
    sides: tuple[str, ...] | None = None
    waiting: str | bool | None = None


@dataclass(frozen=True)
class Member:
    """A live process. `stats` is JSON, and its fields depend on the role."""

    id: str
    role: str
    stats: Mapping[str, Any]

    @cached_property
    def status(self) -> RoleStats:
        """Its `stats`, checked. Any client can post a heartbeat, so an odd field is left out."""
        try:
            return msgspec.convert(self.stats, RoleStats)
        except ValueError:
            sound = {name: value for name, value in self.stats.items() if _is_sound(name, value)}
            return msgspec.convert(sound, RoleStats)

    @property
    def pid(self) -> int | None:
        """From its id, which ends in `-PID-TOKEN`."""
        found = re.search(r"-([0-9]{1,10})-\w+$", self.id)
        return int(found[1]) if found else None

    def faults(self) -> Iterator[str]:
        status = self.status
        if status.hung:
            yield f"{self.id} has hung: {status.hung}; restart it"
        if status.state == "failed":
            yield f"{self.id} failed to load it: {status.error}"
        elif status.error:
            yield f"{self.id} stays on version {status.version}: {status.error}"


def _is_sound(name: str, value: Any) -> bool:
    try:
        msgspec.convert({name: value}, RoleStats)
    except ValueError:
        return False
    return True


def why_not_served(model: str, members: Iterable[Member]) -> str:
    """The cause and the cure, when none of `members` is a worker that serves."""
    workers = [member for member in members if member.role == "worker"]
    if any(worker.status.state == "loading" for worker in workers):
        return "one is still loading it; try again shortly"
    faults = (fault for worker in workers for fault in worker.faults())
    return next(faults, f"start one with `plyfleet worker --model {model}`")


def not_served(model: str, members: Iterable[Member]) -> Unavailable:
    return Unavailable(f"no worker is serving {model!r}; {why_not_served(model, members)}")


def new_identity() -> str:
    """A name for this process that tells an operator where it runs, and is never used twice."""
    return f"{socket.gethostname()[:63]}-{os.getpid()}-{secrets.token_hex(3)}"


def live_members(beats: Mapping[bytes, bytes], now_ms: int) -> tuple[Member, ...]:
    members = []
    for id, beat in sorted(beats.items()):
        with suppress(ValueError, TypeError):  # a stray field hides no one else
            end_ms, document = beat.split(b" ", 1)
            if int(end_ms) > now_ms:
                members.append(msgspec.convert(json.loads(document) | {"id": id.decode()}, Member))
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

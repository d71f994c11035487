"""Which processes are alive for a model, and what each says of itself."""

import json
import math
import os
import re
import secrets
import socket
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import msgspec

from broker.connection.commands import Script
from broker.connection.keepalive import Renewal
from broker.connection.transport import Transport
from broker.registry.stats import BY_ROLE, RoleStats, UpStats, WorkerStats
from broker.wire.errors import Disconnected, FleetError, Unavailable

_BEAT = Script("beat")
_BEAT_SECONDS = 1.0
_LIFE_MS = 5_000

Stats = TypeVar("Stats", bound=RoleStats)


class RedisDiskFull(Disconnected):
    """Like an outage, it is something to wait out."""


@dataclass(frozen=True)
class Member:
    """A live process. `stats` is JSON, and its fields depend on the role."""

    id: str
    role: str
    stats: Mapping[str, Any]

    @cached_property
    def status(self) -> RoleStats:
        """Its `stats`, checked. Any client can post a heartbeat, so an odd field is left out."""
        kind = BY_ROLE.get(self.role, RoleStats)
        try:
            return msgspec.convert(self.stats, kind)
        except ValueError:
            sound = {
                name: value for name, value in self.stats.items() if _fits({name: value}, kind)
            }
            return msgspec.convert(sound, kind)

    @property
    def pid(self) -> int | None:
        """From its id, which ends in `-PID-TOKEN`."""
        found = re.search(r"-([0-9]{1,10})-\w+$", self.id)
        return int(found[1]) if found else None

    def faults(self) -> Iterator[str]:
        status = self.status
        if status.hung:
            yield f"{self.id} has hung: {status.hung}; restart it"
        if status.trouble:
            yield f"the {self.role} is held up: {status.trouble}"
        if not isinstance(status, WorkerStats):
            return
        if status.is_stuck and not status.hung:
            yield f"{self.id} has been in one batch for {status.batch_seconds:,.0f} s"
        if status.state == "failed":
            yield f"{self.id} failed to load it: {status.error}"
        elif status.error:
            yield f"{self.id} stays on version {status.version}: {status.error}"


def stats_of(members: Iterable[Member], kind: type[Stats]) -> dict[str, Stats]:
    """Those of one role, by their ids."""
    return {member.id: member.status for member in members if isinstance(member.status, kind)}


def _as_json(value: Any) -> Any:
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else float(value)


def _fits(fields: Mapping[str, Any], kind: type[RoleStats]) -> bool:
    try:
        msgspec.convert(fields, kind)
    except ValueError:
        return False
    return True


def starting(members: Iterable[Member]) -> set[str]:
    """The roles that are on their way, and have no heartbeat yet."""
    return {role for up in stats_of(members, UpStats).values() for role in up.starting}


def why_not_served(model: str, members: Collection[Member]) -> str:
    """The cause or the cure, when none of `members` is a worker that serves."""
    workers = [member for member in members if member.role == "worker"]
    causes = [fault for worker in workers for fault in worker.faults()][:1]
    if loading := [worker.status.seconds for worker in workers if worker.status.state == "loading"]:
        causes.append(f"one is still loading it, after {max(loading):,.0f} s")
    elif "worker" in starting(members):
        causes.append("`up` is starting one")
    return "; ".join(causes) or f"`plyfleet status --model {model}` says how to start one"


def why_slow(workers: Iterable[Member]) -> str:
    """The cause or the cure, when workers serve and a call has gone unanswered."""
    stuck = (w for w in workers if isinstance(w.status, WorkerStats) and w.status.is_stuck)
    return next((fault for w in stuck for fault in w.faults()), "allow more time, or add workers")


def check_disk(transport: Transport, model: str, timeout: float = math.inf) -> None:
    """For when no worker is seen: a Redis that cannot save takes no heartbeat, but can be read."""
    try:  # a write that changes nothing, and that even a client's login may make
        transport.execute(model, "LPOP", transport.keys(model).reply("-"), timeout=timeout)
    except FleetError as error:
        if "MISCONF" in str(error):
            raise RedisDiskFull(
                f"Redis at {transport.where} cannot write to its disk, and takes no requests or "
                "heartbeats until it can; free some space there, or see its log for another cause"
            ) from None


def not_served(model: str, members: Collection[Member]) -> Unavailable:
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


def overdue(renewal: Renewal, seconds: float) -> Renewal:
    """What another process repeats for one that has been unable to run for so long."""
    if renewal.script != _BEAT.name:
        return renewal
    id, text, life = renewal.arguments
    document = json.loads(str(text))
    for clock in ("seconds", "silent_seconds"):
        document["stats"][clock] += seconds
    return renewal._replace(arguments=(id, json.dumps(document), life))


class Heartbeat:
    """While entered, a thread posts `stats()` each second, however busy the role's own loop is."""

    def __init__(
        self, transport: Transport, model: str, role: str, stats: Callable[[], RoleStats]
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
            if self._done.is_set():  # another thread's beat would bring it back to life
                return
            document = json.dumps({"role": self._role, "stats": self._stats()}, default=_as_json)
            keys, arguments = [self._key], (self.id, document, _LIFE_MS)
            renewal = Renewal(self._model, _BEAT.name, keys, arguments, _BEAT_SECONDS)
            self._transport.keepalive.cover(self.id, renewal)
            self._transport.run(self._model, _BEAT, keys, arguments)

    def _run(self) -> None:
        self.beat()
        while not self._done.wait(_BEAT_SECONDS):
            self.beat()
        with self._beating, suppress(FleetError):
            self._transport.keepalive.uncover(self.id)
            self._transport.execute(self._model, "HDEL", self._key, self.id)

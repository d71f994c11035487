"""All that Redis knows of one model at one moment, as plain data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from broker.connection.transport import Transport
from broker.queues.episodes import dead_letters
from broker.registry.directory import Directory
from broker.registry.store import Registry
from broker.wire.errors import Disconnected, Unavailable
from workers.report.ratings import RatedPlayer, parse_ratings

_DEAD_LETTERS_READ = 10
_ROUNDS_BEHIND = 2


@dataclass(frozen=True)
class Process:
    """A heartbeat. Any client can post one, so no field is trusted to be there or to be sound."""

    id: str
    role: str
    stats: Mapping[str, Any]

    @property
    def pid(self) -> int | None:
        """From its id, which ends in `-PID-TOKEN`."""
        found = re.search(r"-([0-9]{1,10})-\w+$", self.id)
        return int(found[1]) if found else None

    @property
    def state(self) -> str:
        return str(self.stats.get("state", "running"))

    @property
    def hung(self) -> str | None:
        """Which of its loops has stopped."""
        return str(self.stats.get("hung") or "") or None

    @property
    def version(self) -> int:
        return int(self.number("version"))

    def number(self, *path: str) -> float:
        """The number at `stats[path[0]][path[1]]...`, or 0."""
        return _sound(self._find(path))

    def numbers(self, *path: str) -> list[float]:
        found = self._find(path)
        return [_sound(value) for value in found] if isinstance(found, list) else []

    def _find(self, path: Sequence[str]) -> Any:
        found: Any = self.stats
        for name in path:
            found = found.get(name) if isinstance(found, Mapping) else None
        return found

    def is_behind(self, episode_backlog: int) -> bool:
        """Whether this is a working trainer with more episodes than it could use while fresh."""
        if self.role != "trainer" or self.state == "standby":
            return False
        waiting = self.number("untrained") + episode_backlog
        return 0 < _ROUNDS_BEHIND * self.number("episodes_per_round") < waiting


def _sound(value: Any) -> float:
    return value if isinstance(value, int | float) and abs(value) < 1e18 else 0


@dataclass(frozen=True)
class Snapshot:
    """
    unlike_current: the versions whose code or graph is not that of `current`.
    dead_letters: how many episodes were ever refused. dead_reasons: of the newest of them.
    """

    model: str
    processes: Sequence[Process] = ()
    game: str | None = None
    algorithm: str | None = None
    versions: Sequence[int] = ()
    labels: Mapping[str, int] = field(default_factory=dict)
    mode: str | None = None
    unlike_current: Sequence[int] = ()
    backlog: int = 0
    episode_backlog: int = 0
    dead_letters: int = 0
    dead_reasons: Sequence[str] = ()
    conflicts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    ratings: Sequence[RatedPlayer] = ()
    run: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def running(self, role: str) -> list[Process]:
        return [process for process in self.processes if process.role == role]

    def total(self, role: str, *counter: str) -> float:
        return sum(process.number(*counter) for process in self.running(role))

    @property
    def trainer(self) -> Process | None:
        """The trainer that works, or else one that waits its turn."""
        return min(self.running("trainer"), key=lambda t: t.state == "standby", default=None)

    @property
    def sides(self) -> tuple[str, str]:
        for actor in self.running("selfplay"):
            match actor.stats.get("sides"):
                case [str(first), str(second)]:
                    return first, second
        return "first", "second"


def take_snapshot(transport: Transport, model: str) -> Snapshot:
    """A part that is damaged, or closed to this login, becomes a warning."""
    directory = Directory(transport)
    processes = [Process(m.id, m.role, m.stats) for m in directory.members(model)]
    danger = transport.memory(model).danger
    snapshot = Snapshot(model, processes, warnings=[danger] if danger else [])
    for name, read in _PARTS.items():
        try:
            snapshot = replace(snapshot, **read(transport, model))
        except Disconnected:
            raise
        except (Unavailable, ValueError, KeyError) as error:
            warning = f"its {name} cannot be read: {error}"
            snapshot = replace(snapshot, warnings=[*snapshot.warnings, warning])
    return snapshot


def _description(transport: Transport, model: str) -> dict[str, Any]:
    info = Directory(transport).find(model)
    names = ("game", "algorithm", "versions", "labels", "mode", "backlog", "episode_backlog")
    return {name: getattr(info, name) for name in names} if info else {}


def _catalog(transport: Transport, model: str) -> dict[str, Any]:
    if (catalog := Registry(transport, model).find()) is None:
        return {}
    built = {n: version.manifest.architecture for n, version in catalog.versions.items()}
    current = built.get(catalog.labels["current"])
    unlike = sorted(number for number in built if built[number] != current)
    own = {name: getattr(catalog, name) for name in ("conflicts", "run", "settings")}
    return own | {"unlike_current": unlike}


def _dead_letters(transport: Transport, model: str) -> dict[str, Any]:
    letters = dead_letters(transport, model, _DEAD_LETTERS_READ)
    reasons = [letter.reason for letter in letters.newest]
    return {"dead_letters": letters.count, "dead_reasons": reasons}


def _ratings(transport: Transport, model: str) -> dict[str, Any]:
    return {"ratings": parse_ratings(Directory(transport).report(model, "ratings"))}


_PARTS = {
    "description": _description,
    "catalog": _catalog,
    "dead letters": _dead_letters,
    "ratings": _ratings,
}

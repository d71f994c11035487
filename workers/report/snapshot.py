"""All that Redis knows of one model at one moment, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from broker.connection.transport import Transport
from broker.queues.episodes import dead_letters
from broker.registry.directory import Directory
from broker.registry.presence import Member, Stats, check_disk, starting, stats_of
from broker.registry.shards import ShardInfo
from broker.registry.stats import SelfPlayStats, TrainerStats, WorkerStats
from broker.registry.store import Registry
from broker.wire.errors import Disconnected, Unavailable
from workers.report.ratings import RatedPlayer, parse_report
from workers.report.remedies import Remedies
from workers.report.trend import Trend

_DEAD_LETTERS_READ = 10
_ROUNDS_BEHIND = 2


def is_behind(trainer: TrainerStats, episode_backlog: int) -> bool:
    """Whether it works, and has more episodes than it could use while they are fresh."""
    waiting = 0 if trainer.state == "standby" else trainer.untrained + episode_backlog
    return 0 < _ROUNDS_BEHIND * trainer.episodes_per_round < waiting


@dataclass(frozen=True)
class Snapshot:
    """
    unlike_current: the versions whose code or graph is not that of `current`.
    dead_letters: how many episodes were ever refused. dead_reasons: of the newest of them.
    rated_at: the ratings' simulations. rated_apart: how many versions have ratings at others.
    """

    model: str
    processes: Sequence[Member] = ()
    is_seen: bool = True
    game: str | None = None
    algorithm: str | None = None
    versions: Sequence[int] = ()
    labels: Mapping[str, int] = field(default_factory=dict)
    mode: str | None = None
    unlike_current: Sequence[int] = ()
    backlog: int = 0
    shards: Sequence[ShardInfo] = ()
    episode_backlog: int = 0
    dead_letters: int = 0
    dead_reasons: Sequence[str] = ()
    conflicts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    ratings: Sequence[RatedPlayer] = ()
    rated_at: int | None = None
    rated_apart: Mapping[str, int] = field(default_factory=dict)
    trend: Trend | None = None
    remedies: Remedies = field(default_factory=Remedies)
    run: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def running(self, kind: type[Stats]) -> dict[str, Stats]:
        """By their ids."""
        return stats_of(self.processes, kind)

    def is_starting(self, role: str) -> bool:
        return role in starting(self.processes)

    def lacks(self, kind: type[Stats]) -> bool:
        """Whether no such process runs, or is on its way."""
        return not (self.running(kind) or self.is_starting(kind.role))

    @property
    def trainer(self) -> TrainerStats | None:
        """The trainer that works, or else one that waits its turn."""
        trainers = self.running(TrainerStats).values()
        return min(trainers, key=lambda trainer: trainer.state == "standby", default=None)

    @property
    def untrained(self) -> int:
        return self.episode_backlog + int(self.trainer.untrained if self.trainer else 0)

    @property
    def sides(self) -> tuple[str, ...]:
        told = (actor.sides for actor in self.running(SelfPlayStats).values() if actor.sides)
        return next(told, ("first", "second"))


def take_snapshot(transport: Transport, model: str, data_dir: Path | None = None) -> Snapshot:
    """A part that is damaged, or closed to this login, becomes a warning.

    data_dir: the reader's own, for the remedies.
    """
    processes, danger = Directory(transport).members(model), transport.memory(model).danger
    if not stats_of(processes, WorkerStats):
        check_disk(transport, model)
    remedies = Remedies.find(transport, model, data_dir)
    snapshot = Snapshot(model, processes, warnings=[danger] if danger else [], remedies=remedies)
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
    return {name: getattr(info, name) for name in (*names, "shards")} if info else {}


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
    return parse_report(Directory(transport).report(model, "ratings"))


_PARTS = {
    "description": _description,
    "catalog": _catalog,
    "dead letters": _dead_letters,
    "ratings": _ratings,
}

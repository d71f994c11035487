"""A trainer's algorithm and settings: as given, or else as the run has them."""

import logging
import math
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from broker.registry.catalog import OWN_LOOP, Catalog
from broker.wire.errors import BadRequest
from workers.models.runtimes.options import RuntimeOptions
from workers.runs.folder import ModelFolder
from workers.runs.settings import Given, flag, in_force
from workers.training.algorithm import BUILT_IN, Algorithm, load_algorithm
from workers.training.replay import ReplayLimits

log = logging.getLogger(__name__)

_SPANS = """
SELECT last.positions - first.positions, last.bytes - first.bytes
FROM (SELECT positions, bytes FROM episodes ORDER BY positions LIMIT 1) AS first,
    (SELECT positions, bytes FROM episodes ORDER BY positions DESC LIMIT 1) AS last
"""


@dataclass(frozen=True)
class Sampling:
    """What a loop asks of its rounds, by `Algorithm`'s names. extras: None for all that come."""

    name: str
    search: bool
    window: Callable[[int, int], int]
    reuse: float
    extras: Mapping[str, tuple[int, ...]] | None
    augment: bool


@dataclass(frozen=True)
class TrainerSettings:
    """
    positions_per_round: so many new positions start a round too, however few their episodes.
    learning_rate, reuse: None for the algorithm's own.
    steps: in each round; None to have them follow from `reuse`.
    publish_seconds: the least time between versions, since workers must load each.
    start_from: a version or a file, as typed.
    given, algorithm: the options to store with the run, and where the algorithm's class is.
    """

    episodes_per_round: int = 200
    positions_per_round: int | None = 2_000
    batch_size: int = 128
    learning_rate: float | None = None
    reuse: float | None = None
    steps: int | None = None
    publish_seconds: float = 2.0
    start_from: str | None = None
    seed: int = 0
    replay: ReplayLimits = field(default_factory=ReplayLimits)
    given: Mapping[str, Any] = field(default_factory=dict)
    algorithm: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], **more: Any) -> "TrainerSettings":
        """From options by name, where an absent one has its default."""
        plain = ("batch_size", "learning_rate", "reuse", "steps", "publish_seconds", "seed")
        more |= {name: options[name] for name in plain if name in options}
        if episodes := options.get("episodes_per_round"):
            more |= {"episodes_per_round": episodes, "positions_per_round": None}
        positions = options.get("replay_positions", ReplayLimits.positions)
        size = options.get("replay_mb", 0) << 20 or ReplayLimits.bytes
        return cls(replay=ReplayLimits(positions, size), **more)

    @classmethod
    def of_run(
        cls, folder: ModelFolder, catalog: Catalog | None, given: Given, **more: Any
    ) -> "TrainerSettings":
        """As given, or else as stored."""
        given, known = dict(given), {*given, *(catalog.settings if catalog else ())}
        for name, limit in _limits_that_fit(folder.replay).items():
            if name not in known:
                log.info("%s is %d, so that the replay stays whole", flag(name), limit)
                given[name] = limit
        return cls.of(in_force(catalog, given), given=given, **more)

    def __post_init__(self) -> None:
        for name, number in (("learning_rate", self.learning_rate), ("reuse", self.reuse)):
            if number is not None and not 0 < number < math.inf:
                raise BadRequest(f"{flag(name)}: expected a number above 0, got {number}")
        if self.reuse and self.steps:
            raise BadRequest("--reuse and --steps both set a round's length; give only one")


class Choices:
    """The trainer's options, as typed. A mistake in them is raised before Redis is needed."""

    def __init__(
        self, given: Given, algorithm: str | None, start_from: str | None, runtime: RuntimeOptions
    ) -> None:
        TrainerSettings.of(in_force(None, given))
        self._given, self._reference, self._start_from = given, algorithm, start_from
        self._runtime = runtime
        self._algorithm = load_algorithm(algorithm, runtime) if algorithm else None

    def resume(
        self, folder: ModelFolder, catalog: Catalog | None
    ) -> tuple[Algorithm, TrainerSettings]:
        reference = self._reference or self._stored_algorithm(folder, catalog)
        told = {"start_from": self._start_from, "algorithm": reference}
        algorithm = self._algorithm or load_algorithm(reference, self._runtime)
        return algorithm, TrainerSettings.of_run(folder, catalog, self._given, **told)

    def _stored_algorithm(self, folder: ModelFolder, catalog: Catalog | None) -> str:
        name = catalog and catalog.algorithm
        if not name:
            return "alphazero"
        if name == OWN_LOOP:
            raise BadRequest(
                f"{folder.model!r} is trained by a loop of your own; start that, or give an "
                "--algorithm to change to"
            )
        if folder.local.read().algorithm_name == name:
            return folder.local.recall("algorithm") or name
        if name not in BUILT_IN:
            raise BadRequest(
                f"{folder.model!r} is trained with {name!r}, and {folder.path} does not say where "
                "that is; give --algorithm file.py:Class, or another algorithm to change to"
            )
        return name


def _limits_that_fit(replay: Path) -> dict[str, int]:
    """The first release stored no limits, so they are read off a replay that passes a default."""
    positions = size = 0
    address = f"{replay.absolute().as_uri()}?mode=rw"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as db:
        positions, size = db.execute(_SPANS).fetchone() or (0, 0)
    limits = {}
    if positions >= ReplayLimits.positions:
        limits["replay_positions"] = (positions // 1000 + 1) * 1000
    if size >= ReplayLimits.bytes:
        limits["replay_mb"] = (size >> 20) + 1
    return limits

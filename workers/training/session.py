"""What every training loop stands on: stored episodes in, rounds over them, and versions out."""

import logging
import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from statistics import fmean

from broker.registry.catalog import Manifest, Version
from broker.registry.directory import Directory
from broker.registry.stats import TrainerStats
from broker.wire.episodes import CheckedEpisode, decode_episode
from broker.wire.errors import BadRequest, FleetError
from workers.games import load_game, needs_no_code
from workers.report.ratings import parse_ratings, rated_versions
from workers.training.checkpoint import Checkpoint, Progress
from workers.training.collector import Collector
from workers.training.lineage import Lineage
from workers.training.replay import ReplayStore
from workers.training.round import Round
from workers.training.sampler import Sampler
from workers.training.scalars import ScalarLog
from workers.training.settings import Sampling, TrainerSettings
from workers.training.window import Window, symmetries_for

log = logging.getLogger(__name__)


class TrainingSession:
    """The caller holds the folder's lock, and keeps `collector` stepping beside this.

    head: the newest weights, published or not. version: the one that they are, or come from.
    has_network, growth, learning_rate, trouble, skipped: what the loop says in the heartbeat.
    """

    def __init__(
        self, lineage: Lineage, sampling: Sampling, settings: TrainerSettings, stop: threading.Event
    ) -> None:
        self.lineage, self.settings, self.stop = lineage, settings, stop
        self.folder = folder = lineage.folder
        self._sampling = sampling
        folder.catalog()  # a newer format in any of the three stops us before one is written
        self.head = self._saved = Checkpoint.read(folder.checkpoint)
        lineage.open()
        self.store = ReplayStore(folder.replay, settings.replay)
        self.collector = Collector(lineage.registry, folder, self.store)
        self._scalars = ScalarLog(folder.tensorboard)
        self.progress = self.head.progress if self.head else Progress()
        if self.progress.positions > self.store.totals.positions:
            self.note(Progress(self.progress.steps))
            log.warning("%s lacks episodes that were trained on; counting anew", folder.replay)
        self.version: Version | None = None
        self.round: Round | None = None
        self.has_network, self.joined, self.growth = False, False, ""
        self._sampler: Sampler | None = None
        self.learning_rate: float | None = None
        self.trouble: str | None = None
        self.skipped: str | None = None
        self._began: int | None = None
        self._last_rated = -1
        self._busy_seconds, self._idle_since = 0.0, time.monotonic()

    def newest(self) -> Version | None:
        """The version that leads; None while the model is not registered."""
        if not self.joined:  # only the trainer that leads stores its options with the run
            own = {"algorithm": self._sampling.name, "search": bool(self._sampling.search)}
            self.lineage.join({**self.settings.given, **own})
        version = self.lineage.newest()
        if version and not self.joined:
            self._check_replay(version.manifest)
        self.joined = version is not None
        return version

    def _check_replay(self, manifest: Manifest) -> None:
        """Episodes that were imported before there was a model were never checked against it."""
        for body in islice(self.store.bodies(0, self.store.totals.positions), 1):
            try:
                decode_episode(body, manifest.signature, len(body))
            except BadRequest as error:
                raise BadRequest(
                    f"the episodes in {self.folder.replay} are not of this model ({error}); move "
                    "that file away, and import them again now that the model is registered"
                ) from None

    def take_up(self, version: Version) -> None:
        if self._began is None or not (self.version and self.version.digest == version.digest):
            self._began = version.number
        self.version, self.has_network = version, True
        steps = max(self.progress.steps, version.notes.get("steps", 0))
        self.progress = replace(self.progress, steps=steps)

    def round_is_due(self) -> bool:
        """Long games would otherwise leave self-play for minutes with a version long outgrown."""
        fresh = self.store.totals.positions - self.progress.positions
        if fresh >= (self.settings.positions_per_round or math.inf):
            return True
        return self._untrained() >= self.settings.episodes_per_round

    def sampler(self, manifest: Manifest) -> Sampler:
        if self._sampler is None:
            sampling, signature, game = self._sampling, manifest.signature, self.lineage.game
            if sampling.augment and not game and (name := manifest.game):
                if needs_no_code(name):  # the name comes from Redis
                    game = load_game(name)
                else:
                    log.warning("with no --game, samples are not turned by %s's symmetries", name)
            planes = self.lineage.catalog.planes if self.lineage.catalog else None
            symmetries = symmetries_for(game, signature, planes) if sampling.augment else None
            window = Window(signature, sampling.extras, symmetries)
            self._sampler = Sampler(self.store, window, sampling.window, sampling.reuse)
        return self._sampler

    def begin_round(self, version: Version) -> Round:
        sampler, seed = self.sampler(version.manifest), self.settings.seed
        self.round = Round(self.store, sampler, self.progress, seed, self.stop)
        return self.round

    def end_round(self) -> None:
        """Its episodes stay new, unless its progress was noted."""
        if round := self.round:
            self.round = None
            self._busy_seconds += round.seconds
            self._idle_since = time.monotonic()

    def note(self, progress: Progress) -> None:
        """Move on with the same weights."""
        head = self.head or Checkpoint(b"", "", (-1, ""), self._sampling.name, [], progress)
        self.head, self.progress = replace(head, progress=progress), progress

    def advance(self, head: Checkpoint) -> None:
        self.head, self.progress = head, head.progress

    def save(self) -> None:
        if self.head and self.head is not self._saved:
            self.head.write(self.folder.checkpoint)
            self._saved = self.head

    def publish(self, head: Checkpoint, parent: Version | None) -> Version | None:
        """None if another version has taken the lead. What the version counts is on disk first."""
        self.save()
        if published := self.lineage.publish(head, parent, self.collector.lease):
            self.version, self._idle_since = published, time.monotonic()  # a loop may skip rounds
            log.info("published version %d of %s", published.number, self.folder.model)
        return published

    def chart(self, others: Mapping[str, float]) -> None:
        """A point on TensorBoard's curves."""
        now, window = self.progress, len(self._sampler.window) if self._sampler else 0
        scalars = {f"loss/{name}": loss for name, loss in now.losses.items()} | dict(others)
        counts = {"episodes": now.episodes, "positions": now.positions, "window": window}
        scalars |= {f"replay/{name}": count for name, count in counts.items()}
        if self.round and (episodes := self.round.glimpse()):
            scalars["replay/game_length"] = fmean(map(_length, episodes))
        if self.learning_rate is not None:
            scalars["training/learning_rate"] = self.learning_rate
        self._scalars.write(now.steps, scalars)
        with suppress(FleetError, ValueError):  # the next point brings what this one misses
            self._chart_ratings()

    def _chart_ratings(self) -> None:
        """A rating comes late, and goes at the step of its version."""
        registry, catalog = self.lineage.registry, self.lineage.catalog
        report = Directory(registry.transport).report(registry.model, "ratings")
        for rating in rated_versions(parse_ratings(report)):
            number = rating.version or 0
            is_new = number > self._last_rated and number >= (self._began or 0)
            if is_new and catalog and (version := catalog.versions.get(number)):
                self._scalars.write(version.notes.get("steps", 0), {"arena/elo": rating.elo})
                self._last_rated = number

    def stats(self) -> TrainerStats:
        totals, standby = self.store.totals, self.collector.leading is False
        round, sampler = self.round, self._sampler
        working = "training" if round else "collecting"
        return TrainerStats(
            state="standby" if standby else working if self.has_network else "waiting",
            settled=self.joined or standby,
            algorithm=self._sampling.name,
            episodes_per_round=self.settings.episodes_per_round,
            episodes=totals.episodes,
            positions=totals.positions,
            steps=max(self.progress.steps, round.progress.steps if round else 0),
            untrained=0 if standby else self._untrained(),
            losses={} if self.trouble else self.progress.losses,  # which are of an earlier round
            learning_rate=self.learning_rate,
            trouble=self.trouble,
            skipped=self.skipped,
            began=self._began,
            idle_seconds=0 if round else time.monotonic() - self._idle_since,
            version=self.version.number if self.version else None,
            set_aside=sampler.set_aside if sampler else 0,
            set_aside_reason=sampler.set_aside_reason if sampler else "",
            busy_seconds=self._busy_seconds + (round.seconds if round else 0),
            growth=self.growth,
        )

    def close(self) -> None:
        self.collector.lease.release()
        self.store.close()

    def _untrained(self) -> int:
        round = self.round
        return self.store.totals.episodes - (round.totals if round else self.progress).episodes


def _length(episode: CheckedEpisode) -> int:
    """Self-play keeps only some of a game's positions, but all of its moves."""
    return episode.extras.get("moves", episode.actions).size

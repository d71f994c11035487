"""The trainer's loop: follow the newest version, train a round, checkpoint, publish."""

import logging
import math
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from broker.registry.catalog import Version
from broker.registry.lease import LeaseLost
from broker.registry.store import Registry
from broker.wire.errors import ModelError, UnknownVersion
from workers.games import load_game, needs_no_code
from workers.models.sources.source import Source
from workers.process.durable import using_disk
from workers.process.pulse import excused
from workers.runs.folder import ModelFolder
from workers.training.algorithm import Algorithm
from workers.training.checkpoint import Checkpoint, Progress
from workers.training.collector import Collector
from workers.training.learner import Learner
from workers.training.lineage import Lineage
from workers.training.replay import ReplayStore
from workers.training.rounds import Rounds
from workers.training.scalars import ScalarLog
from workers.training.settings import TrainerSettings

log = logging.getLogger(__name__)


class Trainer:
    """The caller holds the folder's lock, and keeps `collector` stepping beside this."""

    def __init__(
        self,
        source: Source,
        registry: Registry,
        folder: ModelFolder,
        algorithm: Algorithm,
        settings: TrainerSettings,
        stop: threading.Event,
    ) -> None:
        self._source, self._folder, self._stop = source, folder, stop
        self._algorithm, self._settings = algorithm, settings
        folder.catalog()  # a newer format in any of the three stops us before one is written
        self._head = self._saved = Checkpoint.read(folder.checkpoint)
        self._lineage = Lineage(source, registry, folder)
        self._lineage.open(settings.start_from)
        self.store = ReplayStore(folder.replay, settings.replay)
        self.collector = Collector(registry, folder, self.store)
        self._scalars = ScalarLog(folder.tensorboard)
        if self._head and self._head.progress.positions > self.store.totals.positions:
            self._head = replace(self._head, progress=Progress(self._head.progress.steps))
            log.warning("%s lacks episodes that were trained on; counting anew", folder.replay)
        self._progress = self._head.progress if self._head else Progress()
        self._joined = False
        self._learner: Learner | None = None
        self._rounds: Rounds | None = None
        self._version: Version | None = None
        self._in_round: int | None = None  # the episodes that a running round has taken, in all
        self._published_at = -math.inf

    def step(self) -> bool:
        """Do the next thing that is due, and say whether there was one."""
        with using_disk(self._folder.path), suppress(LeaseLost, UnknownVersion):
            self._save()
            if not self.collector.leading or not (version := self._newest()):
                return False
            rounds, learner, head = self._rounds, self._learner, self._head
            if not (rounds and learner and head and head.continues(version)):
                return not self._stop.is_set() and self._take_up(version)
            self._version = version
            waited = time.monotonic() - self._published_at >= self._settings.publish_seconds
            if head.digest != version.digest and (waited or self._stop.is_set()):
                if published := self._lineage.publish(head, version, self.collector.lease):
                    self._version, self._published_at = published, time.monotonic()
                    log.info("published version %d of %s", published.number, self._folder.model)
                return True
            if self._round_is_due() and not self._stop.is_set():
                self._train(rounds, learner, head, version)
                return True
        return False

    def stats(self) -> dict[str, Any]:
        totals, standby = self.store.totals, self.collector.leading is False
        working = "collecting" if self._in_round is None else "training"
        return {
            "state": "standby" if standby else working if self._learner else "waiting",
            "settled": self._joined or standby,
            "algorithm": self._algorithm.name,
            "episodes_per_round": self._settings.episodes_per_round,
            "episodes": totals.episodes,
            "positions": totals.positions,
            "steps": max(self._progress.steps, self._rounds.step if self._rounds else 0),
            "untrained": 0 if standby else self._untrained(),
            "losses": self._progress.losses,
            "version": self._version and self._version.number,
            "set_aside": self._rounds.set_aside if self._rounds else 0,
            "set_aside_reason": self._rounds.set_aside_reason if self._rounds else "",
            "busy_seconds": self._rounds.busy_seconds if self._rounds else 0.0,
        }

    def _untrained(self) -> int:
        return self.store.totals.episodes - (self._in_round or self._progress.episodes)

    def _round_is_due(self) -> bool:
        """Long games would otherwise leave self-play for minutes with a version long outgrown."""
        fresh = self.store.totals.positions - self._progress.positions
        if fresh >= (self._settings.positions_per_round or math.inf):
            return True
        return self._untrained() >= self._settings.episodes_per_round

    def _newest(self) -> Version | None:
        if not self._joined:
            self._join()
        version = self._lineage.newest()
        self._joined = version is not None  # else Redis and the folder have both lost it
        return version

    def _join(self) -> None:
        """Only the trainer that leads stores its options with the run."""
        settings, algorithm, local = self._settings, self._algorithm, self._folder.local
        own = {"algorithm": algorithm.name, "search": bool(algorithm.search)}
        self._lineage.join(settings.start_from, {**settings.given, **own})
        if settings.algorithm:
            local.remember("algorithm", settings.algorithm)
            local.write(algorithm_name=algorithm.name)
        if game := self._source.spec.game:
            local.remember("game", game)

    @excused()
    def _take_up(self, version: Version) -> bool:
        """Continue from the checkpoint if it descends from `version`, and else from `version`."""
        if not self._lineage.can_train(version):
            return self._wait_for_another(version)
        head, name = self._head, self._algorithm.name
        try:
            if not (head and head.continues(version) and head.is_intact(version)):
                parent, weights = (version.number, version.digest), self._lineage.weights(version)
                head = Checkpoint(weights, version.digest, parent, name, [], self._progress)
            network = self._source.keras_model(version, head.weights)
        except ModelError as error:
            self._lineage.refuse(version, error)
            return True
        rate = self._settings.learning_rate or self._algorithm.learning_rate
        self._rounds = self._rounds or self._new_rounds(version)
        learner = Learner(network, version.manifest, self._algorithm, rate)
        if head.algorithm == name:
            learner.resume_optimizer(head.optimizer)
        steps = max(self._progress.steps, version.notes.get("steps", 0))
        self._progress = replace(self._progress, steps=steps)
        self._head, self._learner, self._version = head, learner, version
        log.info(
            "training %s with %s from version %d, at step %d with %d episodes stored",
            *(self._folder.model, name, version.number, steps, self.store.totals.episodes),
        )
        return True

    def _wait_for_another(self, version: Version) -> bool:
        """Training on would bury the newcomer under versions of the old graph."""
        model = self._folder.model
        problem = (
            f"version {version.number} of {model!r} is not a Keras graph that this trainer has; "
            f"start it with --model {model}=FILE.keras, or with --from an older version"
        )
        if self._version is None:
            raise ModelError(problem)
        if self._learner:
            log.warning("%s; until then it only stores episodes", problem)
        self._learner = None
        return False

    def _new_rounds(self, version: Version) -> Rounds:
        manifest = version.manifest
        # A name from Redis is loaded only if it is a built-in's.
        name = self._source.spec.game or (manifest.game if needs_no_code(manifest.game) else None)
        game = load_game(name) if name else None
        if manifest.game and not game:
            log.warning("with no --game, samples are not turned by %s's symmetries", manifest.game)
        return Rounds(self.store, manifest.signature, game, self._algorithm, self._settings)

    def _train(self, rounds: Rounds, learner: Learner, head: Checkpoint, version: Version) -> None:
        before, totals, started = self._progress, self.store.totals, time.monotonic()
        self._in_round = totals.episodes
        try:
            after = rounds.train(learner, before, totals, self._stop)
            if after is None:
                return
            if after.steps == before.steps:  # every episode was set aside
                self._progress, self._head = after, replace(head, progress=after)
            elif after.losses and learner.is_finite():
                self._advance(learner, version, after)
                self._report(before, after, len(rounds.window), time.monotonic() - started)
            else:
                log.warning("a round diverged and is thrown away; try a lower --learning-rate")
                self._progress = replace(before, episodes=after.episodes, positions=after.positions)
                self._head, self._learner = replace(head, progress=self._progress), None
        finally:
            self._in_round = None

    def _advance(self, learner: Learner, version: Version, progress: Progress) -> None:
        weights, parent = learner.weights(), (version.number, version.digest)
        digest, name = version.manifest.digest(weights), self._algorithm.name
        self._head = Checkpoint(weights, digest, parent, name, learner.optimizer_state(), progress)
        self._progress = progress

    def _report(self, before: Progress, after: Progress, window: int, seconds: float) -> None:
        log.info(
            "round of %s: %d new episodes, %d steps over %d positions in %.1f s; %s",
            *(self._folder.model, after.episodes - before.episodes, after.steps - before.steps),
            *(window, seconds, ", ".join(f"{n} {loss:.3f}" for n, loss in after.losses.items())),
        )
        scalars = {f"loss/{name}": loss for name, loss in after.losses.items()}
        counts = {"episodes": after.episodes, "positions": after.positions, "window": window}
        self._scalars.write(after.steps, scalars | {f"replay/{n}": c for n, c in counts.items()})

    def _save(self) -> None:
        """Before anything is published, so that a version's optimizer is never lost."""
        if self._head and self._head is not self._saved:
            self._head.write(self._folder.checkpoint)
            self._saved = self._head

"""The loop of `plyfleet trainer`: follow the newest version, train a round, publish."""

import logging
import math
import threading
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from broker.registry.catalog import OWN_LOOP, Version
from broker.registry.lease import LeaseLost
from broker.wire.errors import ModelError, UnknownVersion
from workers.process.durable import using_disk
from workers.process.pulse import excused
from workers.runs.recalling import note_start
from workers.training.algorithm import Algorithm
from workers.training.blame import blame
from workers.training.checkpoint import Checkpoint, Progress
from workers.training.growth import Growth, grown_weights, larger, size_of
from workers.training.keras_lineage import KerasLineage
from workers.training.learner import Learner
from workers.training.outliers import OutlierFilter
from workers.training.round import Round
from workers.training.session import TrainingSession
from workers.training.settings import Sampling, TrainerSettings
from workers.training.window import check_inputs

log = logging.getLogger(__name__)


class KerasLoop:
    """A network that is growing is only a head that is not published until it has caught up."""

    def __init__(
        self,
        lineage: KerasLineage,
        algorithm: Algorithm,
        settings: TrainerSettings,
        stop: threading.Event,
    ) -> None:
        own = algorithm.name, algorithm.search, algorithm.window, settings.reuse or algorithm.reuse
        sampling = Sampling(*own, algorithm.extras, algorithm.augment)
        self.session = TrainingSession(lineage, sampling, settings, stop)
        self._lineage, self._algorithm, self._stop = lineage, algorithm, stop
        self._model, self._outliers = lineage.folder.model, OutlierFilter(algorithm)
        self._learner: Learner | None = None
        self._growth: Growth | None = None
        self._published_at = -math.inf

    def step(self) -> bool:
        """Do the next thing that is due, and say whether there was one."""
        session, stopping = self.session, self._stop.is_set()
        with using_disk(session.folder.path), suppress(LeaseLost, UnknownVersion):
            session.save()
            session.growth = self._growth.status if self._growth else ""
            if not session.collector.leading or not (version := session.newest()):
                return False
            learner, head = self._learner, session.head
            if not (learner and head and head.continues(version)):
                return not stopping and self._take_up(version)
            session.version = version
            if head.digest == version.digest:
                if larger(self._lineage.source.spec, version.manifest, None):
                    return not stopping and self._grow(head, version)
            elif not self._growth and (stopping or self._has_waited()):
                if session.publish(head, version):
                    self._published_at = time.monotonic()
                    self._note_start(version)
                return True
            if session.round_is_due() and not stopping:
                try:
                    self._train(session.begin_round(version), learner, head, version)
                finally:
                    session.end_round()
                return True
        return False

    def _note_start(self, version: Version) -> None:
        """With each version, since Redis may have been wiped."""
        lineage, data_dir = self._lineage, self._lineage.folder.path.parent
        note_start(lineage.registry, "trainer", lineage.source.spec, version, data_dir)

    def _has_waited(self) -> bool:
        return time.monotonic() - self._published_at >= self.session.settings.publish_seconds

    @excused()
    def _take_up(self, version: Version) -> bool:
        """Continue from the checkpoint if it descends from `version`, and else from `version`."""
        if not self._lineage.can_train(version):
            return self._wait_for_another(version)
        check_inputs(version.manifest.signature)
        session, source, name = self.session, self._lineage.source, self._algorithm.name
        self._growth = None
        try:
            head = self._head_for(version)
            trained = replace(version, manifest=head.manifest or version.manifest)
            network = source.keras_model(trained, head.weights)
            if trained.manifest.architecture != version.manifest.architecture:
                old = source.keras_model(version, self._lineage.weights(version))
                new = source.keras_model(trained, head.weights)
                self._growth = Growth(self._model, trained.manifest, old, new)
        except ModelError as error:
            self._lineage.refuse(version, error)
            return True
        rate = session.settings.learning_rate or self._algorithm.learning_rate
        self._learner = learner = Learner(network, trained.manifest, self._algorithm, rate)
        if head.algorithm == name:
            learner.resume_optimizer(head.optimizer)
        sampler = session.sampler(version.manifest)
        sampler.screen = lambda episodes: self._outliers.reasons(episodes, learner.probe)
        session.head = head
        session.take_up(version)
        self._note_start(version)
        log.log(
            logging.DEBUG if session.trouble else logging.INFO,  # it starts over after each round
            "training %s with %s from version %d, at step %d with %d episodes stored",
            *(self._model, name, version.number, session.progress.steps),
            session.store.totals.episodes,
        )
        return True

    def _head_for(self, version: Version) -> Checkpoint:
        head, spec = self.session.head, self._lineage.source.spec
        if head and head.algorithm != OWN_LOOP and head.continues(version):
            begun = head.manifest if head.digest != version.digest else None
            wanted = begun and larger(spec, version.manifest, begun)
            if begun and not (wanted and wanted.architecture == begun.architecture):
                log.warning("the network that %s was growing into is dropped", self._model)
            elif head.is_intact(version):
                return head
        weights, parent = self._lineage.weights(version), (version.number, version.digest)
        name, progress = self._algorithm.name, self.session.progress
        return Checkpoint(weights, version.digest, parent, name, [], progress)

    def _grow(self, head: Checkpoint, version: Version) -> bool:
        manifest = larger(self._lineage.source.spec, version.manifest, None)
        assert manifest
        log.warning(
            "%s: the network was %s, and grows to %s; the smaller plays until that has caught up",
            *(self._model, size_of(version.manifest), size_of(manifest)),
        )
        weights = grown_weights(head.weights, manifest, version.number + 1)
        parent, name = (version.number, version.digest), self._algorithm.name
        digest, progress = manifest.digest(weights), self.session.progress
        self.session.advance(Checkpoint(weights, digest, parent, name, [], progress, manifest))
        return self._take_up(version)

    def _wait_for_another(self, version: Version) -> bool:
        """Training on would bury the newcomer under versions of the old graph."""
        problem = (
            f"version {version.number} of {self._model!r} is not a Keras graph that this trainer "
            f"has; start it with --model {self._model}=FILE.keras, or with --from an older version"
        )
        if self.session.version is None:
            raise ModelError(problem)
        if self._learner:
            log.warning("%s; until then it only stores episodes", problem)
        self._learner, self._growth, self.session.has_network = None, None, False
        return False

    def _train(self, round: Round, learner: Learner, head: Checkpoint, version: Version) -> None:
        session = self.session
        growth = self._growth if head.optimizer else None  # untrained, it is the old one's equal
        caught_up = growth and growth.has_caught_up(learner, head.weights, round)
        results, cause = self._take_steps(round, learner)
        after = replace(round.progress, losses=_mean(results))
        if not round.steps:  # it was stopped, or every episode was set aside
            session.note(round.progress)
        elif after.losses and learner.is_finite():
            weights, parent = learner.weights(), (version.number, version.digest)
            grown = head.manifest if head.digest != version.digest else None
            digest, state = (grown or version.manifest).digest(weights), learner.optimizer_state()
            name = self._algorithm.name
            session.advance(Checkpoint(weights, digest, parent, name, state, after, grown))
            self._growth = None if caught_up else self._growth
            count = f"{round.steps - len(results)} of {round.steps} steps"
            self._say(skipped=cause and f"{count} overflowed and were skipped: {cause}")
            session.learning_rate = learner.learning_rate
            self._report(round, after, len(session.sampler(version.manifest).window))
        else:
            if cause is None or not learner.is_finite():
                cause = "the weights are not finite; lower --learning-rate"
            self._say(trouble=f"a round diverged and is thrown away: {cause}")
            session.note(replace(round.progress, steps=round.before.steps))
            self._learner = None

    def _take_steps(
        self, round: Round, learner: Learner
    ) -> tuple[list[dict[str, float]], str | None]:
        """The losses of the steps that were finite, and why the first of the others was not."""
        results, cause, settings = [], None, self.session.settings
        for batch in round.batches(settings.batch_size, settings.steps):
            if (losses := learner.step(batch)) is not None:
                results.append(losses)
            elif cause is None:
                known = {name for episode in round.glimpse() for name in episode.extras}
                cause = blame(learner, batch, learner.losses, known)
        return results, cause

    def _say(self, trouble: str | None = None, skipped: str | None = None) -> None:
        """Of the last round. A fault that comes in every round is logged once."""
        session = self.session
        if (trouble and trouble != session.trouble) or (skipped and not session.skipped):
            log.warning("%s", trouble or skipped)
        session.trouble, session.skipped = trouble, skipped

    def _report(self, round: Round, after: Progress, window: int) -> None:
        log.info(
            "round of %s: %d new episodes, %d steps over %d positions in %.1f s; %s",
            *(self._model, after.episodes - round.before.episodes, round.steps, window),
            *(round.seconds, ", ".join(f"{n} {loss:.3f}" for n, loss in after.losses.items())),
        )
        self.session.chart({})


def _mean(results: list[dict[str, float]]) -> dict[str, float]:
    names = results[0] if results else {}
    return {name: round(float(np.mean([each[name] for each in results])), 5) for name in names}

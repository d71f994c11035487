"""One round of training: from the replay store to a network's next weights."""

import logging
import math
import threading
import time
from collections import deque
from itertools import islice
from typing import Any

import numpy as np

from broker.wire.episodes import CheckedEpisode, decode_episode
from broker.wire.errors import BadRequest, brief
from broker.wire.signature import Signature
from workers.games import Game
from workers.process.pulse import beat
from workers.training.algorithm import Algorithm
from workers.training.checkpoint import Progress
from workers.training.learner import Learner
from workers.training.outliers import OutlierFilter
from workers.training.probe import Probe
from workers.training.replay import ReplayStore, Totals
from workers.training.settings import TrainerSettings
from workers.training.window import Window, symmetries_for

log = logging.getLogger(__name__)

_SCREENED_TOGETHER = 256  # episodes


class Rounds:
    """Keeps the window from one round to the next, so each episode is read from disk once."""

    def __init__(
        self,
        store: ReplayStore,
        signature: Signature,
        game: Game[Any] | None,
        algorithm: Algorithm,
        settings: TrainerSettings,
    ) -> None:
        for name, spec in signature.inputs.items():
            if spec.size is None or spec.dtype in ("str", "bytes"):
                raise BadRequest(f"training needs numbers of a fixed shape; {name!r} is {spec}")
        symmetries = symmetries_for(game, signature) if algorithm.augment else None
        self.window = Window(signature, algorithm.extras, symmetries)
        self.step, self.busy_seconds = 0, 0.0  # for the heartbeat, so they move during a round
        self.set_aside, self.set_aside_reason = 0, ""  # how many episodes, and why the last was
        self._screen = OutlierFilter(algorithm)
        self._read = 0  # positions, with those set aside
        self._gaps: deque[range] = deque()  # where in that count these lie
        self._store, self._signature = store, signature
        self._algorithm, self._settings = algorithm, settings
        self._loaded = 0  # the running total of positions up to which the window is filled

    def train(
        self, learner: Learner, before: Progress, totals: Totals, stop: threading.Event
    ) -> Progress | None:
        """Train on all that `totals` counts. None if a stop left no step to take.

        A round that is cut short keeps its steps, and leaves its episodes to the next.
        Its losses are empty if every step overflowed. It takes no step if all was set aside.
        """
        settings, fresh = self._settings, min(totals.positions - before.positions, totals.held)
        self._fill_window(totals, fresh, learner.probe, stop)
        fit = self._fit_among_newest(fresh)
        if not (fit and len(self.window)) and not stop.is_set():
            return Progress(before.steps, totals.episodes, totals.positions, before.losses)
        samples = fit * (settings.reuse or self._algorithm.reuse)
        steps = settings.steps or math.ceil(samples / settings.batch_size)
        random = np.random.default_rng([settings.seed, before.steps, totals.episodes])
        results: list[dict[str, float] | None] = []
        while len(results) < steps and len(self.window) and not stop.is_set():
            beat()
            started = time.monotonic()
            results.append(learner.step(self.window.sample(settings.batch_size, random)))
            self.step = before.steps + len(results)
            self.busy_seconds += time.monotonic() - started
        if not results:
            return None
        had = totals if len(results) == steps else before
        return Progress(before.steps + len(results), had.episodes, had.positions, _mean(results))

    def _fill_window(self, totals: Totals, fresh: int, probe: Probe, stop: threading.Event) -> None:
        size = max(1, min(int(self._algorithm.window(totals.positions, fresh)), totals.held))
        after = max(self._loaded, totals.positions - size)
        bodies, earlier = self._store.bodies(after, totals.positions), self.set_aside
        while group := list(islice(bodies, _SCREENED_TOGETHER)):
            if stop.is_set():
                return
            beat()
            episodes = [decode_episode(body, self._signature, len(body)) for body in group]
            for episode, reason in zip(
                episodes, self._screen.reasons(episodes, probe), strict=True
            ):
                self._take(episode, reason)
            self.window.keep_newest(self._fit_among_newest(size))
        self._loaded = totals.positions
        while self._gaps and self._gaps[0].stop <= self._read - max(size, fresh):
            self._gaps.popleft()
        if count := self.set_aside - earlier:
            log.warning("episodes set aside: %d; the last is %s", count, self.set_aside_reason)

    def _take(self, episode: CheckedEpisode, reason: str | None) -> None:
        start, self._read = self._read, self._read + len(episode.actions)
        if reason is None:
            self.window.append(episode)
        else:
            self._gaps.append(range(start, self._read))
            self.set_aside += 1
            self.set_aside_reason = f"{brief(episode.id)}: {reason}"

    def _fit_among_newest(self, positions: int) -> int:
        """Older positions must not take the place of those set aside: REINFORCE wants none."""
        start = self._read - positions
        return positions - sum(len(range(max(start, gap.start), gap.stop)) for gap in self._gaps)


def _mean(results: list[dict[str, float] | None]) -> dict[str, float]:
    finite = [losses for losses in results if losses is not None]
    if skipped := len(results) - len(finite):
        log.warning("%d of %d steps overflowed and were skipped", skipped, len(results))
    names = finite[0] if finite else {}
    return {name: round(float(np.mean([losses[name] for losses in finite])), 5) for name in names}

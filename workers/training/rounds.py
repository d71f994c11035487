"""One round of training: from the replay store to a network's next weights."""

import logging
import math
import threading
import time
from typing import Any

import numpy as np

from broker.wire.episodes import decode_episode
from broker.wire.errors import BadRequest
from broker.wire.signature import Signature
from workers.games import Game
from workers.process.pulse import beat
from workers.training.algorithm import Algorithm
from workers.training.augment import symmetries_for
from workers.training.checkpoint import Progress
from workers.training.learner import Learner
from workers.training.replay import ReplayStore, Totals
from workers.training.settings import Settings
from workers.training.window import Window

log = logging.getLogger(__name__)


class Rounds:
    """Keeps the window from one round to the next, so each episode is read from disk once."""

    def __init__(
        self,
        store: ReplayStore,
        signature: Signature,
        game: Game[Any] | None,
        algorithm: Algorithm,
        settings: Settings,
    ) -> None:
        for name, spec in signature.inputs.items():
            if spec.size is None or spec.dtype in ("str", "bytes"):
                raise BadRequest(f"training needs numbers of a fixed shape; {name!r} is {spec}")
        symmetries = symmetries_for(game, signature) if algorithm.augment else None
        self.window = Window(signature, algorithm.extras, symmetries)
        self.step, self.busy_seconds = 0, 0.0  # for the heartbeat, so they move during a round
        self._store, self._signature = store, signature
        self._algorithm, self._settings = algorithm, settings
        self._loaded = 0  # the running total of positions up to which the window is filled

    def train(
        self, learner: Learner, before: Progress, totals: Totals, stop: threading.Event
    ) -> Progress | None:
        """Train on all that `totals` counts. None if a stop or an eviction left no step to take.

        A round that is cut short keeps its steps, and leaves its episodes to the next.
        Its losses are empty if every step overflowed.
        """
        settings, fresh = self._settings, min(totals.positions - before.positions, totals.held)
        self._fill_window(totals, fresh, stop)
        samples = fresh * (settings.reuse or self._algorithm.reuse)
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

    def _fill_window(self, totals: Totals, fresh: int, stop: threading.Event) -> None:
        size = max(1, min(int(self._algorithm.window(totals.positions, fresh)), totals.held))
        after = max(self._loaded, totals.positions - size)
        for body in self._store.bodies(after, totals.positions):
            if stop.is_set():
                return
            beat()
            self.window.append(decode_episode(body, self._signature, len(body)))
            self.window.keep_newest(size)
        self._loaded = totals.positions


def _mean(results: list[dict[str, float] | None]) -> dict[str, float]:
    finite = [losses for losses in results if losses is not None]
    if skipped := len(results) - len(finite):
        log.warning("%d of %d steps overflowed and were skipped", skipped, len(results))
    names = finite[0] if finite else {}
    return {name: round(float(np.mean([losses[name] for losses in finite])), 5) for name in names}

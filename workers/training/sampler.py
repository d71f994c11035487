"""Keeping the window in step with the replay store, so that each episode is read from disk once."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

from broker.wire.episodes import CheckedEpisode, decode_episode
from broker.wire.errors import brief
from workers.process.pulse import beat
from workers.training.replay import ReplayStore, Totals
from workers.training.window import Window

log = logging.getLogger(__name__)

_SCREENED_TOGETHER = 256  # episodes

Screen = Callable[[Sequence[CheckedEpisode]], Sequence[str | None]]
"""For each episode, why it must be set aside; None if it is fit to train on."""


class Sampler:
    """size: as `Algorithm.window`. reuse: as `Algorithm.reuse`."""

    def __init__(
        self, store: ReplayStore, window: Window, size: Callable[[int, int], int], reuse: float
    ) -> None:
        self.window, self.reuse = window, reuse
        self.screen: Screen = lambda episodes: [None] * len(episodes)
        self.set_aside, self.set_aside_reason = 0, ""  # how many episodes, and why the last was
        self._store, self._size = store, size
        self._read = 0  # positions, with those set aside
        self._gaps: deque[range] = deque()  # where in that count these lie
        self._loaded = 0  # the running total of positions up to which the window is filled

    def fill(self, totals: Totals, fresh: int, stop: threading.Event) -> int:
        """Take in all that `totals` counts, and say how many of the `fresh` positions are fit."""
        size = max(1, min(int(self._size(totals.positions, fresh)), totals.held))
        after = max(self._loaded, totals.positions - size)
        bodies, earlier = self._store.bodies(after, totals.positions), self.set_aside
        while group := list(islice(bodies, _SCREENED_TOGETHER)):
            if stop.is_set():
                return 0
            beat()
            episodes = [decode_episode(body, self.window.signature, len(body)) for body in group]
            for episode, reason in zip(episodes, self.screen(episodes), strict=True):
                self._take(episode, reason)
            self.window.keep_newest(self._fit_among_newest(size))
        self._loaded = totals.positions
        while self._gaps and self._gaps[0].stop <= self._read - max(size, fresh):
            self._gaps.popleft()
        if count := self.set_aside - earlier:
            log.warning("episodes set aside: %d; the last is %s", count, self.set_aside_reason)
        return self._fit_among_newest(fresh) if len(self.window) else 0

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

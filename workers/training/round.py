"""One round of training: its new episodes, and batches from the window that ends with them."""

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from broker.wire.episodes import CheckedEpisode, Episode, decode_episode
from broker.wire.errors import BadRequest, brief
from broker.wire.tensors import Array, Sparse
from workers.process.pulse import beat
from workers.training.algorithm import Batch
from workers.training.checkpoint import Progress
from workers.training.replay import ReplayStore
from workers.training.sampler import Sampler

_GLIMPSED = 32


class Round:
    """steps: the batches that it has given."""

    def __init__(
        self,
        store: ReplayStore,
        sampler: Sampler,
        before: Progress,
        seed: int,
        stop: threading.Event,
    ) -> None:
        self.before, self.totals = before, store.totals
        self.steps, self._started = 0, time.monotonic()
        self._store, self._sampler, self._stop = store, sampler, stop
        self._random = np.random.default_rng([seed, before.steps, self.totals.episodes])
        self._is_cut_short = False

    @cached_property
    def episodes(self) -> list[Episode]:
        """The new ones, whole and in the order in which they were stored."""
        return list(map(_as_pushed, self._decoded()))

    def glimpse(self) -> list[CheckedEpisode]:
        """The first few of the new episodes."""
        return list(islice(self._decoded(), _GLIMPSED))

    def batches(self, size: int, steps: int | None = None) -> Iterator[Batch]:
        """Random positions of the window: `steps` batches, or else `reuse` for each new one."""
        check_count("a batch's size", size)
        if steps is not None:
            check_count("steps", steps)
        steps = steps or math.ceil(self.positions * self._sampler.reuse / size)
        end = self.steps + max(1, steps)
        while self.positions and self.steps < end and not self._stop.is_set():
            beat()
            self.steps += 1
            yield self._sampler.window.sample(size, self._random)
        self._is_cut_short = self.steps < end and self._stop.is_set()

    @cached_property
    def positions(self) -> int:
        """How many new ones there are to train on."""
        fresh = min(self.totals.positions - self.before.positions, self.totals.held)
        return self._sampler.fill(self.totals, fresh, self._stop)

    def newest(self, size: int) -> Batch:
        """Random positions from among the new ones alone."""
        among = self.positions
        return self._sampler.window.sample(size, self._random, among)

    @property
    def seconds(self) -> float:
        """Since it began, for a loop may work on whole episodes, or on after its batches."""
        return time.monotonic() - self._started

    @property
    def progress(self) -> Progress:
        """With this round. One that a stop cut short leaves its episodes to the next."""
        had = self.before if self._is_cut_short else self.totals
        steps = self.before.steps + self.steps
        return replace(self.before, steps=steps, episodes=had.episodes, positions=had.positions)

    def _decoded(self) -> Iterator[CheckedEpisode]:
        signature = self._sampler.window.signature
        for body in self._store.bodies(self.before.positions, self.totals.positions):
            yield decode_episode(body, signature, len(body))


def check_count(name: str, number: object, least: int = 1) -> None:
    if not isinstance(number, int | np.integer) or number < least:
        raise BadRequest(f"{name}: expected a whole number from {least} up, got {brief(number)}")


def _as_pushed(episode: CheckedEpisode) -> Episode:
    """With arrays of its own, since those that were decoded cannot be written to."""
    observations = {name: rows.copy() for name, rows in episode.observations.items()}
    policies, legal = episode.policies, episode.legal
    return Episode(
        next(iter(observations.values())) if len(observations) == 1 else observations,
        episode.actions.copy(),
        episode.returns.copy(),
        policies and list(zip(_rows(policies), _rows(policies, policies.values), strict=True)),
        legal and _rows(legal),
        episode.version,
        {name: extra.copy() for name, extra in episode.extras.items()},
    )


def _rows(sparse: Sparse, values: Array | None = None) -> list[Array]:
    return np.split((sparse.indices if values is None else values).copy(), sparse.offsets[1:-1])

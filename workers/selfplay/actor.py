"""The self-play role: a low-priority client that turns the current version into episodes."""

import logging
import threading
import time
from collections import deque
from contextlib import closing
from typing import Any

from broker import BadRequest, Client, Episode, FleetError, ModelInfo, Overloaded
from broker.client.pipeline import Pipeline
from broker.connection.backoff import UntilStopped
from broker.registry.catalog import SEARCHES
from broker.registry.directory import Directory
from broker.registry.presence import stats_of
from broker.registry.stats import TrainerStats
from broker.wire.errors import AccessDenied, Disconnected
from broker.wire.signature import Signature
from workers.games import Game
from workers.games.fingerprint import fingerprint
from workers.players.remote import RemoteNetwork
from workers.process.pulse import beat
from workers.report.snapshot import is_behind
from workers.runs.rules import OtherRules, marked_id
from workers.selfplay.cache import EvaluationCache
from workers.selfplay.pool import ActorSettings, GamePool
from workers.selfplay.showcase import Showcase
from workers.selfplay.stats import ActorStats

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.2  # between looks at the fleet's state, and at the stop signal
_LOG_SECONDS = 30
_FIRST_PUSH_SECONDS, _LONGEST_PUSH_SECONDS = 2, 64  # a stop signal waits for a push
_FATAL = (BadRequest, AccessDenied)
_OPPONENT_STRIDE, _OPPONENT_AGE = 4, 2


class Actor:
    def __init__(
        self,
        fleet: Client,
        info: ModelInfo,
        game: Game[Any],
        plan: ActorSettings,
        stop: threading.Event,
    ) -> None:
        self.totals = ActorStats(game.sides, game.graded)
        self._fleet, self._model, self._game = fleet, info.name, game
        self._plan, self._stop, self._backoff = plan, stop, UntilStopped(stop)
        self._rules = fingerprint(game)
        self._told = SEARCHES.get(plan.algorithm or "")  # any other algorithm is the run's own
        self._pipeline = Pipeline(fleet, info.name, "low", _LOOK_SECONDS)
        self._pool = GamePool(game, plan, self.totals)
        self._showcase = Showcase(fleet.lookup.transport, info.name, game)
        self._directory = Directory(fleet.lookup.transport, fleet.timeout, all_shards=False)
        self._unsent: deque[tuple[str, Episode]] = deque()  # an id makes a resend count once
        self._next_look, self._next_log = 0.0, time.monotonic() + _LOG_SECONDS
        self._push_seconds = _FIRST_PUSH_SECONDS
        self._said_waiting: str | None = None
        self._followed: tuple[Signature, str | None, int | None] | None = None
        self._follow(info)

    @property
    def done(self) -> bool:
        return self.totals.games == self._plan.games and not self._unsent

    def run(self) -> None:
        """Play until stopped or done. Finished games are sent; those in progress are dropped."""
        with closing(self._pipeline):
            while not (self._stop.is_set() or self.done):
                self.step()
        try:
            self._send_episodes()
        except FleetError as error:
            log.warning("%d finished games could not be sent: %s", len(self._unsent), error)
        log.info("played %s", self.totals)

    def step(self) -> None:
        """Act on one answer, or wait a moment. Raises only what trying again cannot mend."""
        beat()
        try:
            if time.monotonic() >= self._next_look:
                self._look()
            self._play()
        except _FATAL:
            raise
        except Overloaded as error:
            self._hold(str(error))
            self._stop.wait(_LOOK_SECONDS)
        except FleetError as error:
            self._backoff.wait(error)

    def _play(self) -> None:
        if not self.totals.waiting:
            self._pool.start_searches(self._current, self._past)
        self._send_episodes()
        if not self._pool.busy:
            self._stop.wait(_LOOK_SECONDS)
        elif (finished := self._pool.advance(self._pipeline)) is not None:
            self._backoff.reset()
            encoding = self._current.network.encoding
            for trajectory in finished:
                self._showcase.offer(trajectory)
                if episode := trajectory.episode(self._game.board_shape, self._pool.searching):
                    guessed = self._pool.searching and self._told is None
                    self._unsent.append(
                        (marked_id(self._rules, guessed), encoding.episode(episode))
                    )

    def _send_episodes(self) -> None:
        while self._unsent:
            id, episode = self._unsent[0]
            try:
                self._fleet.push_episode(self._model, episode, id=id, timeout=self._push_seconds)
            except Disconnected:  # the link may only be slow
                self._push_seconds = min(2 * self._push_seconds, _LONGEST_PUSH_SECONDS)
                raise
            self._unsent.popleft()
        self._push_seconds = _FIRST_PUSH_SECONDS

    def _look(self) -> None:
        info = self._directory.info(self._model)
        self._follow(info)
        if self.totals.waiting:
            self._send_episodes()  # no more games while these have nowhere to go
        self._hold(why_wait(info))
        self._next_look = time.monotonic() + _LOOK_SECONDS
        if self._next_look > self._next_log:
            self._next_log, self._said_waiting = self._next_look + _LOG_SECONDS, None
            log.info("%s", self.totals)

    def _follow(self, info: ModelInfo) -> None:
        def network(version: int | None) -> EvaluationCache:
            remote = RemoteNetwork(self._pipeline, info, self._game, version, approximate=True)
            return EvaluationCache(remote)

        if info.rules not in (None, self._rules):
            raise OtherRules(self._model, str(info.rules), self._game.name, self._rules)
        opponent = past_opponent(info)
        followed = (info.signature, info.planes, opponent)
        if self._followed != followed:  # a network remembers what it has probed
            self._followed = followed
            self._current = network(None)
            self._past = None if opponent is None else network(opponent)
        for cache in filter(None, (self._current, self._past)):
            cache.deterministic, cache.network.softmax = info.deterministic, info.softmax
        # A model names no algorithm before its trainer starts, and for a moment after a wipe.
        algorithm = self._plan.algorithm or info.algorithm
        searching = info.search if self._told is None else self._told
        if searching is not None and searching != self._pool.searching:
            self._pool.searching = searching
            log.info("playing for %r, %s search", algorithm, "with" if searching else "without")

    def _hold(self, reason: str | None) -> None:
        """Begin no search while there is a reason. A trainer that sets the pace fills no log."""
        self.totals.waiting = reason
        if reason and reason != self._said_waiting:
            self._said_waiting = reason
            log.info("waiting: %s", reason)


def past_opponent(info: ModelInfo) -> int | None:
    """The earlier version to play against: the newest fourth one, at least two behind `current`.

    A worker holds few versions and pays for each load, so the choice seldom changes, and every
    actor makes the same one. While there is no such version, the oldest one serves.
    """
    current = info.labels["current"]
    older = sorted(number for number in info.versions if number < current)
    spaced = [n for n in older if n % _OPPONENT_STRIDE == 0 and n <= current - _OPPONENT_AGE]
    return spaced[-1] if spaced else min(older, default=None)


def why_wait(info: ModelInfo) -> str | None:
    """A trainer that is starting has yet to say which game and algorithm it is for."""
    trainers = stats_of(info.members, TrainerStats).values()
    if trainers and all(trainer.settled is False for trainer in trainers):
        return "the trainer is starting"
    if any(is_behind(trainer, info.episode_backlog) for trainer in trainers):
        return "the trainer is behind"
    return None

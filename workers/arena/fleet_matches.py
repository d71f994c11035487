"""Where the arena's matches are played: on the fleet, at low priority, with the cost counted."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from broker import Client, ModelError, UnknownVersion
from broker.registry.directory import ModelInfo
from broker.registry.pins import Pin
from broker.registry.presence import stats_of
from broker.registry.stats import WorkerStats
from workers.arena.ledger import Entrant
from workers.arena.match import Match
from workers.arena.openings import any_openings
from workers.arena.schedule import Allowance
from workers.games import Game
from workers.players.alphabeta import is_affordable
from workers.players.players import (
    AlphaBetaPlayer,
    NetworkPlayer,
    PolicySampler,
    Strategy,
    find_anchor,
)
from workers.players.remote import RemoteEvaluation, RemoteNetwork
from workers.process.pulse import beat
from workers.search.evaluation import Leaves
from workers.search.search import compile_kernels

_LOAD_SECONDS = 0.5  # what it may cost one worker to load a version
_BENCH_SECONDS = 60.0


class Interrupted(Exception):
    """The arena was told to stop. Half a match would favour short games, so it is dropped."""


def warm_up(game: Game[Any]) -> None:
    """Compile the kernels now, so that no match is charged for it."""
    compile_kernels(game)
    is_affordable(game, 1)


class FleetMatches:
    def __init__(
        self, fleet: Client, model: str, game: Game[Any], seed: int | None, stop: threading.Event
    ) -> None:
        self._fleet, self._model, self._game, self._stop = fleet, model, game, stop
        self._rng = np.random.default_rng(seed)
        self._benched: dict[str, float] = {}
        self._payers: Sequence[Allowance] = ()
        self._worker_seconds, self._own_seconds = 0.0, time.process_time()
        self._loaded: set[str] = set()
        self._is_affordable = cache(partial(is_affordable, game))

    def can_play(self, entrant: Entrant) -> bool:
        """So that none holds up the others: False for an anchor that is too slow at this game,
        and for a while after a version has failed."""
        if isinstance(anchor := find_anchor(entrant.key), AlphaBetaPlayer):
            return self._is_affordable(anchor.depth)
        now = time.monotonic()
        self._benched = {key: until for key, until in self._benched.items() if until > now}
        return entrant.key not in self._benched

    def match(self, player: Entrant, opponent: Entrant, seed: int | None = None) -> Match:
        """A match of no games yet, for `play`."""
        info, seed = self._fleet.info(self._model), self._seed() if seed is None else seed
        return Match(self._game, self._seat(player, info), self._seat(opponent, info), 0, seed)

    def sampled_match(self, player: Entrant, opponent: Entrant) -> Match:
        """The same, between samples of two versions' policies, with independent openings."""
        info = self._fleet.info(self._model)
        first, second = (self._seat(entrant, info, sampled=True) for entrant in (player, opponent))
        return Match(self._game, first, second, 0, self._seed(), draw=any_openings)

    @contextmanager
    def pinning(self, *entrants: Entrant) -> Iterator[None]:
        """A fast trainer would prune a version before its match was over."""
        with ExitStack() as pins:
            for number in (e.version for e in entrants if e.version is not None):
                pins.enter_context(Pin(self._fleet.lookup.transport, self._model, number))
            yield

    def play(
        self, match: Match, games: int, meanwhile: Callable[[], object] = lambda: None
    ) -> None:
        """meanwhile: is called between moves, for what cannot wait for the end of a long match."""
        match.games += games
        while match.advance():
            beat()
            if self._stop.is_set():
                raise Interrupted
            meanwhile()

    @contextmanager
    def charging(self, *payers: Allowance) -> Iterator[None]:
        """Each pays for this process's time, and for what the workers' is reckoned to be."""
        self._settle()
        outer, self._payers, self._loaded = (self._payers, self._loaded), payers, set()
        try:
            yield
        finally:
            self._settle()
            self._payers, self._loaded = outer

    def _settle(self) -> None:
        now = time.process_time()
        for payer in self._payers:
            payer.spend(now - self._own_seconds + self._worker_seconds)
        self._worker_seconds, self._own_seconds = 0.0, now

    def _seed(self) -> int:
        return int(self._rng.integers(2**63))

    def _seat(self, entrant: Entrant, info: ModelInfo, sampled: bool = False) -> Strategy:
        if anchor := find_anchor(entrant.key):
            return anchor
        workers = stats_of(info.members, WorkerStats).values()
        busy, rows = sum(w.busy_seconds for w in workers), sum(w.rows for w in workers)
        if entrant.key not in self._loaded:
            self._loaded.add(entrant.key)
            self._worker_seconds += _LOAD_SECONDS * sum(w.digest != entrant.digest for w in workers)
        network = RemoteNetwork(
            self._fleet, info, self._game, version=entrant.version, priority="low"
        )

        def evaluate(leaves: Leaves) -> RemoteEvaluation:
            beat()  # a move for every board may take thousands of these
            self._worker_seconds += len(leaves.planes) * busy / max(rows, 1)
            return network(leaves)

        def bench() -> None:
            self._benched[entrant.key] = time.monotonic() + _BENCH_SECONDS

        if sampled:
            return _Watched(PolicySampler(entrant.name, evaluate), bench)
        return _Watched(NetworkPlayer(entrant.name, evaluate, entrant.simulations or 0), bench)


class _Watched:
    """A player that reports when a failure is its own version's fault."""

    def __init__(self, player: Strategy, on_fault: Callable[[], None]) -> None:
        self.name, self._player, self._on_fault = player.name, player, on_fault

    def moves(
        self,
        game: Game[Any],
        states: Sequence[Any],
        rng: np.random.Generator,
        moves_left: Sequence[int] | None = None,
    ) -> list[int]:
        try:
            return self._player.moves(game, states, rng, moves_left)
        except (ModelError, UnknownVersion) as error:
            self._on_fault()
            raise type(error)(f"version {self.name} cannot play: {error}") from error

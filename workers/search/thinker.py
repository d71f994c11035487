"""The search of one game, move after move: against a clock, and on the opponent's time."""

import logging
import math
import threading
import time
from typing import Any

import numpy as np

from broker import FleetError, Overloaded, Timeout, Unavailable
from workers.games import Game
from workers.games.outcomes import roll
from workers.search import tree
from workers.search.analysis import Analysis, analyse
from workers.search.evaluation import Evaluate
from workers.search.kept import Effort, KeptTree
from workers.search.search import indifferent

log = logging.getLogger(__name__)

FEWEST_NODES = 2_000
_SHORTENING = 20_000  # simulations, at the least, for a shorter proof when on the clock
_RETRY_SECONDS = 0.05


class Thinker:
    """One call at a time. nodes: the most that its tree holds. timed: for use on the clock."""

    def __init__(
        self, game: Game[Any], evaluate: Evaluate, timed: Evaluate, nodes: int, in_flight: int
    ) -> None:
        self._game, self._nodes, self._in_flight = game, nodes, in_flight
        self._evaluate, self._timed = evaluate, timed
        self._tree: KeptTree | None = None
        self._pondering: tuple[threading.Thread, threading.Event] | None = None

    def think(self, state: Any, effort: Effort, moves_left: int | None, hurry: bool) -> Analysis:
        """With `hurry`, it does not look into a move that is forced.

        On the clock, a network's failure is raised only if there is no search to move from.
        """
        self.rest()
        state = self._game.snapshot(state)
        if effort.simulations == 0:  # the bare policy
            bare = KeptTree(self._game, state, self._evaluate, 1, moves_left, 1, bare=True)
            bare.require_movers()
            return analyse(bare, self._search(bare, effort))
        began, kept = time.monotonic(), self._reach(state, moves_left)
        kept.require_movers()
        if hurry and np.count_nonzero(~(kept.moves["exact"] < -1)) == 1:
            effort = effort._replace(simulations=0 if kept.here["visits"] > 1 else 1)
        spent = self._search(kept, effort, renew_until=(began + effort.deadline) / 2)
        if kept.is_outdated and time.monotonic() < (began + effort.deadline) / 2:
            kept = self._reach(state, moves_left)
            spent = self._search(kept, effort)
        spent += self._shorten(kept, effort._replace(simulations=effort.simulations - spent))
        return analyse(kept, spent)

    def ponder(self, state: Any, moves_left: int | None) -> None:
        """Search on a thread until the next call."""
        self.rest()
        stop = threading.Event()

        def run() -> None:
            try:
                self._search(self._reach(state, moves_left), Effort(stop=stop))
            except Exception as error:  # the next move meets it again, and can report it
                log.debug("stopped pondering: %s", error)
                self._tree = self._tree if isinstance(error, FleetError) else None

        self._pondering = threading.Thread(target=run, name="ponder", daemon=True), stop
        self._pondering[0].start()

    def rest(self) -> None:
        if self._pondering:
            thread, stop = self._pondering
            stop.set()
            thread.join()
            self._pondering = None

    def forget(self) -> None:
        self.rest()
        self._tree = None

    def _reach(self, state: Any, moves_left: int | None) -> KeptTree:
        if not self._tree or self._tree.is_outdated or not self._tree.follow(state, moves_left):
            self._tree = None  # so that two are never held
            self._tree = self._plant(state, self._nodes, moves_left)
        return self._tree

    def _plant(self, state: Any, nodes: int, moves_left: int | None) -> KeptTree:
        return KeptTree(self._game, state, self._evaluate, nodes, moves_left, self._in_flight)

    def _search(self, kept: KeptTree, effort: Effort, renew_until: float = 0.0) -> int:
        """Returns the simulations. Until `renew_until`, a new version ends it."""
        before, warned = kept.simulations, False
        kept.resume(self._timed if effort.is_timed else self._evaluate)
        while not (kept.is_outdated and time.monotonic() < renew_until):
            try:
                if not kept.step(effort, effort.simulations + before - kept.simulations):
                    break
            except FleetError as error:
                passing = isinstance(error, Overloaded | Timeout | Unavailable)
                if not (passing and effort.is_timed and kept.here["visits"] > 1):
                    self._tree = self._tree if passing else None
                    raise
                if not warned:
                    log.warning("%s; trying again, or else moving from the search so far", error)
                warned = True
                time.sleep(max(0, min(_RETRY_SECONDS, effort.seconds_left())))
            except BaseException:  # it may have been left half grown
                self._tree = None
                raise
        return kept.simulations - before

    def _shorten(self, kept: KeptTree, effort: Effort) -> int:
        """The first proof of a win or a loss may not be the shortest, so search under a cap that
        is below it. Returns the simulations."""
        most = effort.simulations
        if effort.is_timed:
            most = min(most, max(_SHORTENING, kept.here["visits"]))
        spent, plies, here = 0, math.inf, kept.here
        while here["solved"] and abs(here["floor"]) > 1 and 2 < here["plies"] < plies:
            if len(self._game.sides) > 2 or spent >= most or effort.seconds_left() <= 0:
                break
            plies = int(here["plies"])
            capped = self._plant(kept.state, max(FEWEST_NODES, self._nodes // 4), plies - 1)
            try:
                spent += self._search(capped, effort._replace(simulations=most - spent))
            except FleetError:  # the proof in hand will do
                break
            found, known = capped.moves["exact"], kept.moves["exact"]
            np.copyto(known, found, where=(abs(found) > 1) & ~(abs(known) >= abs(found)))
            tree.solve(kept.nodes, kept.edges, kept.values, kept.root)
            if capped.here["floor"] > 1:  # the next moves must follow this proof
                self._tree = capped
        return spent


def compile_thinker(game: Game[Any]) -> None:
    """Do now what would cost the first move its clock."""
    state, _ = roll(game, game.initial(), np.random.default_rng(0))
    if game.outcome(state) is None:
        kept = KeptTree(game, state, indifferent, FEWEST_NODES, None, 1)
        while kept.step(Effort(), 4 - kept.simulations):
            pass
        kept.follow(state, None)
        tree.solve(kept.nodes, kept.edges, kept.values, kept.root)
        game.play(state, analyse(kept, 0).moves[0].action)
        if not kept.requests:
            kept.prune()

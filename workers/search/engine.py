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
from workers.search.reused_tree import Limits, ReusedTree
from workers.search.search import indifferent

log = logging.getLogger(__name__)

FEWEST_NODES = 2_000
_SHORTENING = 20_000  # simulations, at the least, for a shorter proof when on the clock
_RETRY_SECONDS = 0.05
_LONGEST_PONDER = 300  # seconds: an opponent may never come back


class Engine:
    """One call at a time. nodes: the most that its tree holds. timed: for use on the clock."""

    def __init__(
        self, game: Game[Any], evaluate: Evaluate, timed: Evaluate, nodes: int, in_flight: int
    ) -> None:
        self._game, self._nodes, self._in_flight = game, nodes, in_flight
        self._evaluate, self._timed = evaluate, timed
        self._tree: ReusedTree | None = None
        self._pondering: tuple[threading.Thread, threading.Event] | None = None

    def search(self, state: Any, limits: Limits, moves_left: int | None, hurry: bool) -> Analysis:
        """With `hurry`, it does not look into a move that is forced.

        On the clock, a network's failure is raised only if there is no search to move from.
        """
        self.stop()
        state = self._game.copy_state(state)
        if limits.simulations == 0:  # the bare policy
            bare = ReusedTree(self._game, state, self._evaluate, 1, moves_left, 1, bare=True)
            bare.require_movers()
            return analyse(bare, self._search(bare, limits))
        began, reused = time.monotonic(), self._reach(state, moves_left)
        reused.require_movers()
        if hurry and np.count_nonzero(~(reused.moves["exact"] < -1)) == 1:
            limits = limits._replace(simulations=0 if reused.here["visits"] > 1 else 1)
        spent = self._search(reused, limits, renew_until=(began + limits.deadline) / 2)
        if reused.is_outdated and time.monotonic() < (began + limits.deadline) / 2:
            reused = self._reach(state, moves_left)
            spent = self._search(reused, limits)
        spent += self._shorten(reused, limits._replace(simulations=limits.simulations - spent))
        return analyse(reused, spent)

    def ponder(self, state: Any, moves_left: int | None) -> None:
        """Search on a thread until the next call, or for some minutes."""
        self.stop()
        stop = threading.Event()
        limits = Limits(deadline=time.monotonic() + _LONGEST_PONDER, stop=stop)

        def run() -> None:
            try:
                self._search(self._reach(state, moves_left), limits)
            except Exception as error:  # the next move meets it again, and can report it
                log.debug("stopped pondering: %s", error)
                self._tree = self._tree if isinstance(error, FleetError) else None

        self._pondering = threading.Thread(target=run, name="ponder", daemon=True), stop
        self._pondering[0].start()

    def stop(self) -> None:
        if self._pondering:
            thread, stop = self._pondering
            stop.set()
            thread.join()
            self._pondering = None

    def forget(self) -> None:
        self.stop()
        self._tree = None

    def _reach(self, state: Any, moves_left: int | None) -> ReusedTree:
        if not self._tree or self._tree.is_outdated or not self._tree.follow(state, moves_left):
            self._tree = None  # so that two are never held
            self._tree = self._plant(state, self._nodes, moves_left)
        return self._tree

    def _plant(self, state: Any, nodes: int, moves_left: int | None) -> ReusedTree:
        return ReusedTree(self._game, state, self._evaluate, nodes, moves_left, self._in_flight)

    def _search(self, reused: ReusedTree, limits: Limits, renew_until: float = 0.0) -> int:
        """Returns the simulations. Until `renew_until`, a new version ends it."""
        before, warned = reused.simulations, False
        reused.resume(self._timed if limits.is_timed else self._evaluate)
        while not (reused.is_outdated and time.monotonic() < renew_until):
            try:
                if not reused.step(limits, limits.simulations + before - reused.simulations):
                    break
            except FleetError as error:
                passing = isinstance(error, Overloaded | Timeout | Unavailable)
                if not (passing and limits.is_timed and reused.here["visits"] > 1):
                    self._tree = self._tree if passing else None
                    raise
                if not warned:
                    log.warning("%s; trying again, or else moving from the search so far", error)
                warned = True
                time.sleep(max(0, min(_RETRY_SECONDS, limits.seconds_left())))
            except BaseException:  # it may have been left half grown
                self._tree = None
                raise
        return reused.simulations - before

    def _shorten(self, reused: ReusedTree, limits: Limits) -> int:
        """The first proof of a win or a loss may not be the shortest, so search under a cap that
        is below it. Returns the simulations."""
        most = limits.simulations
        if limits.is_timed:
            most = min(most, max(_SHORTENING, reused.here["visits"]))
        spent, plies, here = 0, math.inf, reused.here
        while here["solved"] and abs(here["floor"]) > 1 and 2 < here["plies"] < plies:
            if len(self._game.sides) > 2 or spent >= most or limits.seconds_left() <= 0:
                break
            plies = int(here["plies"])
            capped = self._plant(reused.state, max(FEWEST_NODES, self._nodes // 4), plies - 1)
            try:
                spent += self._search(capped, limits._replace(simulations=most - spent))
            except FleetError:  # the proof in hand will do
                break
            found, known = capped.moves["exact"], reused.moves["exact"]
            np.copyto(known, found, where=(abs(found) > 1) & ~(abs(known) >= abs(found)))
            tree.solve(reused.nodes, reused.edges, reused.values, reused.root)
            if capped.here["floor"] > 1:  # the next moves must follow this proof
                self._tree = capped
        return spent


def compile_engine(game: Game[Any]) -> None:
    """Do now what would cost the first move its clock."""
    state, _ = roll(game, game.initial(), np.random.default_rng(0))
    if game.outcome(state) is None:
        reused = ReusedTree(game, state, indifferent, FEWEST_NODES, None, 1)
        while reused.step(Limits(), 4 - reused.simulations):
            pass
        reused.follow(state, None)
        tree.solve(reused.nodes, reused.edges, reused.values, reused.root)
        game.play(state, analyse(reused, 0).moves[0].action)
        if not reused.requests:
            reused.prune()

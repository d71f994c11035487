"""A tournament player, for the referee of the Bologna Tablut tournament."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from typing import TypeVar

import numpy as np

from broker import BadRequest, Overloaded, Timeout, Unavailable, UnknownModel
from workers.arena.terminal import find_side
from workers.bridges.referee import PORTS, Announcement, Referee
from workers.games.compiled import Position
from workers.games.tablut import Tablut
from workers.options.tools import CompeteOptions
from workers.players.alphabeta import deepen
from workers.players.loading import PlayerLoader
from workers.players.player import Player, all_threads
from workers.players.players import Strategy, find_anchor

log = logging.getLogger(__name__)

T = TypeVar("T")
_WARM_UP_SECONDS = 120  # after that, the player goes on loading while the game starts
_LONGEST_CLOCK = 86_400
_CONNECT_SECONDS = 30


class Competitor:
    """Moves within `seconds`. Alpha-beta plays only where there is no search to move from.

    `find_player` is called on a thread, and again at each move until it has succeeded.
    """

    def __init__(
        self, find_player: Callable[[], Player | Strategy], seconds: float, simulations: int | None
    ) -> None:
        self._game, self._rng = Tablut(), np.random.default_rng()
        self._find_player, self._simulations = find_player, simulations
        self._finding: Future[Player | Strategy] | None = None
        self._seconds = seconds
        self._reserve = min(0.2 + seconds / 40, seconds / 2)  # for the wire, and a busy machine
        self._history: list[Position] = []

    def warm_up(self) -> None:
        """Compile and load before the clock runs. Raises if the player is badly named."""
        game, state = self._game, self._game.from_board(self._game.start, 0)
        game.play(state, deepen(game, state, self._rng, deadline=0).action)
        try:
            self._player(_WARM_UP_SECONDS)
        except (Overloaded, Timeout, Unavailable, UnknownModel, TimeoutError) as error:
            log.warning("%s; alpha-beta plays until the player is ready", error)

    def play(self, referee: Referee, side: int) -> int | None:
        """One game. Returns its outcome for White, or None if the referee announced none."""
        while (announcement := referee.receive()) and announcement.outcome is None:
            deadline = time.monotonic() + self._seconds - self._reserve
            state = self._follow(announcement)
            if announcement.to_move == side and self._game.outcome(state) is None:
                action, reason = self._choose(state, deadline)
                move = self._game.format_move(state, action)
                origin, arrival = move.split("-")
                referee.move(origin, arrival, side)
                log.info("%s (%s)", move, reason)
        return announcement.outcome if announcement else None

    def _follow(self, announcement: Announcement) -> Position:
        """The state, with the history that the referee keeps to itself."""
        game, rows, mover = self._game, announcement.rows, announcement.to_move or 0
        bare = game.from_board(rows, mover)
        # Positions from before a capture cannot come back. This one may have been sent before.
        self._history = [
            earlier
            for earlier in self._history
            if _pieces(earlier) == _pieces(bare) and earlier != bare
        ]
        state = game.from_board(rows, mover, self._history)
        self._history.append(bare)
        return state

    def _choose(self, state: Position, deadline: float) -> tuple[int, str]:
        try:
            player = self._player((deadline - time.monotonic()) / 2)
            seconds = max(deadline - time.monotonic(), 1e-3)
            if isinstance(player, Player):
                return self._search(player, state, seconds)
            moving = _in_background(lambda: player.moves(self._game, [state], self._rng))
            return moving.result(seconds / 2)[0], player.name
        except Exception as error:  # a lost game is worse than any fault
            reason = f"alpha-beta: {str(error) or 'too deep for the clock'}"
        return deepen(self._game, state, self._rng, deadline + self._reserve / 4).action, reason

    def _search(self, player: Player, state: Position, seconds: float) -> tuple[int, str]:
        action = player.move(state, seconds=seconds, simulations=self._simulations)
        assert player.last
        found, visits = player.last, sum(move.visits for move in player.last.moves)
        if plies := found.moves[0].plies:
            return action, f"{'wins' if found.value > 0 else 'loses'} in {plies}"
        if not (visits or found.proven):
            raise TimeoutError("the network has not answered")
        return action, f"{found.simulations} simulations, {visits} in all, value {found.value:+.2f}"

    def _player(self, patience: float) -> Player | Strategy:
        if not self._finding or (self._finding.done() and self._finding.exception()):
            self._finding = _in_background(self._find_player)
        try:
            return self._finding.result(max(patience, 0))
        except TimeoutError:
            raise TimeoutError("the player is still loading") from None


def _in_background(task: Callable[[], T]) -> Future[T]:
    """On a thread that the process does not wait for, as it would for an executor's."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _pieces(state: Position) -> int:
    return int(np.count_nonzero(state.array()[:81]))


def compete(options: CompeteOptions) -> None:
    game, seconds = Tablut(), options.seconds
    side = find_side(game, options.role)
    if not 0 < seconds <= _LONGEST_CLOCK:
        raise BadRequest(f"SECONDS must be above 0 and at most {_LONGEST_CLOCK}, not {seconds}")
    timeout = min(seconds / 3, 3.0)  # so that a silent fleet leaves most of the clock
    place = (options.redis, options.namespace, options.threads or all_threads(), timeout)
    more = (options.data_dir, options.redis_first, options.planes)
    with PlayerLoader(options.model, *place, *more) as loader:

        def find_player() -> Player | Strategy:
            if anchor := find_anchor(options.player):
                return anchor
            player = loader.open(options.player, game, follow=True, ponder=options.ponder)
            player.warm_up()
            return player

        competitor = Competitor(find_player, seconds, options.simulations)
        competitor.warm_up()  # the referee waits minutes for a connection, but not for a move
        port = options.port or PORTS[side]
        with closing(Referee(options.host, port, _CONNECT_SECONDS)) as referee:
            referee.introduce(options.name)
            outcome = competitor.play(referee, side)
    if outcome is None:
        print("The referee hung up with no result, as it does when a side runs out of time.")
    else:
        print(f"{game.sides[outcome < 0].capitalize()} wins." if outcome else "It is a draw.")

"""A tournament player: the network's search when it answers in time, alpha-beta when not."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from broker import BadRequest, Overloaded, Timeout, Unavailable, UnknownModel
from workers.arena.terminal import find_side
from workers.bridges.referee import PORTS, Announcement, Referee
from workers.games.compiled import Position
from workers.games.tablut import Tablut
from workers.options.tools import CompeteOptions
from workers.players.alphabeta import deepen
from workers.players.loading import PlayerLoader
from workers.players.players import NetworkPlayer, Strategy
from workers.process.cores import available_cores
from workers.search.search import TIMED, search_until

log = logging.getLogger(__name__)

T = TypeVar("T")
_WARM_UP_SECONDS = 20  # after that, the player goes on loading while the game starts
_LEAST_WAIT_SECONDS = 3  # enough to hear of a bad name
_FEWEST_SIMULATIONS = 32  # a search cut shorter than this is worse than alpha-beta
_LONGEST_CLOCK = 86_400
_CONNECT_SECONDS = 30
_MOST_USEFUL_THREADS = 4  # for the few dozen leaves that one tree gives at a time


class Competitor:
    """Moves within `seconds`, whatever the player does.

    The player thinks on a thread of its own, so that nothing it waits for can hold up a move.
    `find_player` is called there, and again after each failure.
    """

    def __init__(
        self, find_player: Callable[[], Strategy], seconds: float, simulations: int
    ) -> None:
        self._game, self._rng = Tablut(), np.random.default_rng()
        self._find_player = find_player
        self._player: Strategy | None = None
        self._thought: Future[Any] | None = None
        self._seconds = seconds
        self._reserve = min(0.3 + seconds / 30, seconds / 2)  # for the wire, and a busy machine
        self._settings = replace(TIMED, simulations=simulations)
        self._history: list[Position] = []

    def warm_up(self) -> None:
        """Compile and load before the clock runs. Raises if the player is badly named."""
        game, deadline = self._game, time.monotonic() + _WARM_UP_SECONDS
        state = game.from_board(game.start, 0)
        game.play(state, deepen(game, state, self._rng, deadline=0).action)

        def rehearse(player: Strategy) -> int:
            return player.moves(game, [state], self._rng)[0]

        try:
            self._start(rehearse).result(max(deadline - time.monotonic(), _LEAST_WAIT_SECONDS))
        except (Overloaded, Timeout, Unavailable, UnknownModel) as error:
            log.warning("%s; alpha-beta plays until the fleet answers", error)
        except TimeoutError:
            log.warning("the player is still loading; alpha-beta plays until it is ready")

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
        game, now = self._game, time.monotonic()
        quick = deepen(game, state, self._rng, now + min(0.2, (deadline - now) / 20))
        if quick.forced and (quick.value < 0) == bool(game.to_move(state)):
            return quick.action, "a forced win"
        if self._thought:  # it may be about to finish loading
            wait([self._thought], (deadline - now) / 2)
        try:
            thought = self._start(partial(self._think, state, deadline))
            return thought.result(deadline + self._reserve / 3 - time.monotonic())
        except Exception as error:  # a lost game is worse than any fault
            reason = f"alpha-beta: {str(error) or 'the player did not answer in time'}"
        if deadline - time.monotonic() < (deadline - now) / 10:
            return quick.action, reason
        return deepen(game, state, self._rng, deadline).action, reason

    def _think(self, state: Position, deadline: float, player: Strategy) -> tuple[int, str]:
        if not isinstance(player, NetworkPlayer):
            return player.moves(self._game, [state], self._rng)[0], player.name
        choice = search_until(self._game, state, player.evaluate, deadline, self._settings)
        wanted = min(_FEWEST_SIMULATIONS, self._settings.simulations)
        if choice.simulations < wanted and abs(choice.value) < 1:
            raise TimeoutError(f"the search ended after {choice.simulations} simulations")
        return choice.action, f"{choice.simulations} simulations, value {choice.value:+.2f}"

    def _start(self, task: Callable[[Strategy], T]) -> Future[T]:
        if self._thought and not self._thought.done():
            raise TimeoutError("the player is still busy")
        future: Future[T] = Future()

        def run() -> None:
            try:
                self._player = self._player or self._find_player()
                future.set_result(task(self._player))
            except Exception as error:
                self._player = None
                future.set_exception(error)

        self._thought = future
        threading.Thread(target=run, daemon=True).start()
        return future


def _pieces(state: Position) -> int:
    return int(np.count_nonzero(state.array()[:81]))


def compete(options: CompeteOptions) -> None:
    game, seconds = Tablut(), options.seconds
    side = find_side(game, options.role)
    if not 0 < seconds <= _LONGEST_CLOCK:
        raise BadRequest(f"SECONDS must be above 0 and at most {_LONGEST_CLOCK}, not {seconds}")
    threads = options.threads or min(available_cores(), _MOST_USEFUL_THREADS)
    timeout = min(seconds / 3, 3.0)  # so alpha-beta has most of the clock if the fleet is silent
    with PlayerLoader(
        options.model,
        options.redis,
        options.namespace,
        threads,
        timeout,
        options.data_dir,
        options.redis_first,
    ) as loader:
        find_player = partial(loader.player, options.player, game, 32, follow=True)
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

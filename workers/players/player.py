"""A network with its search, to put in a program."""

import math
import os
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from broker import BadRequest
from broker.connection.addresses import (
    DEFAULT_DATA_DIR,
    recorded_url,
    resolve_namespace,
    resolve_url,
)
from broker.wire.errors import brief
from broker.wire.keys import check_name
from workers.games import Game, load_game
from workers.players.evaluators import Evaluator
from workers.players.opening import Networks
from workers.process.cores import available_cores
from workers.search.analysis import Analysis
from workers.search.engine import FEWEST_NODES, Engine, compile_engine
from workers.search.reused_tree import Limits
from workers.search.search import best_moves

SIMULATIONS = 800
NODES = 400_000
_MOST_THREADS = 16  # one tree cannot feed more


def all_threads() -> int:
    return min(available_cores(), _MOST_THREADS)


class Player:
    """Plays from an exported `file`, or a `version` of `model` in a data folder or the fleet.

    game: a name, a `Game` class or an instance. By default the one that the network names.
    planes: "first" or "last", for a file of your own whose shapes do not say.
    threads: for a network that runs in this process. By default one for each core.
    ponder: think on, in the background, from each `move` to the next call.
    approximate: on the clock, let the network run in a lower precision while that is faithful.
    nodes: the most that the tree holds.
    timeout: for each request to the fleet.
    """

    game: Game[Any]
    name: str
    last: Analysis | None
    """What the last `move` was chosen by."""

    def __init__(
        self,
        file: str | os.PathLike[str] | None = None,
        *,
        model: str | None = None,
        version: int | str | None = None,
        url: str | None = None,
        namespace: str | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        game: str | type[Game[Any]] | Game[Any] | None = None,
        planes: str | None = None,
        threads: int | None = None,
        ponder: bool = False,
        approximate: bool = True,
        nodes: int = NODES,
        timeout: float = 30.0,
    ) -> None:
        if (file is None) == (model is None):
            raise BadRequest('give either a file or a model: Player("best.tflite") or model="NAME"')
        if file is not None and (version, url, data_dir) != (None, None, None):
            raise BadRequest("version, url and data_dir go with model=, not with a file")
        _check_count("threads", threads, 1)
        folder = Path(data_dir or os.environ.get("PLYFLEET_DATA_DIR") or DEFAULT_DATA_DIR)
        folder, wanted = folder.expanduser(), "current" if version is None else version
        redis = recorded_url(folder)
        if url or (data_dir is None and os.environ.get("PLYFLEET_REDIS")):
            redis = resolve_url(url, folder)
        if model is None:
            name = os.path.join(os.curdir, os.path.expanduser(file or ""))
        elif data_dir is not None and redis is None:
            name = f"{os.path.join(folder, check_name(model))}@{wanted}"
        else:
            name = f"{check_name(model)}@{wanted}"
        namespace = resolve_namespace(namespace, redis, folder)
        place = (redis, namespace, threads or all_threads(), timeout, folder)
        with ExitStack() as stack:
            redis_first = bool(url) and not data_dir
            networks = stack.enter_context(Networks(model, *place, redis_first, planes))
            rules = networks.game_of(name) if game is None else load_game(game)
            if rules is None:
                raise BadRequest(f"{file} plays no built-in game; pass your Game as game=")
            evaluator = networks.evaluator(name, rules, follow=True)
            self._begin(rules, evaluator, ponder, approximate, nodes)
            self.warm_up()
            self._opened.enter_context(stack.pop_all())
        # The collector may run on one of the very threads that closing waits for.
        closer = threading.Thread(target=self._opened.close, name="close")
        dropped = weakref.finalize(self, closer.start)
        dropped.atexit = False
        self._opened.callback(dropped.detach)
        self._opened.callback(self._engine.forget)

    @classmethod
    def of(
        cls,
        game: Game[Any],
        evaluator: Evaluator,
        ponder: bool = False,
        approximate: bool = True,
        nodes: int = NODES,
    ) -> Self:
        """For a network that is open already. It costs nothing until its first move."""
        player = cls.__new__(cls)
        player._begin(game, evaluator, ponder, approximate, nodes)
        return player

    def _begin(
        self, game: Game[Any], evaluator: Evaluator, ponder: bool, approximate: bool, nodes: int
    ) -> None:
        _check_count("nodes", nodes, FEWEST_NODES)
        self.game, self.name, self.last = game, evaluator.name, None
        self._evaluator, self._ponders = evaluator, ponder
        self._rough = evaluator.approximate if approximate else None
        timed = self._rough or evaluator.exact
        self._engine = Engine(game, evaluator.exact, timed, nodes, evaluator.in_flight)
        # Re-entrant, since a signal's handler may close it during a move.
        self._turn, self._opened, self._closed = threading.RLock(), ExitStack(), False
        self._lateness = 0.0

    def warm_up(self) -> None:
        """Do now what would cost the first move its clock."""
        compile_engine(self.game)
        if self._rough:
            self._evaluator.warm_up()

    def move(
        self,
        state: Any,
        *,
        seconds: float | None = None,
        simulations: int | None = None,
        moves_left: int | None = None,
    ) -> int:
        """The best action that it finds within `seconds`, `simulations` or both.

        moves_left: how many more moves the game may have before it is called a draw.
        """
        with self._turn:
            self.last = self._search(state, seconds, simulations, moves_left, hurry=True)
            action = self.last.moves[0].action
            if self._ponders and simulations != 0 and moves_left != 1:
                self._engine.ponder(self.game.play(state, action), moves_left and moves_left - 1)
            return action

    def analyse(
        self,
        state: Any,
        *,
        seconds: float | None = None,
        simulations: int | None = None,
        moves_left: int | None = None,
    ) -> Analysis:
        """What `move` would choose by."""
        with self._turn:
            return self._search(state, seconds, simulations, moves_left, hurry=False)

    def moves(
        self,
        states: Sequence[Any],
        *,
        simulations: int | None = None,
        moves_left: Sequence[int] | None = None,
        rng: np.random.Generator | None = None,
    ) -> list[int]:
        """An action for each of many games, searched together. No tree is kept."""
        _check_count("simulations", simulations, 0)
        simulations = SIMULATIONS if simulations is None else simulations
        if moves_left is not None:
            if np.shape(moves_left) != (len(states),):
                raise BadRequest(f"moves_left: expected one for each of the {len(states)} states")
            moves_left = list(moves_left)
            for left in moves_left:
                _check_count("moves_left", left, 1)
        with self._turn:
            self._wake()
            network = self._evaluator
            return best_moves(
                self.game, states, network.exact, simulations, rng, moves_left, network.in_flight
            )

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._engine.forget()
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wake(self) -> None:
        if self._closed:
            raise BadRequest("this player is closed")
        self._engine.stop()

    def _search(
        self,
        state: Any,
        seconds: float | None,
        simulations: int | None,
        moves_left: int | None,
        hurry: bool,
    ) -> Analysis:
        began, deadline = time.monotonic(), math.inf
        _check_count("simulations", simulations, 0)
        _check_count("moves_left", moves_left, 1)
        if seconds is not None:
            if not (isinstance(seconds, Real) and 0 < seconds < math.inf):
                raise BadRequest(f"seconds: expected a number above 0, got {brief(seconds)}")
            # The busier the machine has been, the earlier it stops.
            margin = 0.025 + min(seconds / 50, 0.2) + 2 * self._lateness
            deadline = began + max(seconds - margin, seconds / 2)
        elif simulations is None:
            simulations = SIMULATIONS
        self._wake()
        limits = Limits(math.inf if simulations is None else simulations, deadline)
        analysis = self._engine.search(state, limits, moves_left, hurry)
        self._lateness = max(0.9 * self._lateness, time.monotonic() - deadline)
        return analysis


def _check_count(name: str, value: Any, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise BadRequest(f"{name}: expected a whole number from {least}, got {brief(value)}")

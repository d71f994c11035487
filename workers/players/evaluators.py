"""A network as a `Player` uses it: one that answers several requests at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from broker.registry.catalog import Manifest
from workers.games import Game
from workers.games.outcomes import roll
from workers.models.model import Model
from workers.models.runtimes.approximate import Approximator
from workers.models.runtimes.finite import WhileFinite
from workers.models.runtimes.litert import LiteRTModel, Tuning
from workers.players.local import LocalNetwork
from workers.search.evaluation import Evaluate, Evaluation, Leaves

_CALIBRATION_ROWS = 256


class Evaluator(NamedTuple):
    """approximate: may answer in a faster, lower precision. None if it would be `exact`.

    in_flight: how many requests it takes to keep it busy.
    """

    name: str
    exact: Evaluate
    approximate: Evaluate | None = None
    in_flight: int = 1
    warm_up: Callable[[], None] = lambda: None


class _Threads(ThreadPoolExecutor):
    """A network runs on a thread, so that a search can watch the clock while it waits."""

    def __init__(self, count: int) -> None:
        super().__init__(count, "network")
        self._idle: SimpleQueue[int] = SimpleQueue()
        for number in range(count):
            self._idle.put(number)

    def running(self, copies: Sequence[LocalNetwork]) -> Callable[[Leaves], Future[Evaluation]]:
        """copies: one for each thread."""

        def run(leaves: Leaves) -> Evaluation:
            number = self._idle.get()
            try:
                return copies[number](leaves)
            finally:
                self._idle.put(number)

        return lambda leaves: self.submit(run, leaves)


def local_evaluator(
    model: Model, manifest: Manifest, name: str, game: Game[Any], stack: ExitStack
) -> Evaluator:
    """It lasts until `stack` is closed."""

    def networks(models: Sequence[Model]) -> list[LocalNetwork]:
        return [LocalNetwork(m, name, game, manifest.softmax, manifest.planes) for m in models]

    copies, approximator = _one_for_each_thread(model), Approximator(name)
    exact, rough = networks(copies), networks([*filter(None, map(approximator.of, copies))])
    threads = _Threads(len(copies))
    stack.callback(threads.shutdown, cancel_futures=True)
    in_flight = len(copies) + (len(copies) > 1)
    if not rough:
        return Evaluator(name, threads.running(exact), None, in_flight)
    evaluators = threads.running(exact), threads.running(rough)
    return Evaluator(name, *evaluators, in_flight, lambda: _show_whole_games(rough[0], game))


def _one_for_each_thread(model: Model) -> list[Model]:
    """Threads that share a small batch wait for each other at every layer; copies do not."""
    inner = model.fast if isinstance(model, WhileFinite) else model  # planes are finite
    if not isinstance(inner, LiteRTModel) or inner.threads == 1:
        return [model]
    content, signature, pairs = inner.program
    plan = Tuning(dict.fromkeys(inner.plan.threads, 1), inner.plan.seconds)
    return [
        LiteRTModel(content, signature, 1, inner.max_batch, plan=plan, pairs=pairs)
        for _ in range(inner.threads)
    ]


def _show_whole_games(network: LocalNetwork, game: Game[Any]) -> None:
    """A lower precision is calibrated on recent rows, which else would all be of one opening."""
    rng, state = np.random.default_rng(0), game.initial()
    for number in range(_CALIBRATION_ROWS):
        state, _ = roll(game, state if number % game.max_moves else game.initial(), rng)
        if game.outcome(state) is not None:
            state = game.initial()
            continue
        legal = np.array(game.legal(state), np.int32)
        planes = np.asarray(game.planes(state), game.board_dtype)[None]
        network(Leaves(planes, np.array([0, len(legal)], np.int32), legal))
        state = game.play(state, int(rng.choice(legal)))

"""The CPU time of a row with ten times the clients, the backlog and the replay store."""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.serving import sleeper
from benchmarks.serving.networks import LEVELS, Network
from benchmarks.serving.runs import (
    Figures,
    checked_run,
    every,
    few_rounds,
    in_turn,
    medians,
    ratios,
)
from benchmarks.serving.servers import start_fleet
from broker import Episode, Sparse
from broker.registry.directory import Directory
from broker.wire.episodes import decode_episode, encode_episode
from workers.bench.client_pool import ClientPool
from workers.bench.load import Load
from workers.bench.reference import Verifier, enough_requests
from workers.games import load_game
from workers.models.resnet.residual import Residual
from workers.training.replay import Arrival, ReplayLimits, ReplayStore
from workers.training.window import Symmetries, Window

CLIENTS, BACKLOG, POSITIONS = 32, 500, ReplayLimits.positions // 10
_WARM_UP = 20  # calls: among so many clients each makes few, and a process's first ones are dear
_MOST_BATCHES_A_SECOND = 25_000
_STEPS, _MOVES = 40, 60  # of a Tablut game, and of a step
_EPISODES_AT_ONCE, _BATCH, _REUSE = 16, 128, 5


def growth(pool: ClientPool, options) -> dict:
    return {
        "clients": more_clients(options),
        "backlog": more_backlog(pool, options),
        "replay store": more_replay(options),
    }


def more_clients(options) -> dict:
    """Tic-tac-toe, where serving is most of the cost."""

    def run(count: int) -> Figures:
        load = network.load(count, 1, 3 * options.seconds, warm_up=_WARM_UP)
        return checked_run(pool, server, load, count, network.verifier)

    network = Network("tictactoe")
    with ClientPool() as pool, start_fleet(network.name, options.worker_option) as (server, _):
        return _tenfold(CLIENTS, run, options)


def more_backlog(pool: ClientPool, options) -> dict:
    """A model that costs nothing, so that serving is all of the cost.

    In batches of one row, the client cannot pack its calls together and the worker is the slower
    of the two, so each call in flight is an entry that waits in Redis.
    """

    def run(count: int) -> Figures:
        seconds, seen = 2 * options.seconds, [0]
        requests = count + enough_requests(_MOST_BATCHES_A_SECOND, 1, 1, seconds)
        load = Load(sleeper.SIGNATURE, 1, requests, seconds, in_flight=count, levels=LEVELS)
        watching = every(seconds / 4, lambda: seen.append(directory.info("awake").backlog))
        figures = checked_run(pool, server, load, 1, Verifier({0: sleeper.Awake()}), watching)
        return figures | {"backlog_seen": max(seen)}

    flags = ["--max-batch", "1", *options.worker_option]
    with start_fleet(sleeper.AWAKE_SPEC, flags) as (server, fleet):
        directory = Directory(fleet.transport)
        return _tenfold(BACKLOG, run, options)


def more_replay(options) -> dict:
    """A position is stored, read back into the window, and sampled five times. Both stay full."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(_Replay(Path(folder, "small"), POSITIONS)) as small,
        closing(_Replay(Path(folder, "large"), 10 * POSITIONS)) as large,
    ):
        replays = {POSITIONS: small, 10 * POSITIONS: large}
        return _tenfold(POSITIONS, lambda size: replays[size].run(options.seconds), options)


def _tenfold(size: int, run: Callable[[int], Figures], options) -> dict:
    rounds: dict[int, list[Figures]] = {size: [], 10 * size: []}
    for number in few_rounds(options):
        for each in in_turn(list(rounds), number):
            rounds[each].append(run(each))
    small, large = ({"size": n, **medians(own), "rounds": own} for n, own in rounds.items())
    ratio = median(ratios(large["rounds"], small["rounds"], "us_per_row"))
    return {"ratio": ratio, "small": small, "large": large}


class _Replay:
    def __init__(self, path: Path, positions: int) -> None:
        game, self._size = load_game("tablut"), positions
        self._signature = Residual.for_game(game).signature
        self._random = np.random.default_rng(0)
        self._store = ReplayStore(path, ReplayLimits(positions=positions))
        self._window = Window(self._signature, {}, Symmetries(game))
        self._body = encode_episode("game", self._episode(game), self._signature)
        while len(self._window) < positions:
            self._take_in()

    def close(self) -> None:
        self._store.close()

    def run(self, seconds: float) -> Figures:
        rows, began = 0, time.process_time()
        while not rows or time.process_time() - began < seconds:
            rows += (fresh := self._take_in())
            for _ in range(fresh * _REUSE // _BATCH):
                self._window.sample(_BATCH, self._random)
        return {"us_per_row": (time.process_time() - began) / rows * 1e6}

    def _take_in(self) -> int:
        before = self._store.totals.positions
        ids = [self._random.bytes(12).hex() for _ in range(_EPISODES_AT_ONCE)]
        self._store.add(Arrival(id, _STEPS, self._body) for id in ids)
        for body in self._store.bodies(before, self._store.totals.positions):
            self._window.append(decode_episode(body, self._signature, len(body)))
            self._window.keep_newest(self._size)
        return self._store.totals.positions - before

    def _episode(self, game) -> Episode:
        random, offsets = self._random, np.arange(_STEPS + 1) * _MOVES
        moves = np.array([random.permutation(game.policy_size)[:_MOVES] for _ in range(_STEPS)])
        return Episode(
            observations=random.integers(0, 2, (_STEPS, *game.board_shape), np.uint8),
            actions=moves[:, 0],
            returns=np.ones(_STEPS),
            policies=Sparse(offsets, moves.ravel(), np.full(moves.size, 1 / _MOVES, np.float32)),
            legal=Sparse(offsets, moves.ravel()),
        )

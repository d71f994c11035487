"""Client processes, which check every answer."""

import time
from collections import deque
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.shards.stand_in import ACTIONS, BOARD
from broker import Client, Sparse
from broker.client.pipeline import Pipeline

MODEL = "tablut"
_MOVES = 60  # legal, in a position


class Load(NamedTuple):
    """in_flight: for each process, as an actor keeps them; with 0, it makes blocking calls."""

    title: str
    processes: int
    rows: int
    in_flight: int = 0


LOADS = {
    "selfplay": Load("Self-play: 8 actors, 271 rows a request", 8, 271, in_flight=2),
    "batches": Load("8 blocking clients of 64 rows", 8, 64),
    "rows": Load("16 blocking clients of 1 row", 16, 1),
}


@cache
def _client(url: str) -> Client:
    return Client(url, timeout=60)


@cache
def _pipeline(url: str) -> Pipeline:
    return Pipeline(_client(url), MODEL, "low", 0.2)


def keep_calling(url: str, load: Load, start: float, seconds: float) -> int:
    """From `start`, by `time.monotonic`. Returns the rows that were answered."""
    random = np.random.default_rng()
    boards = random.integers(2, size=(load.rows, *BOARD), dtype=np.uint8)
    moves = random.integers(ACTIONS, size=load.rows * _MOVES, dtype=np.int32)
    select = {"policy": Sparse(np.arange(load.rows + 1, dtype=np.int32) * _MOVES, moves)}

    def check(mark: int, answer) -> None:
        if not ((answer["value"] == mark).all() and (answer["policy"].values == moves).all()):
            raise AssertionError("a reply is not its request's")

    flying, sent = deque(), 0
    time.sleep(max(0, start - time.monotonic()))
    while time.monotonic() < start + seconds:
        sent += 1
        boards[:, 0, 0, 0] = mark = sent % 256
        if not load.in_flight:
            check(mark, _client(url).predict(MODEL, boards, select=select))
            continue
        flying.append((mark, _pipeline(url).submit(boards, select=select)))
        if len(flying) == load.in_flight:
            mark, call = flying.popleft()
            check(mark, call.result())
    for mark, call in flying:
        check(mark, call.result())
    return sent * load.rows

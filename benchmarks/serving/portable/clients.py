"""Client processes of one checkout. `broker` is imported only once the path leads to that one."""

import asyncio
import gc
import os
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

WIDTH, SPLIT, MOVES = 27, 18, 9
"""The perceptron's input, where its two-input form cuts that, and its policy."""
_PATIENCE = 60  # seconds
_WARM_UP = 16  # calls
_SELECTED = 5  # of the moves


@dataclass(frozen=True)
class Kind:
    """A kind of call. The defaults make the plain one.

    form: of the input: float32, float64, lists or pair. select: sparse or lists.
    most_rows: each request has from one row to so many. in_flight: with asyncio, in one process.
    """

    title: str
    form: str = "float32"
    select: str | None = None
    options: dict = field(default_factory=dict)
    most_rows: int = 1
    in_flight: int = 0


@dataclass
class Timed:
    """A client's run. replies: (policy, value), in the order of its requests."""

    replies: list = field(default_factory=list)
    count: int = 0
    began: float = 0.0
    ended: float = 0.0
    cpu_seconds: float = 0.0

    def flatten(self) -> "Timed":
        """Into one pair of flat arrays, since the parent cannot unpickle another's `Sparse`."""
        self.count = len(self.replies)
        self.replies = [
            np.concatenate([getattr(output, "values", output).ravel() for output in outputs])
            for outputs in zip(*self.replies, strict=True)
        ]
        return self


def invent(kind: Kind, count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows; where each request's begin and end; and for each row the moves that it may select."""
    random = np.random.default_rng(seed)
    bounds = np.append(0, random.integers(1, kind.most_rows + 1, count).cumsum())
    rows = random.random((bounds[-1], WIDTH), np.float32)
    moves = random.random((bounds[-1], MOVES)).argsort()[:, :_SELECTED].astype(np.int32)
    return rows, bounds, moves


def _arguments(kind: Kind, count: int, seed: int) -> list[tuple]:
    """Each call's inputs and keywords, ready beforehand."""
    from broker import Sparse

    rows, bounds, moves = invent(kind, count, seed)
    shape = {
        "float32": lambda own: own,
        "float64": lambda own: own.astype(np.float64),
        "lists": lambda own: own.tolist(),
        "pair": lambda own: {"board": own[:, :SPLIT].copy(), "extra": own[:, SPLIT:].copy()},
    }[kind.form]

    def keywords(own: np.ndarray) -> dict:
        if kind.select == "sparse":
            offsets = np.arange(len(own) + 1, dtype=np.int32) * _SELECTED
            return {"select": {"policy": Sparse(offsets, own.ravel())}}
        return {"select": {"policy": own.tolist()}} if kind.select else kind.options

    return [(shape(rows[s]), keywords(moves[s])) for s in map(slice, bounds, bounds[1:])]


def call(load: tuple[Kind, int, float], seed: int, meet) -> Timed:
    """Make calls of one kind until the time is up, or they run out."""
    from broker import Client

    kind, count, seconds = load
    model = "pair" if kind.form == "pair" else "mlp"
    first, calls = _arguments(kind, _WARM_UP, ~seed % 2**63), _arguments(kind, count, seed)
    if kind.in_flight:
        import uvloop

        return uvloop.run(_call_async(model, first, calls, kind.in_flight, seconds, meet))
    with Client(timeout=_PATIENCE) as fleet:
        for inputs, keywords in first:
            fleet.predict(model, inputs, **keywords)
        with _timing(meet) as run:
            for inputs, keywords in calls:
                reply = fleet.predict(model, inputs, **keywords)
                run.replies.append((reply["policy"], reply["value"]))
                if time.monotonic() - run.began > seconds:
                    break
    return run.flatten()


async def _call_async(model: str, first, calls, in_flight: int, seconds: float, meet) -> Timed:
    from broker import AsyncClient

    async def keep_calling() -> None:
        for number, (inputs, keywords) in waiting:
            run.replies.append(None)
            reply = await fleet.predict(model, inputs, **keywords)
            run.replies[number] = reply["policy"], reply["value"]
            if time.monotonic() - run.began > seconds:
                break

    waiting = enumerate(calls)
    async with AsyncClient(timeout=_PATIENCE) as fleet:
        await asyncio.gather(*(fleet.predict(model, inputs, **more) for inputs, more in first))
        with _timing(meet) as run:
            await asyncio.gather(*(keep_calling() for _ in range(in_flight)))
    return run.flatten()


def replay(requests: list[tuple], seed: int, meet) -> Timed:
    """Send an actor's requests as it does: at low priority, with `select`, and two in flight."""
    from broker import Client, Sparse

    def send(boards, offsets, indices):
        return submit(boards, select={"policy": Sparse(offsets, indices)})

    def collect() -> None:
        wait_for_one(flying)
        for future in [future for future in flying if future.done()]:
            reply = future.result()
            run.replies[flying.pop(future)] = reply["policy"].values, reply["value"]

    flying = {}
    with Client(timeout=_PATIENCE) as fleet:
        submit, wait_for_one = _actors_way(fleet)
        send(*requests[-1]).result()
        with _timing(meet) as run:
            run.replies = [None] * len(requests)
            for number, request in enumerate(requests):
                flying[send(*request)] = number
                while len(flying) == 2:
                    collect()
            while flying:
                collect()
    return run.flatten()


def _actors_way(fleet) -> tuple:
    """How this checkout's actor submits a request, and how it waits for any of several."""
    try:
        from broker.client.pipeline import Pipeline
    except ImportError:
        return partial(fleet.submit, "tablut", priority="low"), partial(
            wait, return_when=FIRST_COMPLETED
        )
    pipeline = Pipeline(fleet, "tablut", "low", 0.2)
    return partial(pipeline.submit, approximate=True), lambda _: pipeline.wait()


@contextmanager
def _timing(meet) -> Iterator[Timed]:
    """The collector is off, or it would time the replies that are kept."""
    gc.disable()
    time.sleep(max(0, meet() - time.monotonic()))
    run, cpu = Timed(began=time.monotonic()), time.process_time()
    yield run
    run.ended, run.cpu_seconds = time.monotonic(), time.process_time() - cpu
    meet()
    gc.enable()


def work(pipe, root: str, url: str) -> None:
    """Serve a `ClientPool`, whose line is here one of this file's functions."""

    def meet() -> float:
        pipe.send(None)
        return pipe.recv()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.path.insert(0, root)
    os.environ["PLYFLEET_REDIS"] = url
    import broker

    assert broker.__file__ == f"{root}/broker/__init__.py"
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, load, seed = pipe.recv()
            try:
                pipe.send(function(load, seed, meet))
            except broker.FleetError as error:
                pipe.send(ConnectionError(f"a client of {root} failed: {error}"))

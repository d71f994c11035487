"""One timed run of one server, and the arithmetic on rounds of them."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from statistics import median

import numpy as np

from benchmarks.serving.servers import Server
from benchmarks.serving.usage import Meter
from broker import ModelError
from workers.bench.client_pool import ClientPool
from workers.bench.load import Load, Run, summarise
from workers.bench.reference import TOLERANCE, Verifier

Figures = dict[str, float]
_seeds = itertools.count(1)


def fresh_seeds(clients: int) -> list[int]:
    """No server sees an input twice, so no cache could help it."""
    return list(itertools.islice(_seeds, clients))


def time_run(
    pool: ClientPool,
    server: Server,
    load: Load,
    seeds: Sequence[int],
    during: AbstractContextManager | None = None,
) -> tuple[Figures, list[Run]]:
    """The figures, and the replies, which the caller has yet to verify."""

    @contextmanager
    def timed() -> Iterator[None]:
        with meter, during or nullcontext():
            yield

    meter = Meter(server.supervisor.children)
    with server.awake():
        runs = pool.run(server.line, load, seeds, timed())
    rows = sum(len(run.latencies) for run in runs) * load.rows
    serving, calling = sum(meter.cpu_seconds.values()), sum(run.cpu_seconds for run in runs)
    figures = summarise(load, runs) | {
        "server_us_per_row": serving / rows * 1e6,
        "client_us_per_row": calling / rows * 1e6,
        "us_per_row": (serving + calling) / rows * 1e6,
        "rows": rows,
        "peak_mb": meter.peak_mb,
        "other_cores": max(0, meter.machine_seconds - serving - calling) / meter.seconds,
    }
    for name, seconds in meter.cpu_seconds.items():
        figures[f"{name}_us_per_row"] = seconds / rows * 1e6
    return figures, runs


def checked_run(
    pool: ClientPool,
    server: Server,
    load: Load,
    clients: int,
    verifier: Verifier,
    during: AbstractContextManager | None = None,
) -> Figures:
    figures, runs = time_run(pool, server, load, fresh_seeds(clients), during)
    verifier.verify(load, runs)
    return figures


def check_close(what: str, replies: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    """replies: for each output, all that came, end to end."""
    for got, wanted in zip(replies, map(np.ravel, expected), strict=True):
        if got.shape != wanted.shape or not np.allclose(got, wanted, TOLERANCE, TOLERANCE):
            raise ModelError(f"{what}: a reply is not what the bare network gives")


@contextmanager
def every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    """Act on a thread while entered, the first time after half a period."""

    def repeat() -> None:
        began = time.monotonic()
        for number in itertools.count():
            if done.wait(began + (number + 0.5) * seconds - time.monotonic()):
                return
            action()

    done = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            yield
        finally:
            done.set()
    repeating.result()


def medians(rounds: Sequence[Figures]) -> Figures:
    return {name: median(figures[name] for figures in rounds) for name in rounds[0]}


def ratios(ours: Sequence[Figures], theirs: Sequence[Figures], name: str) -> list[float]:
    """Within each round that both ran, so that the machine's drift cancels."""
    return [a[name] / b[name] for a, b in zip(ours, theirs, strict=False)]


def few_rounds(options) -> range:
    """For runs that are long."""
    return range(min(3, options.repeats))


def in_turn(items: Sequence, number: int) -> list:
    """Every other round runs backwards, so that none always goes first."""
    return list(reversed(items) if number % 2 else items)

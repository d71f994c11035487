"""One client process's part in a run: connect, warm up, wait for the others, and send."""

import asyncio
import gc
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from broker import AsyncClient, Client
from workers.bench.load import Load, Run

Call = Callable[..., Mapping[str, Any]]
AsyncCall = Callable[..., Awaitable[Mapping[str, Any]]]
Meet = Callable[[], float]
"""Waits for every other client, and gives the time at which all go on."""

_PATIENCE = 60  # seconds
_WARM_UP = 1 << 40  # added to a seed, so that no timed input has been seen before


class Caller(Protocol):
    """A way to a server. A call takes the inputs and `select=`, and gives the outputs."""

    def open(self, load: Load) -> AbstractContextManager[Call]: ...

    def open_async(self, load: Load) -> AbstractAsyncContextManager[list[AsyncCall]]:
        """A callable for each call in flight."""


@dataclass(frozen=True)
class FleetLine:
    url: str
    namespace: str
    model: str
    version: int | None = None

    @contextmanager
    def open(self, load: Load) -> Iterator[Call]:
        with Client(self.url, self.namespace, timeout=_PATIENCE) as fleet:
            yield partial(fleet.predict, self.model, version=self.version)

    @asynccontextmanager
    async def open_async(self, load: Load) -> AsyncIterator[list[AsyncCall]]:
        async with AsyncClient(self.url, self.namespace, timeout=_PATIENCE) as fleet:
            yield [partial(fleet.predict, self.model, version=self.version)] * load.in_flight


def run_client(line: Caller, load: Load, seed: int, meet: Meet) -> Run:
    if not load.in_flight:
        return _run_blocking(line, load, seed, meet)
    import uvloop

    return uvloop.run(_run_async(line, load, seed, meet))


def _run_blocking(line: Caller, load: Load, seed: int, meet: Meet) -> Run:
    requests, first = load.make(seed), replace(load, requests=load.warm_up).make(seed + _WARM_UP)
    with line.open(load) as call:
        for number, select in enumerate(first.selects()):
            reply = call(first.inputs_of(number), select=select)
        run, selects = Run(seed, load, reply), requests.selects()
        with _timing(run, meet):
            for number, select in enumerate(selects):
                inputs, sent = requests.inputs_of(number), time.monotonic()
                reply = call(inputs, select=select)
                now = time.monotonic()
                run.note(number, reply, now - sent)
                if now - run.began > load.seconds:
                    break
    run.cut(number + 1)
    return run


async def _run_async(line: Caller, load: Load, seed: int, meet: Meet) -> Run:
    requests, numbers = load.make(seed), itertools.count()
    first = replace(load, requests=load.in_flight).make(seed + _WARM_UP)
    selects, schedule = requests.selects(), _schedule(load, seed)

    async def keep_calling(call: AsyncCall) -> None:
        while (number := next(numbers)) < load.requests:
            inputs, sent = requests.inputs_of(number), time.monotonic()
            if schedule:  # a late send counts as waiting; a timer may also ring early
                due = run.began + schedule[number]
                await asyncio.sleep(due - sent)
                sent = min(due, time.monotonic())
            reply = await call(inputs, select=selects[number])
            now = time.monotonic()
            run.note(number, reply, now - sent)
            if not schedule and now - run.began > load.seconds:
                break

    async with line.open_async(load) as calls:
        warming = enumerate(zip(calls, first.selects(), strict=True))
        replies = await asyncio.gather(
            *(call(first.inputs_of(number), select=select) for number, (call, select) in warming)
        )
        run = Run(seed, load, replies[0])
        with _timing(run, meet):
            await asyncio.gather(*map(keep_calling, calls))
    run.cut(next(numbers))
    return run


def _schedule(load: Load, seed: int) -> list[float]:
    """When each request is due, as independent callers would send them."""
    if not load.rate:
        return []
    gaps = np.random.default_rng(seed).exponential(1 / load.rate, load.requests)
    return list(map(float, gaps.cumsum()))


@contextmanager
def _timing(run: Run, meet: Meet) -> Iterator[None]:
    gc.freeze()  # or the collector would walk the benchmark's own objects on the clock
    start = meet()
    time.sleep(max(0, start - time.monotonic()))
    run.began, cpu = time.monotonic(), time.process_time()
    yield
    run.ended, run.cpu_seconds = time.monotonic(), time.process_time() - cpu
    meet()  # hanging up and handing over replies would slow those who are still at work
    gc.unfreeze()

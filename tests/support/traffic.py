"""Calls to a Doubler by each path that a request can take, with every answer checked."""

import asyncio
import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from broker import AsyncClient, Client
from tests.support.waiting import wait_until

WAYS = ("predict", "submit", "async")
each_way = pytest.mark.parametrize("way", WAYS)
_numbers = itertools.count()


class Caller:
    """`call()` makes one lone blocking call, or four at once, and raises their first error."""

    def __init__(self, url, way, model="double", timeout=60):
        self._way, self._model, self._runner = way, model, asyncio.Runner()
        self.client = (AsyncClient if way == "async" else Client)(url, timeout=timeout)

    def call(self, rows=1):
        calls = 1 if self._way == "predict" else 4
        asked = [np.full((rows, 4), next(_numbers), np.float32) for _ in range(calls)]
        for x, answer in zip(asked, self._answers(asked), strict=True):
            assert np.array_equal(answer["y"], 2 * x)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if closing := self.client.close():
            self._runner.run(closing)
        self._runner.close()

    def _answers(self, asked):
        if self._way == "predict":
            return [self.client.predict(self._model, x) for x in asked]
        if self._way == "submit":
            return [f.result() for f in [self.client.submit(self._model, x) for x in asked]]
        return self._runner.run(self._gather(asked))

    async def _gather(self, asked):
        return await asyncio.gather(*(self.client.predict(self._model, x) for x in asked))


class Traffic:
    """While entered, a thread for each way and model keeps calling. Any error fails the test."""

    def __init__(self, url, models=("double",)):
        self._url, self._lines = url, list(itertools.product(WAYS, models))
        self._answered, self._stop = Counter(), threading.Event()

    def __enter__(self):
        pool = ThreadPoolExecutor(len(self._lines))
        self._running = [pool.submit(self._run, line) for line in self._lines]
        return self

    def __exit__(self, *_):
        self._stop.set()
        for running in self._running:
            running.result()

    def flows(self):
        """Wait until every thread has had answers to calls made from now on."""
        before = self._answered.copy()

        def moved():
            for running in self._running:
                assert not running.done(), running.result()
            return all(self._answered[line] > before[line] + 2 for line in self._lines)

        wait_until(moved, what="calls to be answered")

    def _run(self, line):
        with Caller(self._url, *line) as caller:
            while not self._stop.wait(0.01):
                caller.call()
                self._answered[line] += 1

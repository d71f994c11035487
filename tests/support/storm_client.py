"""One client process of the storm. It writes down all that it sends and gets, and judges nothing.

python -m tests.support.storm_client URL WAY SEED REQUESTS EPISODES SECONDS FILE
"""

import asyncio
import pickle
import sys
import time
from concurrent.futures import wait
from functools import partial
from types import SimpleNamespace

import numpy as np

from broker import AsyncClient, Client, Episode, FleetError
from tests.support.storm_models import MIXER, NETWORK, PICKY

PATIENT = 30.0
"""Seconds that outlast any run of faults, so that such a call has no excuse to fail."""
HASTY = 0.3
WAVE, STEPS = 20, 5


def outcome(call):
    try:
        return call()
    except FleetError as error:
        return error


class StormClient:
    """calls: each with its arguments, the seconds that it `took`, and an `error` or `outputs`."""

    def __init__(self, url, way, seed):
        self.calls, self.episodes = [], []
        self._way, self._seed, self._random = way, seed, np.random.default_rng(seed)
        self._fleet, self._async = Client(url, timeout=PATIENT), AsyncClient(url)
        self._runner = asyncio.Runner()

    def ask_a_wave(self):
        asked = [self._request() for _ in range(WAVE)]
        if self._way == "predict":
            for request in asked:
                self._note(request, time.monotonic(), partial(self._fleet.predict, **request))
        elif self._way == "submit":
            wait([self._submit(self._fleet, request) for request in asked])
        else:
            self._runner.run(self._await(asked))

    def push_an_episode(self):
        id = f"{self._seed}-{len(self.episodes)}"
        episode = Episode(
            self._boards(STEPS),
            self._random.integers(9, size=STEPS),
            self._random.choice([-1, 1], STEPS),
            policies=self._random.dirichlet(np.ones(9), STEPS),
        )
        self.episodes.append(self._fleet.push_episode(NETWORK, episode, id=id))

    def close(self):
        self._fleet.close()  # which waits for the last callbacks

    def _boards(self, rows):
        return self._random.integers(2, size=(rows, 2, 3, 3), dtype=np.uint8)

    def _request(self):
        chance, rows = self._random.random, self._random.integers(1, 5)
        model = str(self._random.choice([NETWORK, MIXER, PICKY], p=[0.7, 0.2, 0.1]))
        numbers = self._random.integers(100, size=(rows, 3)).astype(np.float32)
        if model == PICKY and chance() < 0.1:
            numbers[-1, 0] = -1
        return {
            "model": model,
            "inputs": self._boards(rows) if model == NETWORK else numbers,
            "version": "previous" if chance() < 0.1 else None,
            "priority": "low" if chance() < 0.2 else "normal",
            "timeout": HASTY if chance() < 0.05 else PATIENT,
        }

    def _submit(self, fleet, request):
        began, future = time.monotonic(), fleet.submit(**request)
        future.add_done_callback(lambda _: self._note(request, began, future.result))
        return future

    async def _await(self, asked):
        await asyncio.wait([self._submit(self._async, request) for request in asked])

    def _note(self, request, began, result):
        answer = outcome(result)
        call = SimpleNamespace(**request, took=time.monotonic() - began, error=None)
        if isinstance(answer, FleetError):
            call.error, call.message = answer.code, str(answer)
        else:
            call.outputs, call.served = dict(answer), f"{answer.version} {answer.digest}"
        self.calls.append(call)


def main(url, way, seed, requests, episodes, seconds, file):
    """The work is spread evenly over `seconds`, and caught up after a stall."""
    client, began = StormClient(url, way, int(seed)), time.monotonic()
    waves = -(-int(requests) // WAVE)
    for wave in range(1, waves + 1):
        client.ask_a_wave()
        while len(client.episodes) < int(episodes) * wave / waves:
            client.push_an_episode()
        time.sleep(max(0, began + float(seconds) * wave / waves - time.monotonic()))
    client.close()
    with open(file, "wb") as record:
        pickle.dump((client.calls, client.episodes), record)


if __name__ == "__main__":
    main(*sys.argv[1:])

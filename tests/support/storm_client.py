"""One client process of the storm. It writes down all that it sends and gets, and judges nothing.

python -m tests.support.storm_client URL WAY SEED REQUESTS EPISODES SECONDS FILE
"""

import asyncio
import sys
import time
from collections import defaultdict
from functools import partial

import numpy as np

from broker import AsyncClient, Client, Episode, FleetError

MODEL, TIMEOUT, WAVE, STEPS = "tictactoe", 10.0, 20, 5


def outcome(call):
    try:
        return call()
    except FleetError as error:
        return error


class StormClient:
    def __init__(self, url, way, seed):
        self.record = defaultdict(list)
        self._way, self._seed, self._random = way, seed, np.random.default_rng(seed)
        self._fleet, self._async = Client(url, timeout=TIMEOUT), AsyncClient(url, timeout=TIMEOUT)
        self._runner = asyncio.Runner()

    def ask_a_wave(self):
        for calls in [1] * WAVE if self._way == "predict" else [WAVE]:
            asked, began = [self._request() for _ in range(calls)], time.monotonic()
            outcomes = self._outcomes(asked)
            self.record["waits"].append(time.monotonic() - began)
            for request, answer in zip(asked, outcomes, strict=True):
                self._note(request["inputs"], answer)

    def push_an_episode(self):
        id = f"{self._seed}-{len(self.record['episodes'])}"
        episode = Episode(
            self._boards(STEPS),
            self._random.integers(9, size=STEPS),
            self._random.choice([-1, 1], STEPS),
            policies=self._random.dirichlet(np.ones(9), STEPS),
        )
        while outcome(partial(self._fleet.push_episode, MODEL, episode, id=id)) != id:
            time.sleep(0.1)
        self.record["episodes"].append(id)

    def _boards(self, rows):
        return self._random.integers(2, size=(rows, 2, 3, 3), dtype=np.uint8)

    def _request(self):
        return {
            "model": MODEL,
            "inputs": self._boards(self._random.integers(1, 5)),
            "version": "previous" if self._random.random() < 0.1 else None,
            "priority": "low" if self._random.random() < 0.2 else "normal",
        }

    def _outcomes(self, asked):
        if self._way == "predict":
            return [outcome(partial(self._fleet.predict, **request)) for request in asked]
        if self._way == "submit":
            futures = [self._fleet.submit(**request) for request in asked]
            return [outcome(future.result) for future in futures]
        return [outcome(future.result) for future in self._runner.run(self._await(asked))]

    async def _await(self, asked):
        futures = [self._async.submit(**request) for request in asked]
        await asyncio.wait(futures)
        return futures

    def _note(self, boards, answer):
        record = self.record
        if isinstance(answer, FleetError):
            record["errors"].append(answer.code)
            print(f"{type(answer).__name__}: {answer}", flush=True)
            return
        record["rows"].append(len(boards))
        record["versions"].append(f"{answer.version} {answer.digest}")
        record["boards"].extend(boards)
        record["outputs"].extend(np.hstack([answer["policy"], answer["value"]]))


def main(url, way, seed, requests, episodes, seconds, file):
    """The work is spread evenly over `seconds`, and caught up after a stall."""
    client, began = StormClient(url, way, int(seed)), time.monotonic()
    waves = -(-int(requests) // WAVE)
    for wave in range(1, waves + 1):
        client.ask_a_wave()
        while len(client.record["episodes"]) < int(episodes) * wave / waves:
            client.push_an_episode()
        time.sleep(max(0, began + float(seconds) * wave / waves - time.monotonic()))
    np.savez(file, **{"errors": np.array([], str), **client.record})


if __name__ == "__main__":
    main(*sys.argv[1:])

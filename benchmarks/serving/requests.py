"""What Tablut self-play's requests cost in CPU, outside the network and the search.

A real actor's requests are recorded, and replayed to each checkout through its own client, so
that both get the same ones and no search runs. The worker's cost is the CPU time of its
processes, less that of LiteRT's `invoke`.
"""

import math
import pickle
import sys
import time
from contextlib import contextmanager
from statistics import median

import numpy as np

from benchmarks.serving.checkouts import Checkout, both_checkouts
from benchmarks.serving.networks import Network
from benchmarks.serving.portable.clients import replay
from benchmarks.serving.runs import Figures, in_turn, medians, ratios
from benchmarks.serving.usage import cpu_seconds, family
from broker import ModelError, Unavailable

_REQUESTS_A_SECOND = 100  # of --seconds, in a run
_MOST_ERROR = 0.15  # of an output's spread, since today's actors ask for approximate answers


def requests(pool, options) -> dict:
    network, count = Network("tablut", threads=1), math.ceil(_REQUESTS_A_SECOND * options.seconds)
    with both_checkouts(options) as (ours, baseline):
        fleets = {"ours": _TimedFleet(ours, options.worker_option), "theirs": _TimedFleet(baseline)}
        recorded = _record(ours, count * options.repeats)
        rounds = {name: [] for name in fleets}
        for number in range(options.repeats):
            sent = recorded[number :: options.repeats]
            expected = _answers(network, sent)
            for name in in_turn(list(fleets), number):
                rounds[name].append(fleets[name].run(sent, expected))
    shares = ratios(rounds["ours"], rounds["theirs"], "both_us")
    print("requests:", *(f"{share:.2f}" for share in shares), "of the baseline", file=sys.stderr)
    return {
        "baseline": options.baseline,
        "share": median(shares),
        "mean_rows": float(np.mean([len(boards) for boards, _, _ in recorded])),
    } | {name: medians(own) | {"rounds": own} for name, own in rounds.items()}


class _TimedFleet:
    """`up` brings the server, and serves another model. Tablut has a worker of its own."""

    def __init__(self, checkout: Checkout, options=()) -> None:
        self._checkout, self._network = checkout, checkout.folder / "network-seconds"
        self._up = checkout.up("tictactoe")
        checkout.wait()
        self._network.write_bytes(bytes(8))
        arguments = (self._network, "--model=tablut", "--device=cpu", "--threads=1", *options)
        self._worker = checkout.start("timed_worker", *arguments)

    def run(self, sent: list[tuple], expected: tuple) -> Figures:
        """Microseconds a request."""

        @contextmanager
        def metered():
            readings.append(self._seconds())
            yield
            readings.append(self._seconds())

        readings = []
        [run] = self._checkout.run(replay, sent, [0], metered())
        for got, wanted in zip(run.replies, map(np.ravel, expected), strict=True):
            if not np.mean((got - wanted) ** 2) ** 0.5 < _MOST_ERROR * wanted.std():
                raise ModelError("self-play: the replies are not what the bare network gives")
        worker, network, redis = ((readings[1] - readings[0]) / len(sent) * 1e6).tolist()
        if not network:
            raise Unavailable("the worker did not call LiteRT's `invoke`, which is what is timed")
        actor = run.cpu_seconds / len(sent) * 1e6
        own = {"actor_us": actor, "worker_us": worker - network}
        return own | {"both_us": sum(own.values()), "redis_us": redis, "network_us": network}

    def _seconds(self) -> np.ndarray:
        servers = [process for process in family(self._up) if process.name().endswith("-server")]
        worker, redis = (sum(map(cpu_seconds, each)) for each in (family(self._worker), servers))
        return np.array([worker, np.fromfile(self._network)[0], redis])


def _record(checkout: Checkout, count: int) -> list[tuple]:
    """Each request's boards, and the offsets and indices of their legal moves."""
    file = checkout.folder / "requests"
    arguments = (file, count, "--model=tablut", "--seed=0", "--timeout=60")
    actor = checkout.start("recorded_actor", *arguments)
    checkout.supervisor.children.remove(actor)  # it ends by itself, and is not to start again
    while actor.process.poll() is None:
        checkout.supervisor.step()
        time.sleep(0.1)
    if not file.exists():
        raise Unavailable(f"the actor ended: {actor.last_words()}; try --verbose")
    return pickle.loads(file.read_bytes())


def _answers(network: Network, sent: list[tuple]) -> tuple:
    policies, values = [], []
    for boards, offsets, indices in sent:
        outputs = network.bare.predict({"board": boards})
        rows = np.repeat(np.arange(len(boards)), np.diff(offsets))
        policies.append(outputs["policy"].reshape(len(boards), -1)[rows, indices])
        values.append(outputs["value"])
    return np.concatenate(policies), np.concatenate(values)

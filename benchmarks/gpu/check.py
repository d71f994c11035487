"""One runtime's check: answers against the CPU's, speed, training and a live swap."""

import importlib
import statistics
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Protocol

import numpy as np

from benchmarks.gpu.__main__ import NOT_CHECKED
from benchmarks.gpu.fleet import CheckFleet, check_fleet
from benchmarks.gpu.task import ACTIONS, MODEL, legal_logits, policy_loss, positions, request
from broker import FleetError, ModelError, Prediction
from workers.bench.reference import GPU_TOLERANCE, TOLERANCE
from workers.process.allocator import keep_freed_memory
from workers.process.cores import usual_threads

TARGET = 0.9
_FLOAT16_TOLERANCE = 0.05
_DURING_THE_SWAP = 5  # rows a request

Outputs = Mapping[str, np.ndarray]


class Subject(Protocol):
    """A module `on_NAME`. device: cpu or gpu."""

    HAS_CUDA: bool
    TRAINS: bool

    def source(self, fleet: CheckFleet) -> list[str]:
        """The worker's options."""

    def on_cpu(self, fleet: CheckFleet, version: int) -> Outputs:
        """That version's answers for `BOARDS`."""

    def bare(self, device: str, boards: np.ndarray, places: np.ndarray) -> Callable[[], object]:
        """One batch by the runtime alone, from the host's memory and back to it."""

    def next_version(self, fleet: CheckFleet, device: str) -> None:
        """Have version 1 published, by training if it can."""


class Check:
    def __init__(self, subject: Any, fleet: CheckFleet, device: str) -> None:
        self._subject: Subject = subject
        self._fleet, self._device = fleet, device
        self._tolerance = GPU_TOLERANCE if device == "gpu" else TOLERANCE
        self._on_cpu = cache(lambda version: subject.on_cpu(fleet, version))
        fleet.serve(*subject.source(fleet), f"--device={device}", f"--threads={usual_threads()}")
        self._batch = fleet.client.info(MODEL).limits.max_batch
        _report("serving", f"{fleet.runtime()}, in batches of up to {self._batch:,} rows")

    def answers(self) -> None:
        sizes = (1, 5, self._batch // 2 + 1, self._batch, self._batch + 3)
        gap = max(self._gap(self._ask(rows, select)) for rows in sizes for select in (False, True))
        _require(gap <= self._tolerance, f"answers are {gap:.1e} from the CPU's")
        _report("answers", f"within {gap:.1e} of the CPU's, for 1 to {sizes[-1]:,} rows")

    def float16(self) -> None:
        def verdict() -> str | None:
            self._ask(4, approximate=True)
            said = (line.partition("approximate requests ")[2] for line in self._fleet.said)
            return next(filter(None, said), None)

        self._fleet.wait_until(verdict, "float16 to be judged")
        gap = self._gap(self._ask(self._batch, approximate=True))
        _require(gap <= _FLOAT16_TOLERANCE, f"approximate answers are {gap:.1e} from the CPU's")
        _report("float16", f"within {gap:.1e}; approximate requests {verdict()}")

    def speed(self, seconds: float, rounds: int) -> None:
        boards, select = request(self._batch)
        legal = select["policy"].indices.reshape(self._batch, -1)
        places = (legal + np.arange(self._batch)[:, None] * ACTIONS).ravel()
        call = self._subject.bare(self._device, boards, places)
        keep_freed_memory()  # as the worker does
        pairs = [
            (self._fleet.rate(self._batch, seconds), self._batch * calls_a_second(call, seconds))
            for _ in range(rounds)
        ]
        served, bare = map(statistics.median, zip(*pairs, strict=True))
        shares = [ours / alone for ours, alone in pairs]
        share = statistics.median(shares)
        _report(
            "speed",
            f"{share:.2f} of the bare runtime's ({min(shares):.2f} to {max(shares):.2f}): "
            f"{served:,.0f} of {bare:,.0f} rows/s; target {TARGET} "
            + ("met" if share >= TARGET else "MISSED"),
        )

    def swap(self) -> None:
        replies: list[tuple[Prediction, float]] = []
        done = threading.Event()

        def keep_asking() -> None:
            while not done.wait(0.02):
                began = time.monotonic()
                replies.append((self._ask(_DURING_THE_SWAP), time.monotonic() - began))

        def has_served(version: int) -> bool:
            return asking.done() or bool(replies and replies[-1][0].version == version)

        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(keep_asking)
            try:
                self._fleet.wait_until(lambda: has_served(0), "an answer")
                self._subject.next_version(self._fleet, self._device)
                self._fleet.wait_until(lambda: has_served(1), "version 1")
            finally:
                done.set()
        asking.result()
        before, after = (policy_loss(self._on_cpu(version)["policy"]) for version in (0, 1))
        if self._subject.TRAINS:
            _require(after < before, f"training took the loss from {before:.2f} to {after:.2f}")
            _report("training", f"the policy's loss fell from {before:.2f} to {after:.2f}")
        else:
            _report("training", "none: this runtime only serves")
        gap = max(self._gap(reply) for reply, _ in replies)
        _require(gap <= self._tolerance, f"an answer is {gap:.1e} from its version's on the CPU")
        _require(self._gap(replies[-1][0], 0) > self._tolerance, "the versions answer alike")
        slowest = max(seconds for _, seconds in replies) * 1000
        _report(
            "live swap", f"{len(replies):,} calls, all right; the slowest took {slowest:.0f} ms"
        )

    def _ask(self, rows: int, selects: bool = True, approximate: bool = False) -> Prediction:
        boards, select = request(rows)
        chosen = select if selects else None
        return self._fleet.client.predict(MODEL, boards, select=chosen, approximate=approximate)

    def _gap(self, reply: Prediction, version: int | None = None) -> float:
        """The largest error, as a share of the output's largest number, or of 1."""
        wanted = dict(self._on_cpu(reply.version if version is None else version))
        got, gaps = dict(reply), []
        if not isinstance(got["policy"], np.ndarray):
            got["policy"], wanted["policy"] = got["policy"].values, legal_logits(wanted["policy"])
        for name, whole in wanted.items():
            own = whole[positions(len(got["value"]))].ravel()
            gaps.append(np.abs(got[name].ravel() - own).max() / np.abs(whole).max(initial=1))
        return float(np.nan_to_num(np.max(gaps), nan=np.inf))


def calls_a_second(call: Callable[[], object], seconds: float) -> float:
    for _ in range(3):  # the first compile
        call()
    began, calls = time.monotonic(), 0
    while (spent := time.monotonic() - began) < seconds:
        call()
        calls += 1
    return calls / spent


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ModelError(otherwise)


def _report(what: str, outcome: str) -> None:
    print(f"  {what:<10} {outcome}", flush=True)


def main(name: str, device: str, seconds: str, rounds: str) -> int:
    subject = importlib.import_module(f"benchmarks.gpu.on_{name}")
    if device == "gpu" and not subject.HAS_CUDA:
        print("  not checked: it was built for the CPU alone")
        return NOT_CHECKED
    try:
        with check_fleet() as fleet:
            check = Check(subject, fleet, device)
            check.answers()
            check.speed(float(seconds), int(rounds))
            if str(fleet.runtime()).startswith("tensorflow+cuda"):
                check.float16()
            check.swap()
    except FleetError as error:
        print(f"  FAILED: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""A learning fleet of real processes, and the faults that a seeded storm throws at it."""

import random
import signal
import time
from collections import Counter

from tests.support.storm_client import MODEL
from tests.support.waiting import wait_until

TINY = ("--model", MODEL, "--blocks=1", "--filters=8")
ROLES = {"worker": TINY, "trainer": (*TINY, "--episodes-per-round=40", "--steps=4")}
READY = {"worker": "serving version", "trainer": f"training {MODEL} with"}
WORKING = {**READY, "trainer": "published version"}
# What passes in a request, a reply, an episode, a worker's read and a publication.
MARKERS = (b"\xa6ttl_ms", b"\xa7outputs", b"\xa7returns", b"XREADGROUP", b":private:upload:")


class Storm:
    """Two workers and a trainer, which reach `server` through `proxy`."""

    def __init__(self, plyfleet, server, proxy, seed):
        self.struck = Counter()
        self._plyfleet, self._server, self._proxy = plyfleet, server, proxy
        self._random, self._deck = random.Random(seed), []
        self.processes = {
            role: [self._start(role) for _ in range(count)]
            for role, count in (("worker", 2), ("trainer", 1))
        }

    def is_ready(self):
        return all(self._all_said(role, text) for role, text in READY.items())

    def strike(self):
        """The next fault. They are dealt from a shuffled deck, so that every kind comes."""
        if not self._deck:
            self._deck = [
                *[("kill", "worker"), ("freeze", "worker"), ("trap", "connections")] * 2,
                *[("kill", "trainer"), ("freeze", "trainer"), ("kill", "redis")],
                *[("freeze", "redis"), ("cut", "connections"), ("flush", "scripts")],
            ]
            self._random.shuffle(self._deck)
        verb, what = self._deck.pop()
        if verb == "kill" and what in WORKING and not self._all_said(what, WORKING[what]):
            return  # else the storm would measure only how long TensorFlow takes to load
        getattr(self, f"_{verb}")(what)
        self.struck[f"{verb} {what}"] += 1
        time.sleep(self._random.uniform(0.3, 1.5))
        for processes in self.processes.values():
            assert all(process.alive for process in processes), "a role ended by itself"

    def _all_said(self, role, text):
        return all(text in process.log for process in self.processes[role])

    def _start(self, role):
        return self._plyfleet.start(role, *ROLES[role], "--threads=1", "--redis", self._proxy.url)

    def _kill(self, role):
        if role == "redis":
            self._server.restart()
            wait_until(lambda: not self._server.redis.info("persistence")["loading"])
            return
        processes = self.processes[role]
        processes.pop(self._random.randrange(len(processes))).kill()
        processes.append(self._start(role))

    def _freeze(self, role):
        if role == "redis":
            with self._server.frozen():
                time.sleep(self._random.uniform(0.5, 6))
            return
        process = self._random.choice(self.processes[role])
        process.signal(signal.SIGSTOP)
        time.sleep(self._random.uniform(0.5, 6 if role == "trainer" else 3))
        process.signal(signal.SIGCONT)

    def _trap(self, _):
        for marker in MARKERS:
            self._proxy.trap(marker, after=self._random.random() < 0.5)

    def _cut(self, _):
        self._proxy.cut()

    def _flush(self, _):
        self._server.redis.script_flush()

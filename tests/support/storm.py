"""A learning fleet of real processes, and the faults that a seeded storm throws at it."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack

from tests.support import storm_models
from tests.support.proxy import Proxy
from tests.support.storm_models import MIXER, NETWORK, PICKY
from tests.support.waiting import wait_until

TINY = ("--model", NETWORK, "--blocks=1", "--filters=8")
OTHERS = (f"--model={MIXER}=mixer.onnx", f"--model={PICKY}={storm_models.__file__}:Picky")
ROLES = {"worker": (*TINY, *OTHERS), "trainer": (*TINY, "--episodes-per-round=40", "--steps=4")}
READY = {
    "worker": [f"{model}: serving version" for model in (NETWORK, MIXER, PICKY)],
    "trainer": [f"training {NETWORK} with"],
}
WORKING = {**READY, "trainer": ["published version"]}
# What passes in a request, a reply, an episode, a worker's read and a publication.
MARKERS = (b"\xa6ttl_ms", b"\xa7outputs", b"\xa7returns", b"XREADGROUP", b":private:upload:")


class Storm(ExitStack):
    """Two workers and a trainer. By `url`, they reach the `Replicated` servers through proxies."""

    def __init__(self, plyfleet, servers, seed):
        super().__init__()
        self.struck = Counter()
        self._plyfleet, self._servers = plyfleet, servers
        self._random, self._deck = random.Random(seed), [("fail_over", "redis")]
        self._proxies = {s: self.enter_context(Proxy(s.port)) for s in servers.servers}
        ports = {b"\n%d\r" % s.port: b"\n%d\r" % p.port for s, p in self._proxies.items()}
        sentinel = self.enter_context(Proxy(servers.sentinels[0].port, rewrite=ports))
        self.url = servers.url_of(sentinel.port)
        self.mixer = storm_models.write_mixer(plyfleet.folder / "mixer.onnx")
        self.processes = {
            role: [self._start(role) for _ in range(count)]
            for role, count in (("worker", 2), ("trainer", 1))
        }

    def is_ready(self):
        return all(self._all_said(role, texts) for role, texts in READY.items())

    def strike(self):
        """The next fault. They are dealt from a shuffled deck, so that every kind comes."""
        if not self._deck:
            self._deck = [
                *[("kill", "worker"), ("freeze", "worker"), ("trap", "connections")] * 2,
                *[("kill", "trainer"), ("freeze", "trainer"), ("kill", "redis")],
                *[("freeze", "redis"), ("cut", "connections"), ("flush", "scripts")],
                ("fail_over", "redis"),
            ]
            self._random.shuffle(self._deck)
        verb, what = self._deck.pop()
        if verb == "kill" and what in WORKING and not self._all_said(what, WORKING[what]):
            return  # else the storm would measure only how long TensorFlow takes to load
        if verb == "fail_over" and not self._servers.can_fail_over():
            return  # a replica that has yet to copy its primary has nothing to keep
        getattr(self, f"_{verb}")(what)
        self.struck[f"{verb} {what}"] += 1
        time.sleep(self._random.uniform(0.3, 1.5))
        for processes in self.processes.values():
            assert all(process.alive for process in processes), "a role ended by itself"

    def _all_said(self, role, texts):
        return all(text in process.log for process in self.processes[role] for text in texts)

    def _start(self, role):
        return self._plyfleet.start(role, *ROLES[role], "--threads=1", "--redis", self.url)

    def _kill(self, role):
        if role == "redis":
            self._servers.primary.restart()
            wait_until(lambda: not self._servers.primary.redis.info("persistence")["loading"])
            return
        processes = self.processes[role]
        processes.pop(self._random.randrange(len(processes))).kill()
        processes.append(self._start(role))

    def _freeze(self, role):
        if role == "redis":
            with self._servers.primary.frozen():
                time.sleep(self._random.uniform(0.5, 6))
            return
        process = self._random.choice(self.processes[role])
        process.signal(signal.SIGSTOP)
        time.sleep(self._random.uniform(0.5, 6 if role == "trainer" else 3))
        process.signal(signal.SIGCONT)

    def _fail_over(self, _):
        self._servers.fail_over()

    def _trap(self, _):
        for marker in MARKERS:
            self._proxies[self._servers.primary].trap(marker, after=self._random.random() < 0.5)

    def _cut(self, _):
        self._proxies[self._servers.primary].cut()

    def _flush(self, _):
        self._servers.primary.redis.script_flush()

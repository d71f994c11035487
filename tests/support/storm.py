"""A learning fleet of real processes, and the faults that a seeded storm throws at it."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack

from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.store import Registry
from broker.wire.keys import shard_tag
from tests.support import storm_models
from tests.support.proxy import Proxy
from tests.support.storm_models import MIXER, NETWORK, PICKY
from tests.support.topologies import slot_of
from tests.support.waiting import wait_until
from workers.runs.settings import store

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
    """Two workers and a trainer, which reach Redis by `url`. A subclass strikes at the servers.

    opening, faults: what comes first, and what is then dealt from a shuffled deck.
    """

    opening = []
    faults = [
        *[("kill", "worker"), ("freeze", "worker")] * 2,
        *[("kill", "trainer"), ("freeze", "trainer"), ("kill", "redis"), ("freeze", "redis")],
        *[("cut", "connections"), ("flush", "scripts"), ("fail_over", "redis")],
    ]

    def __init__(self, plyfleet, servers, seed):
        super().__init__()
        self.struck = Counter()
        self._plyfleet, self._servers = plyfleet, servers
        self._random, self._deck = random.Random(seed), self.opening[::-1]
        self.url = self._connect()
        self.mixer = storm_models.write_mixer(plyfleet.folder / "mixer.onnx")
        self.processes = {
            role: [self._start(role) for _ in range(count)]
            for role, count in (("worker", 2), ("trainer", 1))
        }

    def is_ready(self):
        return all(self._all_said(role, texts) for role, texts in READY.items())

    def strike(self):
        """The next fault. They are dealt from a deck, so that every kind comes."""
        if not self._deck:
            self._deck = self._random.sample(self.faults, len(self.faults))
        verb, what = self._deck.pop()
        if verb == "kill" and what in WORKING and not self._all_said(what, WORKING[what]):
            return  # else the storm would measure only how long TensorFlow takes to load
        if what in WORKING:
            getattr(self, f"_{verb}_role")(what)
        elif self._can(verb):
            getattr(self, f"_{verb}")()
        else:
            return
        self.struck[f"{verb} {what}"] += 1
        time.sleep(self._random.uniform(0.3, 1.5))
        for processes in self.processes.values():
            assert all(process.alive for process in processes), "a role ended by itself"

    def _all_said(self, role, texts):
        return all(text in process.log for process in self.processes[role] for text in texts)

    def _start(self, role, *more):
        return self._plyfleet.start(role, *ROLES[role], *more, "--threads=1", "--redis", self.url)

    def _kill_role(self, role):
        processes = self.processes[role]
        processes.pop(self._random.randrange(len(processes))).kill()
        processes.append(self._start(role))

    def _freeze_role(self, role):
        process = self._random.choice(self.processes[role])
        process.signal(signal.SIGSTOP)
        time.sleep(self._random.uniform(0.5, 6 if role == "trainer" else 3))
        process.signal(signal.SIGCONT)

    def _freeze(self):
        with self._victim().frozen():
            time.sleep(self._random.uniform(0.5, 6))

    def _flush(self):
        self._victim().redis.script_flush()


class SentinelStorm(Storm):
    """The roles reach the `Replicated` servers through proxies."""

    opening = [("fail_over", "redis")]
    faults = [*Storm.faults, *[("trap", "connections")] * 2]

    def _connect(self):
        servers = self._servers
        self._proxies = {s: self.enter_context(Proxy(s.port)) for s in servers.servers}
        ports = {b"\n%d\r" % s.port: b"\n%d\r" % p.port for s, p in self._proxies.items()}
        sentinel = self.enter_context(Proxy(servers.sentinels[0].port, rewrite=ports))
        return servers.url_of(sentinel.port)

    def _can(self, verb):
        """A replica that has yet to copy its primary has nothing to keep."""
        return verb != "fail_over" or self._servers.can_fail_over()

    def _victim(self):
        return self._servers.primary

    def _kill(self):
        self._servers.primary.restart()
        wait_until(lambda: not self._servers.primary.redis.info("persistence")["loading"])

    def _fail_over(self):
        self._servers.fail_over()

    def _trap(self):
        for marker in MARKERS:
            self._proxies[self._servers.primary].trap(marker, after=self._random.random() < 0.5)

    def _cut(self):
        self._proxies[self._servers.primary].cut()


class ShardedStorm(Storm):
    """Each model has up to three shards of a replicated `Cluster`."""

    opening = [
        *[("kill", "redis"), ("move", "slot"), ("change", "shards")],
        *[("fail_over", "redis"), ("outlast", "first shard")],
    ]
    faults = [*Storm.faults, *[("move", "slot"), ("change", "shards"), opening[-1]] * 2]

    def _connect(self):
        self._shards = 3
        self._transport = self.enter_context(Transport(self._servers.url))
        return self._servers.url

    def _start(self, role):
        return super()._start(role, *[f"--shards={self._shards}"] * (role == "worker"))

    def _can(self, verb):
        """One server fails at a time, and then only with a replica that has copied it."""
        return wait_until(self._servers.is_whole, what="the Cluster to mend")

    def _slot(self):
        """That of one of the network's shards."""
        shard = self._random.choice(Directory(self._transport).info(NETWORK).shards)
        return slot_of(shard_tag(NETWORK, shard.number))

    def _victim(self):
        return self._servers.owner(self._slot())

    def _kill(self):
        """It comes back once its replica has taken its place."""
        victim = self._servers.owner(slot := self._slot())
        victim.kill()
        wait_until(lambda: self._servers.owner(slot), what="a failover")
        victim.start()

    def _fail_over(self):
        self._servers.fail_over(self._victim())

    def _outlast(self):
        """The primary that takes the episodes wakes from a freeze to find itself replaced."""
        with self._servers.owner(slot_of(NETWORK)).frozen():
            time.sleep(5)

    def _move(self):
        source = self._servers.owner(slot := self._slot())
        target = self._random.choice([n for n in self._servers.primaries() if n is not source])
        self._servers.move(slot, source, target, lambda: time.sleep(0.05))

    def _change(self):
        self._shards = self._random.choice([n for n in (1, 2, 3) if n != self._shards])
        for model in (NETWORK, MIXER, PICKY):
            store(Registry(self._transport, model), {"shards": self._shards})

    def _cut(self):
        self._victim().redis.client_kill_filter(_type="normal", skipme=True)

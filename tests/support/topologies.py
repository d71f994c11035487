"""A private Redis Cluster, and a primary with a replica under a Sentinel."""

import socket
from contextlib import ExitStack, suppress

import redis
from redis.crc import key_slot

from tests.support.servers import Server, free_port, server_program
from tests.support.waiting import wait_until

SLOTS = 16384


class Cluster(ExitStack):
    """Primaries that share the slots evenly."""

    def __init__(self, folder, shards=3):
        super().__init__()
        options = ("--cluster-enabled", "yes", "--cluster-node-timeout", 2000)
        self.nodes = [Server(folder / f"node{n}", *options, port=_port()) for n in range(shards)]
        self.url = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)

    def start(self):
        for n, node in enumerate(self.nodes):
            self.enter_context(node)
            _cluster(node, "SET-CONFIG-EPOCH", n + 1)
            _cluster(node, "ADDSLOTS", *(s for s in range(SLOTS) if self.home(s) is node))
        for n, node in enumerate(self.nodes):
            for other in self.nodes[:n]:
                _cluster(node, "MEET", "127.0.0.1", other.port)
        self.wait()
        return self

    def wait(self):
        wait_until(lambda: all(b"state:ok" in _cluster(node, "INFO") for node in self.nodes))

    def home(self, slot):
        """The node that has `slot` at the start."""
        return self.nodes[slot * len(self.nodes) // SLOTS]

    def move(self, slot, source, target, pause):
        """Move a slot as `redis-cli --cluster reshard` does, calling `pause` between the steps."""
        _cluster(target, "SETSLOT", slot, "IMPORTING", _cluster(source, "MYID"))
        _cluster(source, "SETSLOT", slot, "MIGRATING", _cluster(target, "MYID"))
        while keys := _cluster(source, "GETKEYSINSLOT", slot, 4):
            pause()
            source.redis.migrate("127.0.0.1", target.port, keys, 0, 10_000)
        for node in dict.fromkeys([target, source, *self.nodes]):
            _cluster(node, "SETSLOT", slot, "NODE", _cluster(target, "MYID"))


def slot_of(name):
    return key_slot(name.encode())


def _cluster(node, *arguments):
    return node.redis.execute_command("CLUSTER", *arguments)


def _port():
    """Redis 6.2 always puts the cluster's bus 10,000 above the port."""
    while (bus := free_port()) <= 11_024 or not _is_free(bus - 10_000):
        pass
    return bus - 10_000


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


class Sentinel(Server):
    def __init__(self, folder, *lines):
        super().__init__(folder)
        folder.mkdir(parents=True)
        place = ["bind 127.0.0.1", f"port {self.port}", f"dir {folder}"]
        (folder / "sentinel.conf").write_text("\n".join([*place, *lines, ""]))

    def command(self):
        return [server_program(), str(self.folder / "sentinel.conf"), "--sentinel"]


class Replicated(ExitStack):
    """The servers and the Sentinel have passwords of their own. The URL's first seed is dead."""

    def __init__(self, folder):
        super().__init__()
        options = ("--requirepass", "data", "--masterauth", "data", "--repl-diskless-sync-delay", 0)
        self.primary = Server(folder / "primary", *options)
        self.replica = Server(
            folder / "replica", *options, "--replicaof", "127.0.0.1", self.primary.port
        )
        self.sentinel = Sentinel(
            folder / "sentinel",
            "requirepass watch",
            f"sentinel monitor fleet 127.0.0.1 {self.primary.port} 1",
            "sentinel auth-pass fleet data",
            "sentinel down-after-milliseconds fleet 1500",
            "sentinel failover-timeout fleet 5000",
        )
        for server in (self.primary, self.replica, self.sentinel):
            password = "watch" if server is self.sentinel else "data"
            server.redis = redis.Redis.from_url(server.url, protocol=2, password=password)
        seeds = f"127.0.0.1:{free_port()},127.0.0.1:{self.sentinel.port}"
        self.url = f"redis+sentinel://:data@{seeds}/fleet?sentinel_password=watch"

    def start(self):
        self.enter_context(self.primary)
        self.enter_context(self.replica)
        wait_until(lambda: self.replica.redis.info()["master_link_status"] == "up")
        self.enter_context(self.sentinel)  # only now, so that its first look finds the replica
        wait_until(lambda: any(r["master-link-status"] == "ok" for r in self._replicas()))
        return self

    def _replicas(self):
        return self.sentinel.redis.sentinel_slaves("fleet")

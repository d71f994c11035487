"""A private Redis Cluster, and a primary with replicas under Sentinels."""

import socket
from contextlib import ExitStack, suppress

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from tests.support.servers import Server, free_port, server_program
from tests.support.waiting import wait_until

SLOTS = 16384
PARTIAL_COVERAGE = ("--cluster-require-full-coverage", "no")  # or Redis stops all shards with one


class Cluster(ExitStack):
    """Primaries that share the slots evenly. With a certificate for each, `url` is for TLS.

    replicated: each has a replica, and those come last in `nodes`.
    """

    def __init__(self, folder, shards=3, certificates=(), replicated=False, arguments=()):
        super().__init__()
        self.nodes, self._shards = [], shards
        self._ports = [cluster_port() for _ in range(shards * (1 + replicated))]
        for n, port in enumerate(self._ports):
            options = ("--cluster-enabled", "yes", "--cluster-node-timeout", 2000, *arguments)
            options += ("--repl-diskless-sync-delay", 0, "--repl-ping-replica-period", 1)
            if certificates:
                options += ("--tls-cluster", "yes", "--tls-port", port, *certificates[n].arguments)
                port = None
            self.nodes.append(node := Server(folder / f"node{n}", *options, port=port))
            node.redis = redis.from_url(node.url, protocol=2, retry=Retry(NoBackoff(), 2))
        hosts = ",".join(f"127.0.0.1:{port}" for port in self._ports)
        self.url = f"redis+cluster://{hosts}"
        if certificates:
            self.url = f"rediss+cluster://localhost:{self._ports[0]}?{certificates[0].query}"

    def start(self):
        for n, node in enumerate(self.nodes):
            self.enter_context(node)
            _cluster(node, "SET-CONFIG-EPOCH", n + 1)
            if slots := [slot for slot in range(SLOTS) if self.home(slot) is node]:
                _cluster(node, "ADDSLOTS", *slots)
        for n, node in enumerate(self.nodes):
            for port in self._ports[:n]:
                _cluster(node, "MEET", "127.0.0.1", port)
        self.wait()
        for primary, replica in zip(self.nodes, self.nodes[self._shards :], strict=False):
            id = _cluster(primary, "MYID")
            wait_until(lambda id=id, replica=replica: id in _cluster(replica, "NODES"))
            _cluster(replica, "REPLICATE", id)
        wait_until(self.is_whole)
        return self

    def is_whole(self):
        """Whether every node knows of every replica, and each of those has copied its primary."""
        replicas = len(self.nodes) - self._shards
        with suppress(redis.RedisError):
            views = [_cluster(node, "NODES") for node in self.nodes]
            infos = [node.redis.info("replication") for node in self.nodes]
            return (
                all(view.count(b"slave") == replicas and b"fail" not in view for view in views)
                and sum(info.get("master_link_status") == "up" for info in infos) == replicas
            )
        return False

    def owner(self, slot):
        """The primary that says it has `slot` now."""
        for node in self.nodes:
            with suppress(redis.RedisError):
                for first, last, (_, port, *_), *_ in _cluster(node, "SLOTS"):
                    if first <= slot <= last and port == node.port:
                        return node
        return None

    def primaries(self):
        return [node for node in self.nodes if node.redis.info("replication")["role"] == "master"]

    def replica_of(self, primary):
        port = primary.redis.info("replication")["slave0"]["port"]
        return next(node for node in self.nodes if node.port == port)

    def fail_over(self, primary):
        """A planned failover."""
        _cluster(self.replica_of(primary), "FAILOVER")
        wait_until(lambda: primary not in self.primaries())

    def wait(self):
        wait_until(lambda: all(b"state:ok" in _cluster(node, "INFO") for node in self.nodes))

    def home(self, slot):
        """The node that has `slot` at the start."""
        return self.nodes[slot * self._shards // SLOTS]

    def move(self, slot, source, target, pause):
        """Move a slot as `redis-cli --cluster reshard` does, calling `pause` between the steps."""
        _cluster(target, "SETSLOT", slot, "IMPORTING", _cluster(source, "MYID"))
        _cluster(source, "SETSLOT", slot, "MIGRATING", _cluster(target, "MYID"))
        while keys := _cluster(source, "GETKEYSINSLOT", slot, 4):
            pause()
            source.redis.migrate("127.0.0.1", target.port, keys, 0, 10_000)
        for node in dict.fromkeys([target, source, *self.primaries()]):
            _cluster(node, "SETSLOT", slot, "NODE", _cluster(target, "MYID"))


def slot_of(name):
    return key_slot(name.encode())


def _cluster(node, *arguments):
    return node.redis.execute_command("CLUSTER", *arguments)


def cluster_port():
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
    """The servers and the Sentinels have passwords of their own. The URL's first seed is dead.

    Its Sentinels know nothing of each other at first, and each may decide a failover alone.
    """

    def __init__(self, folder, *options, replicas=1, sentinels=1, down_after=1.5):
        super().__init__()
        self._folder, self._down_after = folder, down_after
        options += ("--requirepass", "data", "--masterauth", "data")
        options += ("--repl-diskless-sync-delay", 0)
        self.servers = [Server(folder / f"server{n}", *options) for n in range(1 + replicas)]
        again = Retry(NoBackoff(), 2)  # Sentinel drops the clients of a server that it changes
        for server in self.servers:
            server.redis = redis.from_url(server.url, protocol=2, password="data", retry=again)
        self.primary, self.replica = self.servers[:2]
        self.sentinels = [self.sentinel_of(self.primary) for _ in range(sentinels)]
        self.url = self.url_of(free_port(), *(sentinel.port for sentinel in self.sentinels))

    def start(self):
        for server in self.servers:
            self.enter_context(server)
        for replica in self.servers[1:]:
            replica.redis.replicaof("127.0.0.1", self.primary.port)
        wait_until(self._is_replicating)
        for sentinel in self.sentinels:  # only now, so that its first look finds the replicas
            self.enter_context(sentinel)
        wait_until(self.can_fail_over)
        return self

    def sentinel_of(self, server):
        """One more Sentinel, not yet started, that takes `server` for the primary."""
        sentinel = Sentinel(
            self._folder / f"sentinel{free_port()}",
            "requirepass watch",
            f"sentinel monitor fleet 127.0.0.1 {server.port} 1",
            "sentinel auth-pass fleet data",
            f"sentinel down-after-milliseconds fleet {self._down_after * 1000:.0f}",
            "sentinel failover-timeout fleet 20000",
        )
        sentinel.redis = redis.Redis.from_url(sentinel.url, protocol=2, password="watch")
        return sentinel

    @staticmethod
    def url_of(*ports):
        seeds = ",".join(f"127.0.0.1:{port}" for port in ports)
        return f"redis+sentinel://:data@{seeds}/fleet?sentinel_password=watch"

    def can_fail_over(self):
        views = [sentinel.redis.sentinel_slaves("fleet") for sentinel in self.sentinels]
        states = [(r["flags"], r["master-link-status"]) for view in views for r in view]
        expected = [("slave", "ok")] * len(views) * (len(self.servers) - 1)
        return states == expected and self._is_replicating()

    def fail_over(self):
        """A planned failover. The old primary takes writes for some seconds after this returns."""
        leader, old = self.sentinels[-1].redis, self.primary
        leader.execute_command("SENTINEL", "FAILOVER", "fleet")

        def promoted():
            _, port = leader.sentinel_get_master_addr_by_name("fleet", return_responses=True)
            return next((s for s in self.servers if s.port == port and s is not old), None)

        self.primary, self.replica = wait_until(promoted), old

    def _is_replicating(self):
        """A replica's append-only file is whole only once it has been rewritten after a sync."""
        infos = [server.redis.info() for server in self.servers if server is not self.primary]
        return all(
            info.get("master_link_status") == "up"
            and not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"])
            for info in infos
        )

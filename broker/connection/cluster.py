"""Finding the node of a Redis Cluster that owns a key."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from redis.crc import key_slot

from broker.connection.addresses import RedisAddress
from broker.connection.commands import pairs
from broker.connection.link import Link
from broker.connection.refusals import Migrating, Moved
from broker.connection.replication import ASK_FOR_REPLICAS, count_replicas
from broker.wire.errors import Disconnected, Unavailable

_MOST_REDIRECTIONS = 5
_LAST_OWNER_SECONDS = 1.0
_NEWS_SECONDS = 1.0  # in which a primary that runs again hears that it was replaced


class ClusterNode(NamedTuple):
    """hostname: one that it announces beside `host`, for TLS."""

    host: str
    port: int
    hostname: str = ""


class SlotMap:
    """What the node `asked` answered to CLUSTER SLOTS. nodes: all, with the replicas."""

    def __init__(self, ranges: Sequence[Any], asked: ClusterNode) -> None:
        self._ranges = [
            (first, last, [_node(asked, *entry) for entry in entries])
            for first, last, *entries in ranges
        ]
        self.servers = {nodes[0] for _, _, nodes in self._ranges}
        self.nodes = dict.fromkeys(node for _, _, nodes in self._ranges for node in nodes)

    def owner(self, key: str) -> ClusterNode | None:
        return next(iter(self._holders(key)), None)

    def count_replicas(self, key: str) -> int:
        """Those that are not known to have failed, and so could be promoted."""
        return len(self._holders(key)[1:])

    def _holders(self, key: str) -> list[ClusterNode]:
        slot = key_slot(key.encode())
        return next((nodes for first, last, nodes in self._ranges if first <= slot <= last), [])


class Cluster:
    """It asks afresh for each link, which is how a move is followed."""

    def __init__(self, address: RedisAddress) -> None:
        self._address = address
        self._seeds = [ClusterNode(seed["host"], seed.get("port", 6379)) for seed in address.seeds]
        self._nodes = self._seeds
        """Whom to ask, in order: the URL's servers, and those that they have told of."""
        self._slots = SlotMap([], self._seeds[0])
        """As last heard."""
        self._lost: set[str] = set()
        """The keys whose last owner could not be reached."""

    def connect(self, probe: tuple[str, str], timeout: float) -> Link:
        """A link to the owner of the key that the command `probe` reads."""
        deadline, share = time.monotonic() + timeout, timeout / len(self._seeds)
        key = probe[1]  # its last owner is asked first, so that no other node's silence delays it
        if key not in self._lost and (owner := self._slots.owner(key)):
            with suppress(Unavailable):
                seconds = min(max(share, timeout / 2), _LAST_OWNER_SECONDS)
                return self._follow(owner, probe, seconds, deadline)
            self._lost.add(key)
        for node in self._nodes:
            try:
                return self._follow(node, probe, share, deadline)
            except Unavailable as error:
                if node in self._seeds and not isinstance(error, Disconnected):
                    raise
                # Any other's address may have passed to a stranger, whose refusal is no verdict.
                failure = Disconnected(str(error))
                self._nodes = [*(other for other in self._nodes if other != node), node]
                if time.monotonic() >= deadline:
                    break
        raise failure

    def _follow(
        self, node: ClusterNode, probe: tuple[str, str], share: float, deadline: float
    ) -> Link:
        """A node's map of the slots may be stale, so only its owner's own word counts."""
        where, key = self._address.where, probe[1]
        for _ in range(_MOST_REDIRECTIONS):
            seconds = min(share, deadline - time.monotonic())
            answer_by = time.monotonic() + seconds
            options = {**self._address.options, "host": node.host, "port": node.port}
            names = [*filter(None, [node.hostname]), node.host, *(s.host for s in self._seeds)]
            with ExitStack() as stack:
                link = Link(options, where, seconds, names)
                stack.callback(link.close)
                # MOVED's target is this map's, which also has the name that TLS needs.
                link.send([("CLUSTER", "SLOTS"), probe], answer_by)
                owner = self._learn(link.receive(answer_by), node, key)
                try:
                    with suppress(Migrating):
                        link.receive(answer_by)
                except Moved:
                    node = owner or node
                else:
                    stack.pop_all()
                    self._lost.discard(key)
                    return link
        raise Disconnected(f"the nodes of {where} do not agree on who owns {key}")

    def confirm(
        self,
        probe: tuple[str, str],
        written: float,
        link: Link,
        copies: int | None,
        deadline: float,
    ) -> bool:
        """Whether any failover would keep what `link` wrote, given that so many replicas have it.

        A primary that wakes from a freeze takes writes until it hears that it was replaced. Its
        successor has left it by then, but is still a replica in its map. So is one that has only
        died, for the node timeout; but then the primary keeps the slot well after `written`.
        """
        if copies is None or (copies and copies >= self._slots.count_replicas(probe[1])):
            return True
        has_heard = time.monotonic() > written + _NEWS_SECONDS
        link.send([("CLUSTER", "SLOTS"), probe], deadline)
        wanted = self.read_slots(link.receive(deadline)).count_replicas(probe[1])
        with suppress(Migrating):
            link.receive(deadline)  # or else MOVED, and the write is made again at the owner
        if copies < wanted and has_heard:
            link.send([ASK_FOR_REPLICAS], deadline)
            wanted = count_replicas(link, deadline) or 0
        return copies >= wanted

    def read_slots(self, ranges: Sequence[Any]) -> SlotMap:
        return SlotMap(ranges, self._seeds[0])

    def _learn(self, ranges: list[Any], asked: ClusterNode, key: str) -> ClusterNode | None:
        """Remember the cluster's nodes, and return the owner of `key`."""
        slots = SlotMap(ranges, asked)
        if owner := slots.owner(key):  # else `asked` has left the cluster
            kept = [node for node in self._nodes if node in slots.nodes or node in self._seeds]
            self._slots, self._nodes = slots, list(dict.fromkeys([*kept, *slots.nodes]))
        return owner


def _node(asked: ClusterNode, endpoint: bytes | None, port: int, *rest: Any) -> ClusterNode:
    """With no endpoint, it is reached as `asked` was. "?" stands for a hostname that is not set."""
    more = pairs(rest[1]) if len(rest) > 1 else {}  # Redis 6.2 has only the node's id here
    host = more.get(b"ip") if endpoint == b"?" else endpoint
    return ClusterNode(
        host.decode() if host else asked.host, port, more.get(b"hostname", b"").decode()
    )

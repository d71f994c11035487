"""The one way to Redis. It finds the server that holds a model, and keeps a few idle links."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from broker.connection.absences import Absences
from broker.connection.addresses import parse_address, resolve_namespace, resolve_url
from broker.connection.cluster import Cluster, SlotMap
from broker.connection.commands import Argument, Command, Script
from broker.connection.keepalive import Keepalive
from broker.connection.link import PATIENCE, Link
from broker.connection.memory import Memory
from broker.connection.mistakes import check_scheme, check_tls_options
from broker.connection.replication import ASK_FOR_REPLICAS, Confirm, await_replicas, count_replicas
from broker.connection.sentinel import Sentinels
from broker.wire.errors import Disconnected, Unavailable
from broker.wire.keys import Keys, ShardKeys, check_name, check_namespace, models_key, shard_tag

T = TypeVar("T")
_IDLE_LINKS = 4
_PROBE_SECONDS = 1.0


class Transport:
    """Safe across threads. Where a method takes a model, that stands for its first shard, the tag
    of `shard_keys` for any other, and None for the list of models.

    A command may be sent twice when its link turns out to be dead, so each must be idempotent.
    A `timeout` bounds the whole of a call. Without one, only silence ends it.
    """

    def __init__(self, url: str | None = None, namespace: str | None = None) -> None:
        self.url = resolve_url(url)
        self.namespace = check_namespace(resolve_namespace(namespace, self.url))
        self._address = address = parse_address(self.url)
        self.where = address.where
        self._cluster = Cluster(address) if address.kind == "cluster" else None
        self._sentinels = Sentinels(address) if address.kind == "sentinel" else None
        self.is_cluster = self._cluster is not None
        self.keepalive, self.absences = Keepalive(), Absences()
        self._checked = False
        self._next_scheme_check = 0.0
        self._idle: defaultdict[str | None, deque[Link]] = defaultdict(deque)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.absences.forget()
        for links in list(self._idle.values()):
            _close_all(links)

    def keys(self, model: str) -> Keys:
        return Keys(self.namespace, model)

    def shard_keys(self, model: str, shard: int) -> ShardKeys:
        return ShardKeys(self.namespace, shard_tag(check_name(model), shard))

    def slots(self, model: str) -> SlotMap:
        """A Cluster's slots, as the server that holds `model` knows them."""
        assert self._cluster
        return self._cluster.read_slots(self.execute(model, "CLUSTER", "SLOTS"))

    def check_login(self, model: str | None = None) -> None:
        """Raise if Redis refuses us or is unfit, for a role that would learn that late.

        It may be away.
        """
        with suppress(Disconnected):
            self.execute(model, "TIME", timeout=1.0)
            self.memory(model, timeout=1.0).check()

    def memory(self, model: str | None, timeout: float = math.inf) -> Memory:
        """Of the server that holds `model`, as far as it will say."""
        try:
            return Memory.from_info(self.execute(model, "INFO", "memory", timeout=timeout))
        except Disconnected:
            raise
        except Unavailable:
            return Memory()

    def connect(self, model: str | None, timeout: float = math.inf) -> Link:
        """A new link, which is the caller's to close."""
        if not self._checked:  # only once: later, a certificate may be halfway through its renewal
            check_tls_options(self._address.options, self.where)
            self._checked = True
        timeout = min(timeout, PATIENCE)
        if self._sentinels:
            return self._sentinels.connect(timeout)
        if self._cluster:
            return self._cluster.connect(self._probe(model), timeout)
        return Link(self._address.options, self.where, timeout)

    def execute(self, model: str | None, *command: Argument, timeout: float = math.inf) -> Any:
        return self.pipeline(model, command, timeout=timeout)[0]

    def pipeline(
        self, model: str | None, *commands: Command, timeout: float = math.inf
    ) -> list[Any]:
        return self._call(model, lambda link, deadline: link.call(commands, deadline), timeout)

    def transaction(self, model: str, *commands: Command) -> None:
        self.pipeline(model, ("MULTI",), *commands, ("EXEC",))

    def run(
        self,
        model: str,
        script: Script,
        keys: Sequence[str],
        arguments: Sequence[Argument],
        timeout: float = math.inf,
        durable: object = None,
    ) -> Any:
        """durable: the script's answer for a write that must outlast a failover.

        That answer is returned only once the replicas have the write, if there are any.
        """

        def converse(link: Link, deadline: float) -> Any:
            command = link.script(script, keys, arguments)
            if durable is None:
                return link.call([command], deadline)[0]
            link.send([command, ASK_FOR_REPLICAS], deadline)
            answer, replicas = link.receive(deadline), count_replicas(link, deadline)
            if answer == durable:
                await_replicas(link, replicas, self._confirm(model), deadline)
            return answer

        return self._call(model, converse, timeout)

    def _probe(self, model: str | None) -> tuple[str, str]:
        """A read that only the owner of the model's slot answers."""
        if model is None:
            return "SMEMBERS", models_key(self.namespace)
        return "XLEN", ShardKeys(self.namespace, model).requests[0]

    def _confirm(self, model: str) -> Confirm | None:
        if self._cluster:
            return partial(self._cluster.confirm, self._probe(model), time.monotonic())
        return self._sentinels.confirm if self._sentinels else None

    def _call(self, model: str | None, converse: Callable[[Link, float], T], timeout: float) -> T:
        deadline = time.monotonic() + timeout
        try:
            outcome = self._on_a_link(model, converse, deadline)
        except Disconnected:
            if time.monotonic() >= self._next_scheme_check:
                self._next_scheme_check = time.monotonic() + PATIENCE
                for seed in self._address.seeds:
                    check_scheme(seed, self.where, min(deadline - time.monotonic(), _PROBE_SECONDS))
            raise
        self._next_scheme_check = math.inf
        return outcome

    def _on_a_link(
        self, model: str | None, converse: Callable[[Link, float], T], deadline: float
    ) -> T:
        began, idle = time.monotonic(), self._idle[model if self._cluster else None]
        while True:
            used = _take(idle)
            link = used or self.connect(model, deadline - time.monotonic())
            try:
                outcome = converse(link, deadline)
            except BaseException as error:
                link.close()
                if used and isinstance(error, Disconnected):
                    _close_all(idle)  # it may have died long ago, while idle, and they with it
                    if time.monotonic() < min(deadline, began + PATIENCE):
                        continue
                raise
            if len(idle) < _IDLE_LINKS:
                idle.append(link)
            else:
                link.close()
            return outcome


def _close_all(links: deque[Link]) -> None:
    while link := _take(links):
        link.close()


def _take(links: deque[Link]) -> Link | None:
    try:
        return links.pop()
    except IndexError:
        return None

"""The one way to Redis. It finds the server that holds a model, and keeps a few idle links."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from typing import Any, Self

from redis.crc import key_slot

from broker.connection.addresses import Options, parse_address, resolve_url
from broker.connection.commands import Argument, Command, Script
from broker.connection.link import PATIENCE, Link
from broker.connection.memory import Memory
from broker.wire.errors import Disconnected, Unavailable
from broker.wire.keys import DEFAULT_NAMESPACE, Keys, check_namespace, models_key

_IDLE_LINKS = 4


class Transport:
    """Safe across threads. Where a method takes a model, None stands for the list of models.

    A command may be sent twice when its link turns out to be dead, so each must be idempotent.
    """

    def __init__(self, url: str | None = None, namespace: str = DEFAULT_NAMESPACE) -> None:
        self.url = resolve_url(url)
        self.namespace = check_namespace(namespace)
        self._address = parse_address(self.url)
        self.where = self._address.where
        self._seeds = deque(self._address.seeds)
        self._idle: defaultdict[str | None, deque[Link]] = defaultdict(deque)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for links in list(self._idle.values()):
            while link := _take(links):
                link.close()

    def keys(self, model: str) -> Keys:
        return Keys(self.namespace, model)

    def check_login(self, model: str | None = None) -> None:
        """Raise if Redis refuses us or is unfit, for a role that would learn that late.

        It may be away.
        """
        with suppress(Disconnected):
            self.execute(model, "TIME", timeout=1.0)
            self.memory(model, timeout=1.0).check()

    def memory(self, model: str | None, timeout: float = PATIENCE) -> Memory:
        """Of the server that holds `model`, as far as it will say."""
        try:
            return Memory.from_info(self.execute(model, "INFO", "memory", timeout=timeout))
        except Disconnected:
            raise
        except Unavailable:
            return Memory()

    def connect(self, model: str | None, timeout: float = PATIENCE) -> Link:
        """A new link, which is the caller's to close."""
        options = self._address.options
        if self._address.kind:
            host, port = self._locate(model, timeout)
            options = {**options, "host": host, "port": port}
        return Link(options, self.where, timeout)

    def execute(self, model: str | None, *command: Argument, timeout: float = PATIENCE) -> Any:
        return self.pipeline(model, command, timeout=timeout)[0]

    def pipeline(
        self, model: str | None, *commands: Command, timeout: float = PATIENCE
    ) -> list[Any]:
        return self._call(model, lambda _: commands, timeout)

    def transaction(self, model: str, *commands: Command) -> None:
        self.pipeline(model, ("MULTI",), *commands, ("EXEC",))

    def run(
        self,
        model: str,
        script: Script,
        keys: Sequence[str],
        arguments: Sequence[Argument],
        timeout: float = PATIENCE,
    ) -> Any:
        return self._call(model, lambda link: [link.script(script, keys, arguments)], timeout)[0]

    def _call(
        self, model: str | None, commands: Callable[[Link], Sequence[Command]], timeout: float
    ) -> list[Any]:
        deadline = time.monotonic() + timeout
        idle = self._idle[model if self._address.kind == "cluster" else None]
        while True:
            used = _take(idle)
            link = used or self.connect(model, deadline - time.monotonic())
            try:
                answers = link.call(commands(link), deadline - time.monotonic())
            except BaseException as error:
                link.close()
                if used and isinstance(error, Disconnected) and time.monotonic() < deadline:
                    continue  # it may have died long ago, while idle
                raise
            if len(idle) < _IDLE_LINKS:
                idle.append(link)
            else:
                link.close()
            return answers

    def _locate(self, model: str | None, timeout: float) -> tuple[str, int]:
        """Ask the URL's servers in turn, afresh for each link: that is how a move is followed."""
        failure = Disconnected(f"no server at {self.where} knows where the fleet's keys are")
        seeds = list(self._seeds)
        share = timeout / len(seeds)
        for seed in seeds:
            try:
                with closing(Link(seed, self.where, share)) as link:
                    if found := self._ask(link, seed, model, share):
                        return found
            except Disconnected as error:
                failure = error
            self._seeds.rotate(-1)  # next time, begin with another
        raise failure

    def _ask(
        self, link: Link, seed: Options, model: str | None, timeout: float
    ) -> tuple[str, int] | None:
        nodes: Iterable[Any]
        if self._address.kind == "sentinel":
            question = ("SENTINEL", "get-master-addr-by-name", self._address.service)
            nodes = filter(None, link.call([question], timeout))
        else:
            slot = key_slot((model or models_key(self.namespace)).encode())
            [ranges] = link.call([("CLUSTER", "SLOTS")], timeout)
            nodes = (primary for first, last, primary, *_ in ranges if first <= slot <= last)
        for host, port, *_ in nodes:
            return host.decode() if host else seed["host"], int(port)
        return None


def _take(links: deque[Link]) -> Link | None:
    try:
        return links.pop()
    except IndexError:
        return None

"""Following the primary that the Sentinels name.

A planned failover leaves the old primary writable, and its connections open, for some ten seconds.
So a thread watches each Sentinel, and the links to a server that has been replaced are cut.
"""

import copy
import math
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from broker.connection.addresses import Options, RedisAddress
from broker.connection.commands import pairs
from broker.connection.link import PATIENCE, Link
from broker.wire.errors import Disconnected, FleetError, Unavailable

_POLL_SECONDS = 0.5
_LATE_SECONDS = 0.5  # how long a slow Sentinel is waited for, once another has answered
_RETRY_SECONDS = 0.1
_IDLE_SECONDS = 2.0
_MISSED_PINGS_MS = 3000  # a Sentinel pings each second

Server = tuple[str, int]


class View(NamedTuple):
    """What one Sentinel says.

    epoch: each failover raises it, so a Sentinel with a lower one is stale.
    electing: a failover has begun, and `primary` is about to be replaced.
    replicas: all that it knows. candidates: those that it takes to be alive and up to date.
    """

    epoch: int
    primary: Server
    electing: bool
    replicas: int
    candidates: int


@dataclass
class _Watch:
    """began: when the question now open was put. asked: the same for the last one that ended."""

    seed: Options
    running: bool = False
    began: float = math.inf
    asked: float = -math.inf
    view: View | None = None
    error: FleetError | None = None


class Sentinels:
    """Safe across threads. Its own threads run only while it has links open."""

    def __init__(self, address: RedisAddress) -> None:
        self._address = address
        self._watches = [_Watch(seed) for seed in address.seeds]
        self._links: WeakKeyDictionary[Link, Server] = WeakKeyDictionary()
        self._news = threading.Condition()
        self._wanted = -math.inf
        self._ever_found = False

    def connect(self, timeout: float) -> Link:
        deadline = time.monotonic() + timeout
        with self._news:
            self._look(deadline)
            *others, last = dict.fromkeys(view.primary for view in self._newest())
        for server in others:
            try:
                return self._open(server, deadline)
            except Disconnected:
                continue
        try:
            return self._open(last, deadline)
        except Disconnected:
            with self._news:  # the last word of a Sentinel that has gone must not stand for ever
                for watch in self._watches:
                    watch.view = None if watch.error else watch.view
            raise

    def confirm(self, link: Link, copies: int | None, deadline: float) -> bool:
        """Whether any failover would keep what `link` wrote, given that so many replicas have it.

        The replica that is being promoted takes no more writes, while the others still do.
        """
        with self._news:
            known = [view.replicas for view in self._newest()]
            if not (copies and known and copies >= max(known)):
                self._look(deadline)
            views = [view for view in self._newest() if view.primary == self._links.get(link)]
        if not views:
            raise Disconnected(f"the primary of {self._address.where} has been replaced")
        if any(view.electing for view in views):
            return False
        return copies is None or copies >= max(view.candidates for view in views)

    def _open(self, server: Server, deadline: float) -> Link:
        address, (host, port) = self._address, server
        options = {**address.options, "host": host, "port": port}
        names = [host, *(seed["host"] for seed in address.seeds)]
        with ExitStack() as stack:
            link = Link(options, address.where, deadline - time.monotonic(), names)
            stack.callback(link.close)
            [hello] = link.call([("HELLO", 2)], deadline)  # as ROLE, but any user may ask
            if pairs(hello)[b"role"] != b"master":
                raise Disconnected(f"the Sentinels of {address.where} name a replica as primary")
            with self._news:
                self._links[link] = server
                self._start_watching()
                self._cut_stale_links()
            stack.pop_all()
        return link

    def _newest(self) -> list[View]:
        views = [watch.view for watch in self._watches if watch.view]
        epoch = max((view.epoch for view in views), default=0)
        return [view for view in views if view.epoch == epoch]

    def _look(self, deadline: float) -> None:
        """Have every Sentinel asked now, and wait for those that answer. `_news` is held."""
        watches, news = self._watches, self._news
        self._wanted = now = time.monotonic()
        self._start_watching()
        news.notify_all()

        def heard() -> bool:
            return any(w.asked >= now and not w.error for w in watches)

        def is_awaited(watch: _Watch) -> bool:
            return watch.asked < now and not watch.error and watch.began > now - _LATE_SECONDS

        seconds = min(deadline - now, PATIENCE)
        news.wait_for(lambda: heard() or all(w.asked >= now for w in watches), seconds)
        if not heard():
            raise self._why_unheard()
        news.wait_for(lambda: not any(map(is_awaited, watches)), min(_LATE_SECONDS, seconds / 4))

    def _why_unheard(self) -> FleetError:
        errors = [watch.error for watch in self._watches if watch.error]
        where, service = self._address.where, self._address.service
        for error in errors:
            if "No such master" in str(error):  # once it was known, it is being set up again
                kind = Disconnected if self._ever_found else Unavailable
                return kind(f"the Sentinels of {where} know no service {service!r}")
            if not isinstance(error, Disconnected):
                return copy.copy(error)
        return Disconnected(f"no Sentinel answers: {errors[0] if errors else where}")

    def _start_watching(self) -> None:
        for watch in self._watches:
            if not watch.running:
                watch.running = True
                threading.Thread(
                    target=self._run, args=(watch,), name="sentinel", daemon=True
                ).start()

    def _run(self, watch: _Watch) -> None:
        while True:
            watch.began = time.monotonic()
            try:
                with closing(Link(watch.seed, self._address.where, PATIENCE)) as link:
                    while self._report(watch, _ask(link, self._address.service)):
                        watch.began = time.monotonic()
                return
            except FleetError as error:
                if not self._report(watch, error):
                    return
                time.sleep(_RETRY_SECONDS)

    def _report(self, watch: _Watch, outcome: View | FleetError) -> bool:
        """Note a Sentinel's answer, and wait for the time to ask again. False if there is none."""
        with self._news:
            watch.asked, watch.began = watch.began, math.inf
            if isinstance(outcome, View):
                watch.view, watch.error, self._ever_found = outcome, None, True
                self._cut_stale_links()
            else:
                watch.error = outcome
            self._news.notify_all()
            self._news.wait_for(lambda: self._wanted > watch.asked, _POLL_SECONDS)
            in_use = any(link.fileno() >= 0 for link in self._links)
            watch.running = in_use or time.monotonic() - self._wanted < _IDLE_SECONDS
            watch.running |= self._wanted > watch.asked
            return watch.running

    def _cut_stale_links(self) -> None:
        primaries = {view.primary for view in self._newest()}
        for link, server in list(self._links.items()):
            if server not in primaries:
                link.cut()
                del self._links[link]


def _ask(link: Link, service: str) -> View:
    questions = ("master", "get-master-addr-by-name", "replicas")
    state, (host, port), replicas = link.call([("SENTINEL", q, service) for q in questions])
    state = pairs(state)
    # From the promotion until the failover ends, only the second answer is about the new primary.
    promoted = (host, port) != (state[b"ip"], state[b"port"])
    return View(
        int(state[b"config-epoch"]),
        (host.decode(), int(port)),
        b"failover_in_progress" in state[b"flags"] and not promoted,
        len(replicas),
        0 if promoted else sum(_is_candidate(pairs(replica)) for replica in replicas),
    )


def _is_candidate(replica: dict[bytes, Any]) -> bool:
    """One that another Sentinel has just promoted still counts, until this one hears of that."""
    return (
        replica[b"master-link-status"] == b"ok"
        and replica[b"slave-priority"] != b"0"
        and int(replica[b"last-ok-ping-reply"]) < _MISSED_PINGS_MS
    )

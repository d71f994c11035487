"""A worker: a thread for each model, so that a busy one cannot starve another."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from broker.connection.transport import Transport
from workers.inference.server import ModelServer, ServingSettings
from workers.models.sources.source import Source
from workers.process.keepalive import kept_alive
from workers.report import metrics

if TYPE_CHECKING:
    from workers.process.scrape import Scrape

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.2
_REPORT_EVERY = 50  # watches


class Worker:
    def __init__(
        self, transport: Transport, sources: Sequence[Source], settings: ServingSettings
    ) -> None:
        self._transport = transport
        self.servers = [ModelServer(transport, source, settings) for source in sources]
        self._marks = {server: server.counters.mark() for server in self.servers}
        self._reported: dict[ModelServer, str] = {}

    def run(self, stop: threading.Event) -> None:
        """Serve until `stop` is set. Raises if no model loads, or if Redis refuses the worker."""
        with kept_alive(self._transport), ThreadPoolExecutor(len(self.servers), "server") as pool:
            running, watches = [pool.submit(server.run, stop) for server in self.servers], 0
            try:
                while not wait(running, _WATCH_SECONDS, FIRST_EXCEPTION).done:
                    self._check_failures()
                    if (watches := watches + 1) % _REPORT_EVERY == 0:
                        self._report()
            finally:
                stop.set()
        for server, finished in zip(self.servers, running, strict=True):
            finished.result()
            if server.state == "serving":
                log.info("%s: in all, %s", server.name, server.counters.describe())

    def awaited(self) -> str | None:
        """The models that are not warm, if there are any."""
        cold = [server for server in self.servers if server.state != "serving"]
        return (
            "; ".join(f"{server.name}: {server.failure or server.state}" for server in cold) or None
        )

    def export(self, scrape: "Scrape") -> None:
        for server in self.servers:
            metrics.worker(scrape, server.name, server.stats())
        metrics.fleet(scrape, self._transport, [server.name for server in self.servers])

    def _check_failures(self) -> None:
        failed = [(server, failure) for server in self.servers if (failure := server.failure)]
        if len(failed) == len(self.servers):
            raise failed[-1][1]
        for server, failure in failed:
            if self._reported.get(server) != str(failure):
                self._reported[server] = str(failure)
                log.error("%s: cannot be served: %s", server.name, failure)

    def _report(self) -> None:
        for server in self.servers:
            if server.counters.requests > self._marks[server].requests:
                log.info("%s: %s", server.name, server.counters.describe(self._marks[server]))
            self._marks[server] = server.counters.mark()

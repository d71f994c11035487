"""A worker: a thread for each model, so that a busy one cannot starve another."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from broker.connection.transport import Transport
from workers.inference.lane import Lane, Settings
from workers.models.sources.source import Source
from workers.process.keepalive import kept_alive
from workers.report import metrics

if TYPE_CHECKING:
    from workers.process.scrape import Scrape

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.2
_REPORT_EVERY = 50  # watches


class Worker:
    def __init__(self, transport: Transport, sources: Sequence[Source], settings: Settings) -> None:
        self._transport = transport
        self.lanes = [Lane(transport, source, settings) for source in sources]
        self._marks = {lane: lane.tally.mark() for lane in self.lanes}
        self._reported: dict[Lane, str] = {}

    def run(self, stop: threading.Event) -> None:
        """Serve until `stop` is set. Raises if no model loads, or if Redis refuses the worker."""
        with kept_alive(self._transport), ThreadPoolExecutor(len(self.lanes), "lane") as pool:
            running, watches = [pool.submit(lane.run, stop) for lane in self.lanes], 0
            try:
                while not wait(running, _WATCH_SECONDS, FIRST_EXCEPTION).done:
                    self._check_failures()
                    if (watches := watches + 1) % _REPORT_EVERY == 0:
                        self._report()
            finally:
                stop.set()
        for lane, finished in zip(self.lanes, running, strict=True):
            finished.result()
            if lane.state == "serving":
                log.info("%s: in all, %s", lane.name, lane.tally.describe())

    def awaited(self) -> str | None:
        """The models that are not warm, if there are any."""
        cold = [lane for lane in self.lanes if lane.state != "serving"]
        return "; ".join(f"{lane.name}: {lane.failure or lane.state}" for lane in cold) or None

    def export(self, scrape: "Scrape") -> None:
        for lane in self.lanes:
            metrics.worker(scrape, lane.name, lane.stats())
        metrics.fleet(scrape, self._transport, [lane.name for lane in self.lanes])

    def _check_failures(self) -> None:
        failed = [(lane, failure) for lane in self.lanes if (failure := lane.failure)]
        if len(failed) == len(self.lanes):
            raise failed[-1][1]
        for lane, failure in failed:
            if self._reported.get(lane) != str(failure):
                self._reported[lane] = str(failure)
                log.error("%s: cannot be served: %s", lane.name, failure)

    def _report(self) -> None:
        for lane in self.lanes:
            if lane.tally.requests > self._marks[lane].requests:
                log.info("%s: %s", lane.name, lane.tally.describe(self._marks[lane]))
            self._marks[lane] = lane.tally.mark()

"""A trainer's start and end: its folder's lock, its heartbeat, and the thread that stores."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

import msgspec

from broker.connection.backoff import UntilStopped
from broker.registry.catalog import Catalog
from broker.registry.presence import Heartbeat
from broker.registry.stats import TrainerStats
from broker.registry.store import Registry
from workers.process.durable import find_disk_trouble, using_disk
from workers.process.keepalive import kept_alive
from workers.process.pulse import Pulse, find_hang
from workers.runs.folder import ModelFolder
from workers.training.session import TrainingSession

log = logging.getLogger(__name__)

_STANDBY_SECONDS = 0.5


class Lifecycle(ExitStack):
    """origin: as a role's `Claim` has it. failure: what ended the storing, and so set `stop`."""

    def __init__(self, registry: Registry, folder: ModelFolder, stop: threading.Event) -> None:
        super().__init__()
        self.heartbeat = Heartbeat(registry.transport, registry.model, "trainer", self.stats)
        self.origin: Callable[[], str | None] = lambda: None
        self.failure: BaseException | None = None
        self.session: TrainingSession | None = None
        self.shut_out = False
        self._registry, self._folder, self._stop = registry, folder, stop
        self._started = time.monotonic()

    def take(
        self, open_session: Callable[[Catalog | None], TrainingSession], advice: str = ""
    ) -> TrainingSession | None:
        """Wait for the folder, and start storing episodes. None if told to stop first."""
        registry, folder, stop = self._registry, self._folder, self._stop

        def opened() -> TrainingSession:
            registry.transport.memory(registry.model).check()
            with using_disk(folder.path):
                return open_session(folder.restore(registry))

        self.enter_context(kept_alive(registry.transport))
        self.enter_context(self.heartbeat)
        while not UntilStopped(stop).retry(self._claim) and not stop.is_set():
            if not self.shut_out:
                log.warning("another trainer is using %s; standing by%s", folder.path, advice)
            self.shut_out = True
            stop.wait(_STANDBY_SECONDS)
        self.shut_out = False
        if stop.is_set() or not (session := UntilStopped(stop).retry(opened)):
            return None
        self.session = session
        self.callback(session.close)
        thread = threading.Thread(target=self._collect, args=(session,), name="collector")
        thread.daemon = True  # a program that never leaves its `with` must still be able to end
        thread.start()
        self.callback(thread.join)
        self.callback(stop.set)
        return session

    def stats(self) -> TrainerStats:
        standby = TrainerStats(state="standby", settled=self.shut_out)
        own = self.session.stats() if self.session else standby
        seconds = time.monotonic() - self._started
        faults = {"hung": find_hang(), "trouble": find_disk_trouble() or own.trouble}
        return msgspec.structs.replace(own, origin=self.origin(), seconds=seconds, **faults)

    def _claim(self) -> bool:
        with using_disk(self._folder.path), ExitStack() as attempt:
            if held := attempt.enter_context(self._folder.claim()):
                self.enter_context(attempt.pop_all())
            return held

    def _collect(self, session: TrainingSession) -> None:
        try:
            with Pulse("the storing of episodes"):
                session.collector.run(self._stop)
        except BaseException as error:
            self.failure = error
            self._stop.set()

"""A server and roles that exist for one benchmark."""

import logging
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from broker.connection.transport import Transport
from broker.registry.directory import Directory
from workers.process.server import PrivateServer
from workers.process.supervisor import Child, Program, Supervisor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PrivateFleet:
    transport: Transport
    supervisor: Supervisor

    def start(self, role: str, *options: str) -> Child:
        place = {
            "PLYFLEET_REDIS": self.transport.url,
            "PLYFLEET_NAMESPACE": self.transport.namespace,
        }
        command = [sys.executable, "-P", "-m", "cli", role, *options]
        return self.supervisor.start(Program(role, command, place, layer=1), log.debug)

    def wait_for_workers(self, model: str, count: int = 1) -> None:
        while not ((info := Directory(self.transport).find(model)) and len(info.workers) >= count):
            self.supervisor.step()
            time.sleep(0.05)


@contextmanager
def private_fleet() -> Iterator[PrivateFleet]:
    """The server is set up as `up` sets it, append-only file included. It has no roles yet."""
    with tempfile.TemporaryDirectory() as folder, Supervisor() as supervisor:
        server = PrivateServer(Path(folder), port=0)
        server.start(supervisor, threading.Event())
        with Transport(server.url) as transport:
            yield PrivateFleet(transport, supervisor)


@contextmanager
def private_worker(model: str, options: Sequence[str]) -> Iterator[Transport]:
    with private_fleet() as fleet:
        fleet.start("worker", *options)
        fleet.wait_for_workers(model)
        yield fleet.transport

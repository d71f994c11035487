"""A server and a worker that exist for one benchmark."""

import logging
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from broker.directory import Directory
from broker.transport import Transport
from workers.process.server import PrivateServer
from workers.process.supervisor import Program, Supervisor

log = logging.getLogger(__name__)


@contextmanager
def private_fleet(model: str, worker_options: Sequence[str]) -> Iterator[Transport]:
    """The server is set up as `up` sets it, append-only file included."""
    never = threading.Event()
    with tempfile.TemporaryDirectory() as folder, Supervisor() as supervisor:
        server = PrivateServer(Path(folder), port=0)
        server.start(supervisor, never)
        with Transport(server.url) as transport:
            place = ["--redis", server.url, "--namespace", transport.namespace]
            command = [sys.executable, "-P", "-m", "cli", "worker", *place, *worker_options]
            supervisor.start(Program("worker", command, layer=1), log.debug)
            while not ((info := Directory(transport).find(model)) and info.workers):
                supervisor.step()
                never.wait(0.1)
            yield transport

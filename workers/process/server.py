"""A private Redis on a loopback port: the real server where there is one, else fakeredis."""

import importlib.util
import logging
import shutil
import socket
import sys
import threading
from pathlib import Path

from broker.wire.errors import BadRequest
from workers.process.supervisor import Program, Supervisor

log = logging.getLogger(__name__)

USUAL_PORT = 6479
_HOST = "127.0.0.1"
_READY = "ready to accept connections"
_INSTALL = "install the real one with `apt install redis-server` or `brew install valkey`"
_SETTINGS = {
    "bind": _HOST,
    "save": "",
    "appendonly": "yes",
    "auto-aof-rewrite-min-size": "256mb",  # requests pass through the file too, so it grows fast
    "maxmemory-policy": "noeviction",
}


class PrivateServer:
    """port: by default `USUAL_PORT`, or any free one if that is taken; 0 for any free one."""

    def __init__(self, folder: Path, port: int | None = None) -> None:
        self._folder = folder
        self._port = choose_port(port)
        self._ready = threading.Event()
        self.url = f"redis://{_HOST}:{self._port}"

    def start(self, supervisor: Supervisor, stop: threading.Event) -> None:
        """Return once the server listens, or once `stop` is set.

        Only its own output counts as proof: a stranger might have taken the port and answer a PING.
        """
        supervisor.start(Program("redis", self._command()), self._hear)
        while not (self._ready.wait(0.05) or stop.is_set()):
            supervisor.step()

    def _command(self) -> list[str]:
        if executable := shutil.which("valkey-server") or shutil.which("redis-server"):
            self._folder.mkdir(parents=True, exist_ok=True)
            settings = {**_SETTINGS, "port": str(self._port), "dir": str(self._folder.resolve())}
            return [executable, *(w for name, v in settings.items() for w in (f"--{name}", v))]
        if importlib.util.find_spec("fakeredis") is None:
            raise BadRequest(f"there is no Redis server on PATH; {_INSTALL}, or pass --redis URL")
        log.warning(
            "no valkey-server or redis-server is on PATH, so this runs on fakeredis, which is "
            "slower and forgets its queues at exit; %s",
            _INSTALL,
        )
        return [sys.executable, "-P", "-m", "workers.process.fake_server", str(self._port)]

    def _hear(self, line: str) -> None:
        if _READY in line.lower():
            self._ready.set()
        elif "error" in line.lower():
            log.warning("redis: %s", line)


def choose_port(wanted: int | None, usual: int = USUAL_PORT) -> int:
    """A loopback port that is free now: `wanted`, or with no wish `usual` if it can be had."""
    port = usual if wanted is None else wanted
    try:
        with socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        if wanted is None:
            return choose_port(0)
        reason = (error.strerror or str(error)).partition(" (")[0].lower()
        raise BadRequest(f"cannot listen on port {port}: {reason}; choose another") from None

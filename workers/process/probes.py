"""/healthz, /readyz and /metrics, served by threads that share nothing with the role's work.

A supervisor gathers its children's when it is asked for its own.
"""

import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from importlib.metadata import version
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from workers.process.listening import open_port, resolve, url_of
from workers.process.monitor import Monitor
from workers.process.scrape import Scrape

log = logging.getLogger(__name__)

_TEXT = "text/plain; charset=utf-8"
_POLL_SECONDS = 3600  # it is never shut down, so it need not wake to see
_PROBE_SECONDS, _SCRAPE_SECONDS = 0.8, 3.0


def serve_probes(monitor: Monitor, host: str, port: int) -> None:
    """For as long as the process lives, so that a role that is draining still answers."""
    server = _ProbeServer(monitor, open_port(*resolve("--metrics-host", host, port)))
    serving = server.serve_forever
    threading.Thread(target=serving, args=(_POLL_SECONDS,), name="probes", daemon=True).start()
    log.info("probes and metrics on %s", url_of(server.socket))


class _ProbeServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, monitor: Monitor, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), _ProbeHandler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.monitor = listener, monitor
        self._version = version("plyfleet")

    def scrape(self) -> bytes:
        monitor, scrape = self.monitor, Scrape()
        scrape.gauge("build_info", "What runs here.", 1, role=monitor.role, version=self._version)
        scrape.gauge("live", "Whether /healthz passes.", not monitor.hang())
        scrape.gauge("ready", "Whether /readyz passes.", not monitor.why_not_ready())
        scrape.include(PROCESS_COLLECTOR.collect())
        for export in monitor.exports:
            export(scrape)
        return generate_latest(scrape)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("a probe or a scrape failed")


class _ProbeHandler(BaseHTTPRequestHandler):
    server: _ProbeServer
    timeout = 10  # for a caller that connects and says nothing

    def handle(self) -> None:
        with suppress(ConnectionError):  # the caller gave up
            super().handle()

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/healthz":
                self._judge(self.server.monitor.hang())
            case "/readyz":
                self._judge(self.server.monitor.why_not_ready())
            case "/metrics":
                self._send(HTTPStatus.OK, self.server.scrape(), CONTENT_TYPE_PLAIN_0_0_4)
            case _:
                self._send(HTTPStatus.NOT_FOUND, b"the paths are /healthz, /readyz and /metrics\n")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would drown the log."""

    def _judge(self, fault: str | None) -> None:
        status = HTTPStatus.SERVICE_UNAVAILABLE if fault else HTTPStatus.OK
        self._send(status, f"{fault or 'ok'}\n".encode(errors="replace"))

    def _send(self, status: HTTPStatus, body: bytes, kind: str = _TEXT) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class _ProbeAnswer(NamedTuple):
    status: int | None  # None if there was no answer
    text: str


class Family:
    """A supervisor's children as one target."""

    def __init__(self) -> None:
        self.ports: dict[str, int] = {}
        """Each child's --metrics-port, by its name."""

    def hang(self) -> str | None:
        """A child that does not answer is being started, or started again, which is no hang."""
        answers = self._ask("/healthz", _PROBE_SECONDS)
        return _faults({name: answer for name, answer in answers.items() if answer.status})

    def awaited(self) -> str | None:
        return _faults(self._ask("/readyz", _PROBE_SECONDS))

    def export(self, scrape: Scrape) -> None:
        for name, answer in self._ask("/metrics", _SCRAPE_SECONDS).items():
            if answer.status == HTTPStatus.OK:
                scrape.include(text_string_to_metric_families(answer.text), process=name)

    def _ask(self, path: str, seconds: float) -> dict[str, _ProbeAnswer]:
        ports = dict(self.ports)
        with ThreadPoolExecutor(len(ports) or 1) as pool:
            answers = pool.map(lambda port: _get(port, path, seconds), ports.values())
            return dict(zip(ports, answers, strict=True))


def _get(port: int, path: str, seconds: float) -> _ProbeAnswer:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=seconds)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return _ProbeAnswer(response.status, response.read().decode())
    except (OSError, HTTPException):
        return _ProbeAnswer(None, "no answer")


def _faults(answers: dict[str, _ProbeAnswer]) -> str | None:
    failing = {name: text for name, (status, text) in answers.items() if status != HTTPStatus.OK}
    return "; ".join(f"{name}: {text.strip()}" for name, text in failing.items()) or None

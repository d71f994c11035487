"""/healthz, /readyz and /metrics, served by threads that share nothing with the role's work."""

import logging
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.metadata import version
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest

from workers.process.listening import open_port, resolve, url_of
from workers.process.monitor import Monitor
from workers.process.scrape import Scrape

log = logging.getLogger(__name__)

_TEXT = "text/plain; charset=utf-8"
_POLL_SECONDS = 3600  # it is never shut down, so it need not wake to see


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

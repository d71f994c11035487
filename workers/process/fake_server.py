"""fakeredis on a loopback port, for a machine with no real server.

Run it as `python -m workers.process.fake_server PORT`.
"""

import signal
import sys

from fakeredis import TcpFakeServer
from fakeredis._clients._tcp_server import TCPFakeRequestHandler

_WRITE_SECONDS = 60


class _Handler(TCPFakeRequestHandler):
    disable_nagle_algorithm = True  # with it, a round trip takes 44 ms

    def setup(self) -> None:
        super().setup()
        # fakeredis makes the socket non-blocking, so a reply that fills its buffer would be cut
        # short. A twin of the socket that has a timeout waits for room instead.
        with self.connection.dup() as twin:
            twin.settimeout(_WRITE_SECONDS)
            self.wfile = self.writer.writer = twin.makefile("wb")


class _Server(TcpFakeServer):
    request_queue_size = 512

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that hangs up is no news
            super().handle_error(request, client_address)  # type: ignore[arg-type]


def serve(port: int) -> None:
    """Serve until SIGTERM or SIGINT."""
    server = _Server(("127.0.0.1", port))
    server.RequestHandlerClass = _Handler
    server.daemon_threads = True
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    server.serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]))

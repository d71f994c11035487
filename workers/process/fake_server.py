"""fakeredis on a loopback port, for a machine with no real server.

Run it as `python -m workers.process.fake_server PORT`.
"""

import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from socketserver import StreamRequestHandler
from typing import Any

from fakeredis import FakeRedisConnection, TcpFakeServer
from fakeredis._clients._tcp_server import encode_reply

_CLOSED = object()


class _Handler(StreamRequestHandler):
    """Takes the place of fakeredis's own handler, which polls for replies, cuts large ones short,
    and takes quadratic time over a large command such as a chunk of weights."""

    server: TcpFakeServer
    disable_nagle_algorithm = True  # with it, a round trip takes 44 ms

    def handle(self) -> None:
        connection = FakeRedisConnection(server=self.server.fake_server, protocol=2)
        fake: Any = connection.get_socket()
        fake._blocking = partial(self._block_while_connected, fake._blocking)
        sender = threading.Thread(target=self._send_replies, args=(fake,), daemon=True)
        sender.start()
        with suppress(OSError, ValueError):  # the client hung up, or does not speak RESP
            while command := self._read_command():
                fake.sendall(command)
        fake.responses.put(_CLOSED)
        sender.join()
        connection.disconnect()  # type: ignore[no-untyped-call]

    def _block_while_connected(
        self,
        block: Callable[..., Any],
        timeout: float,
        attempt: Callable[[bool], Any],
        *rest: Any,
        **named: Any,
    ) -> Any:
        """Otherwise a BLPOP whose client has hung up would swallow a reply meant for its retry."""

        def attempt_if_connected(first: bool) -> Any:
            with suppress(BlockingIOError):
                if not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                    raise ConnectionResetError
            return attempt(first)

        return block(timeout, attempt_if_connected, *rest, **named)

    def _read_command(self) -> bytes:
        parts = [self.rfile.readline()]
        for _ in range(int(parts[0][1:] or 0)):
            size = self.rfile.readline()
            parts += size, self.rfile.read(int(size[1:]) + 2)
        return b"".join(parts)

    def _send_replies(self, fake: Any) -> None:
        with suppress(OSError):
            while (reply := fake.responses.get()) is not _CLOSED:
                if isinstance(reply, Exception):  # a Lua traceback's line ends would break RESP
                    reply.args = (" ".join(str(reply.args[0]).split()),)
                self.wfile.write(encode_reply(reply, fake._client_info.protocol_version))


class _Server(TcpFakeServer):
    request_queue_size = 512


def serve(port: int) -> None:
    """Serve until SIGTERM or SIGINT."""
    server = _Server(("127.0.0.1", port))
    server.RequestHandlerClass = _Handler
    server.daemon_threads = True
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    print("Ready to accept connections", flush=True)  # as a real server says it
    server.serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]))

"""fakeredis on a loopback port, for a machine with no real server.

Run it as `python -m workers.process.fake_server PORT`.
"""

import argparse
import hashlib
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from socketserver import StreamRequestHandler
from typing import Any

from fakeredis import TcpFakeServer
from fakeredis._clients._tcp_server import encode_reply
from fakeredis._helpers import SimpleError

from workers.process.fake_store import Store

_CLOSED = object()
_STATUSES = (b"OK", b"PONG", b"QUEUED")
_NO_STREAM = ("The XGROUP subcommand", "NOGROUP The command")  # Redis's code for it
_LOGIN_WORDS, _LOGIN_BYTES = 10, 16 << 10  # as much as Redis reads from a stranger


class _Server(TcpFakeServer):
    request_queue_size = 512

    def __init__(self, port: int, digest: str | None, maxmemory: int) -> None:
        super().__init__(("127.0.0.1", port))
        self.RequestHandlerClass, self.daemon_threads = _Handler, True
        self.digest, self.store = digest, Store(self.fake_server, maxmemory)


class _Handler(StreamRequestHandler):
    """Takes the place of fakeredis's own handler, which polls for replies, cuts large ones short,
    takes quadratic time over a large command such as a chunk of weights, and lets anyone in."""

    server: _Server
    disable_nagle_algorithm = True  # with it, a round trip takes 44 ms

    def handle(self) -> None:
        self._logged_in = self.server.digest is None
        with self.server.store.connect() as fake:
            fake._blocking = partial(self._block_while_connected, fake._blocking)
            sender = threading.Thread(target=self._send_replies, args=(fake,), daemon=True)
            sender.start()
            with suppress(OSError, ValueError):  # the client hung up, or does not speak RESP
                while command := self._read_command():
                    self._answer(fake, command)
            fake.responses.put(_CLOSED)
            sender.join()

    def _answer(self, fake: Any, command: list[bytes]) -> None:
        name = command[0].upper()
        if name == b"AUTH" and not self._log_in(command[-1]):
            fake.put_response(SimpleError("WRONGPASS invalid username-password pair"))
        elif name == b"AUTH":
            fake.put_response(b"OK")
        elif name == b"HELLO" and len(command) > 4 and self._log_in(command[4]):
            fake._process_command(command[:2])
        elif not self._logged_in:
            fake.put_response(SimpleError("NOAUTH Authentication required."))
        elif name == b"INFO":
            fake.put_response(b"maxmemory:%d\r\n" % self.server.store.maxmemory)
        else:
            fake._process_command(command)

    def _log_in(self, password: bytes) -> bool:
        is_right = hashlib.sha256(password).hexdigest() == self.server.digest
        self._logged_in |= is_right
        return is_right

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

    def _read_command(self) -> list[bytes]:
        words = []
        for _ in range(self._read_length(_LOGIN_WORDS)):
            words.append(self.rfile.read(self._read_length(_LOGIN_BYTES)))
            if self.rfile.read(2) != b"\r\n":
                raise ConnectionResetError
        return words

    def _read_length(self, most_before_login: int) -> int:
        length = int(self.rfile.readline(32)[1:])
        if length < 0 or (length > most_before_login and not self._logged_in):
            raise ValueError
        return length

    def _send_replies(self, fake: Any) -> None:
        with suppress(OSError):
            while (reply := fake.responses.get()) is not _CLOSED:
                if isinstance(reply, Exception):  # a Lua traceback's line ends would break RESP
                    reply.args = (" ".join(str(reply.args[0]).split()).replace(*_NO_STREAM),)
                protocol = fake._client_info.protocol_version
                # Unless "nested", any short string goes as a status, which Redis never does.
                self.wfile.write(encode_reply(reply, protocol, nested=reply not in _STATUSES))


def serve(port: int, digest: str | None, maxmemory: int, file: Path | None) -> None:
    """Serve until SIGTERM or SIGINT."""
    server = _Server(port, digest, maxmemory)
    if file and file.exists():
        server.store.load(file)
    try:
        _on_stop(lambda *_: sys.exit(0))
        print("Ready to accept connections", flush=True)  # as a real server says it
        server.serve_forever()
    finally:
        _on_stop(signal.SIG_IGN)
        if file:
            server.store.close(file)


def _on_stop(handler: Any) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handler)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--digest", help="the SHA-256 of the password")
    parser.add_argument("--maxmemory", type=int, default=0, help="in bytes")
    parser.add_argument("--file", type=Path, help="read at the start, and written at the end")
    serve(**vars(parser.parse_args()))

"""One connection. redis-py opens it and logs in; hiredis then reads the bare socket."""

import math
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

import hiredis

from broker.connection.addresses import Options
from broker.connection.commands import Argument, Command, Script, frame
from broker.connection.opening import open_socket
from broker.connection.refusals import failure_of, refusal
from broker.wire.errors import Disconnected, Unavailable

PATIENCE = 5.0
"""Seconds of silence after which a connection is given up. One that moves may take any time."""
BLOCK_SECONDS = 2
"""Waits for a reply go in slices, so that a connection that died silently is noticed."""
on_progress: ContextVar[Callable[[], None]] = ContextVar("on_progress", default=lambda: None)
"""What this thread calls as a long transfer of its own advances."""
NOTHING: Any = object()

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CHUNK = 1 << 18
_LONG_ANSWER = 48  # bytes: more than a number or an entry's id, less than a message or most errors
_SLOWEST_RATE = 125_000  # bytes a second
_MOST_BUFFERED = 8_000_000  # bytes, in this system's socket and a proxy's


def _refuse(where: str, text: str) -> NoReturn:
    raise refusal(text[:300], where)


class Link:
    """`send` and `receive` wait; an event loop uses `write`, `flush`, `fill` and `take` instead.

    After any error, answers may no longer match their commands: close it and open another.
    """

    def __init__(
        self, options: Options, where: str, timeout: float, names: Sequence[str] = ()
    ) -> None:
        self.where = where
        self.patience: float | None = None
        """In place of `PATIENCE`, for a caller that has somewhere else to go."""
        self._socket = open_socket(options, where, timeout, names)
        self._socket.setblocking(False)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._reader = hiredis.Reader(
            protocolError=lambda _: Unavailable(f"what answers at {where} is not Redis"),
            replyError=partial(_refuse, where),
            notEnoughData=NOTHING,
            errors="replace",
        )
        self.take = self._reader.gets
        """The next answer, or NOTHING if it has not all come. Redis's errors are raised."""
        self._incoming = bytearray(_CHUNK)
        self._outgoing = bytearray()
        self._scripts: set[Script] = set()
        self._dozing = False
        self._written = 0
        self._closing = threading.Lock()

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        with self._closing:
            self._socket.close()

    def cut(self) -> None:
        """From any thread: make whoever uses the link find that it was lost."""
        with self._closing, suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # TLS's state is its user's

    def patience_after(self, written: int) -> float:
        """How long silence is borne once so many bytes are written: buffers hide their progress."""
        hidden = written if written < _MOST_BUFFERED else _MOST_BUFFERED
        return (self.patience or PATIENCE) + hidden / _SLOWEST_RATE

    def script(self, script: Script, keys: Sequence[str], arguments: Iterable[Argument]) -> Command:
        """The command that runs `script`. Its text goes once on each connection."""
        if script in self._scripts:
            return ("EVALSHA", script.sha, len(keys), *keys, *arguments)
        self._scripts.add(script)
        return ("EVAL", script.text, len(keys), *keys, *arguments)

    def call(self, commands: Sequence[Command], deadline: float = math.inf) -> list[Any]:
        self.send(commands, deadline)
        return [self.receive(deadline) for _ in commands]

    def send(self, commands: Iterable[Command | bytes], deadline: float = math.inf) -> None:
        self.transmit(frame(commands), deadline)

    def transmit(self, framed: bytes, deadline: float = math.inf, doze: float = 0.0) -> None:
        """doze: seconds to sleep through a short answer that a long one should soon follow."""
        self._written = len(framed)
        try:  # usually the socket takes it all, which saves a copy
            sent = self._socket.send(framed) if framed else 0
        except _WOULD_BLOCK:
            sent = 0
        except OSError as error:
            raise self._lost(error) from None
        if sent < self._written:
            self._outgoing += memoryview(framed)[sent:]
            self._write_rest(deadline)
        if doze:
            if not self._dozing:
                self._set_dozing(True)
            left = deadline - time.monotonic()
            if left > 0 and self._poll.poll((doze if doze < left else left) * 1000):
                self.fill()

    def receive(self, deadline: float = math.inf, blocks: float = 0.0) -> Any:
        """blocks: the seconds for which the command may rightly keep Redis silent."""
        moving = False
        while (answer := self._reader.gets()) is NOTHING:
            if moving:
                on_progress.get()()
            left = deadline - time.monotonic()
            patience = self.patience_after(self._written) + blocks
            if not self.readable(left if left < patience else patience):
                raise self.silent()
            self.fill()
            moving = True
        return answer

    def readable(self, seconds: float) -> bool:
        if self._dozing:
            self._set_dozing(False)
        return bool(self._poll.poll(max(seconds, 0) * 1000))

    def write(self, commands: Iterable[Command | bytes]) -> int:
        """Returns how many bytes they take."""
        self._outgoing += (framed := frame(commands))
        return len(framed)

    def flush(self) -> bool:
        """Send what the socket will take now; True if that was everything."""
        try:
            while self._outgoing:
                del self._outgoing[: self._socket.send(self._outgoing)]
        except _WOULD_BLOCK:
            return False
        except OSError as error:
            raise self._lost(error) from None
        return True

    def fill(self) -> None:
        try:
            size = self._socket.recv_into(self._incoming)
        except _WOULD_BLOCK:
            return
        except OSError as error:
            raise self._lost(error) from None
        if not size:
            raise self._lost("it was closed")
        self._reader.feed(self._incoming, 0, size)  # type: ignore[arg-type]

    def _write_rest(self, deadline: float) -> None:
        """A socket takes more long before it says that it is writable, so it is tried often."""
        left, moved = len(self._outgoing), time.monotonic()
        while True:
            now = time.monotonic()
            if self.flush():
                return
            if len(self._outgoing) < left:
                left, moved = len(self._outgoing), now
                on_progress.get()()
            if now > min(deadline, moved + self.patience_after(0)):
                raise self.silent()
            self._poll.modify(self._socket, select.POLLIN | select.POLLOUT)
            self.readable(min(deadline - now, PATIENCE / 10))
            self._poll.modify(self._socket, select.POLLIN)
            self.fill()  # a peer whose answers go unread may stop reading

    def _set_dozing(self, dozing: bool) -> None:
        self._dozing = dozing
        with suppress(OSError):  # without it, a doze ends at the first byte
            least = _LONG_ANSWER if dozing else 1
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, least)

    def silent(self) -> Disconnected:
        return Disconnected(f"Redis at {self.where} does not answer")

    def _lost(self, cause: object) -> Unavailable:
        # In TLS 1.3, a server refuses the client's certificate only after the handshake.
        return failure_of(cause)(f"the connection to Redis at {self.where} was lost: {cause}")

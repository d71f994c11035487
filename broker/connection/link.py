"""One connection. redis-py opens it and logs in; hiredis then reads the bare socket."""

import select
import socket
import ssl
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import hiredis
import redis

from broker.connection.addresses import Options
from broker.connection.commands import Argument, Command, Script, frame
from broker.wire.errors import (
    AccessDenied,
    BadRequest,
    Disconnected,
    FleetError,
    Overloaded,
    Unavailable,
)

PATIENCE = 5.0
"""Seconds of silence, beyond what a command blocks for, after which a connection is given up."""
BLOCK_SECONDS = 2
"""Waits for a reply go in slices, so that a connection that died silently is noticed."""
NOTHING: Any = object()

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CHUNK = 1 << 18
_LONG_ANSWER = 48  # bytes: more than a number or an entry's id, less than a message or most errors
# Looked for anywhere in an error, since Redis 6.2 wraps those that a script meets.
_DENIED = ("NOPERM", "NOAUTH", "WRONGPASS", "executing the script can't", "ACL failure")
_PASSING = (
    *("MOVED ", "ASK ", "TRYAGAIN", "CLUSTERDOWN", "non local key", "cluster is down"),
    *("LOADING", "READONLY", "MASTERDOWN", "NOREPLICAS", "MISCONF", "max number of clients"),
    *("UNBLOCKED", "BUSY ", "NOGROUP", "no such key", "NOSCRIPT"),
)


class Link:
    """`send` and `receive` wait; an event loop uses `write`, `flush`, `fill` and `take` instead.

    After any error, answers may no longer match their commands: close it and open another.
    """

    def __init__(self, options: Options, where: str, timeout: float) -> None:
        self._where = where
        self._socket = _open(options, where, timeout)
        self._socket.setblocking(False)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._reader = hiredis.Reader(notEnoughData=NOTHING, errors="replace")
        self._incoming = bytearray(_CHUNK)
        self._outgoing = bytearray()
        self._scripts: set[Script] = set()
        self._dozing = False

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def script(self, script: Script, keys: Sequence[str], arguments: Iterable[Argument]) -> Command:
        """The command that runs `script`. Its text goes once on each connection."""
        if script in self._scripts:
            return ("EVALSHA", script.sha, len(keys), *keys, *arguments)
        self._scripts.add(script)
        return ("EVAL", script.text, len(keys), *keys, *arguments)

    def call(self, commands: Sequence[Command], timeout: float = PATIENCE) -> list[Any]:
        deadline = time.monotonic() + timeout
        self.send(commands, deadline)
        return [self.receive(deadline) for _ in commands]

    def send(self, commands: Iterable[Command | bytes], deadline: float) -> None:
        self._write_now(b"".join(frame(commands)))
        while self._outgoing and not self.flush():
            self._poll.modify(self._socket, select.POLLIN | select.POLLOUT)
            self._wait(deadline)
            self._poll.modify(self._socket, select.POLLIN)
            self.fill()  # a peer whose answers go unread may stop reading

    def exchange(self, framed: bytes, seconds: float) -> bytearray:
        """Write, doze, and return what came, unparsed.

        Unless that is all the answers, `feed` it back and go on with `send` and `receive`.
        """
        self._write_now(framed)
        if self._outgoing or not self._wakes(seconds):
            return bytearray()
        return self._incoming[: self._read()]

    def feed(self, heard: bytearray) -> None:
        self._reader.feed(heard)  # type: ignore[arg-type]

    def doze(self, seconds: float) -> None:
        """Sleep through a short answer that a long one should soon follow, to wake only once."""
        if self._wakes(seconds):
            self.fill()

    def receive(self, deadline: float) -> Any:
        while (answer := self.take()) is NOTHING:
            self._wait(deadline)
            self.fill()
        return answer

    def readable(self, seconds: float) -> bool:
        if self._dozing:
            self._set_dozing(False)
        return bool(self._poll.poll(max(seconds, 0) * 1000))

    def write(self, commands: Iterable[Command]) -> None:
        self._outgoing += b"".join(frame(commands))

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
        if size := self._read():
            self._reader.feed(self._incoming, 0, size)  # type: ignore[arg-type]

    def take(self) -> Any:
        """The next answer, or NOTHING if it has not all come. Redis's errors are raised."""
        try:
            answer = self._reader.gets()
        except hiredis.ProtocolError:
            raise Unavailable(f"what answers at {self._where} is not Redis") from None
        if type(answer) is hiredis.ReplyError:
            raise _refusal(str(answer)[:300], self._where)
        return answer

    def _read(self) -> int:
        try:
            size = self._socket.recv_into(self._incoming)
        except _WOULD_BLOCK:
            return 0
        except OSError as error:
            raise self._lost(error) from None
        if not size:
            raise self._lost("it was closed")
        return size

    def _write_now(self, framed: bytes) -> None:
        """Usually the socket takes it all, which saves a copy. `flush` deals with the rest."""
        try:
            sent = self._socket.send(framed) if framed and not self._outgoing else 0
        except _WOULD_BLOCK:
            sent = 0
        except OSError as error:
            raise self._lost(error) from None
        if sent < len(framed):
            self._outgoing += memoryview(framed)[sent:]

    def _wakes(self, seconds: float) -> bool:
        if not self._dozing:
            self._set_dozing(True)
        return bool(self._poll.poll(seconds * 1000))

    def _set_dozing(self, dozing: bool) -> None:
        self._dozing = dozing
        with suppress(OSError):  # without it, a doze ends at the first byte
            least = _LONG_ANSWER if dozing else 1
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, least)

    def _wait(self, deadline: float) -> None:
        if not self.readable(deadline - time.monotonic()):
            raise Disconnected(f"Redis at {self._where} does not answer")

    def _lost(self, cause: object) -> Unavailable:
        # In TLS 1.3, a server refuses the client's certificate only after the handshake.
        return _kind_of(cause)(f"the connection to Redis at {self._where} was lost: {cause}")


def _open(options: Options, where: str, timeout: float) -> socket.socket:
    timeout = max(timeout, 0.05)
    fixed = {"protocol": 2, "socket_timeout": timeout, "socket_connect_timeout": timeout}
    options = {"driver_info": None, **options, **fixed}
    try:
        connection = options.pop("connection_class", redis.Connection)(**options)
    except (TypeError, ValueError, redis.RedisError) as error:
        raise BadRequest(f"the URL of {where} has an option that cannot be used: {error}") from None
    try:
        connection.connect()
    except redis.AuthenticationError:
        raise AccessDenied(f"Redis at {where} refused the user name or password") from None
    except redis.ResponseError as error:
        raise _refusal(str(error), where) from None
    except (redis.RedisError, OSError) as error:
        raise _kind_of(error)(f"cannot reach Redis at {where}: {str(error).rstrip('.')}") from None
    opened: socket.socket = connection._sock
    connection._sock = None  # or redis-py would shut it down along with `connection`
    return opened


def _kind_of(cause: object) -> type[Unavailable]:
    untrusted = any(word in str(cause) for word in ("CERTIFICATE", "UNKNOWN_CA"))
    return AccessDenied if untrusted else Disconnected


def _refusal(text: str, where: str) -> FleetError:
    if "OOM " in text:
        return Overloaded(f"Redis at {where} is out of memory; slow down, or raise its maxmemory")
    if "NOAUTH" in text or "unauthenticated" in text:
        return AccessDenied(f"Redis at {where} wants a password; put it in the URL")
    if any(word in text for word in _DENIED):
        return AccessDenied(f"Redis at {where} does not allow this user that: {text}")
    if text.startswith("MOVED ") and "+cluster:" not in where:
        return Unavailable(f"Redis at {where} is part of a cluster; use a redis+cluster:// URL")
    kind = Disconnected if any(word in text for word in _PASSING) else Unavailable
    return kind(f"Redis at {where} says: {text}")

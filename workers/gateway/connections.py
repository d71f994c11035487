"""Limits on connections: how many there are, how long their headers, and how slow their peers."""

import asyncio
import resource
import time
from collections import Counter
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from broker.wire.errors import BadRequest, FleetError, Overloaded
from workers.gateway.answers import answer, describe

KEEP_ALIVE_SECONDS = 75  # longer than most proxies', so that they are the ones to hang up
STALL_SECONDS = 30
_LINGER_SECONDS = 5
_MAX_CONNECTIONS = 4096
MAX_HEAD_BYTES, _MAX_HEADERS = 32 << 10, 128
_MAX_PIPELINED = 64
_LEAST_PROGRESS = 32 << 10  # bytes of a body, in each `STALL_SECONDS`


def most_connections() -> int:
    """Raises the limit on open files. A quarter of them stay free, for Redis and the probes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * _MAX_CONNECTIONS
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return min(_MAX_CONNECTIONS, files * 3 // 4)


class Connections:
    """responses: counted by status."""

    def __init__(self, most: int, responses: Counter[int]) -> None:
        self.most, self.responses = most, responses
        self.open: set[Connection] = set()
        self.idle: dict[Connection, None] = {}
        """Those with no request in hand, the longest idle first."""

    def admit(self, connection: "Connection") -> bool:
        """An idle one gives way, so that no number of those keeps a caller or a probe out."""
        while len(self.open) >= self.most and self.idle:
            next(iter(self.idle)).drop()
        is_admitted = len(self.open) < self.most
        self.open.add(connection)
        self.idle[connection] = None
        return is_admitted

    def forget(self, connection: "Connection") -> None:
        self.open.discard(connection)
        self.idle.pop(connection, None)

    def sweep(self, now: float) -> None:
        for connection in list(self.open):
            connection.check(now)


class Connection(HttpToolsProtocol):
    """uvicorn's own has none of these limits, and times only the wait after a response."""

    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._all = connections
        self._room = MAX_HEAD_BYTES
        """Bytes that may yet come before the headers end or a body goes on. Trailers count too."""
        self._moved = time.monotonic()
        self._progress = 0
        self._is_receiving = self._is_refused = False

    def check(self, now: float) -> None:
        waited = now - self._moved
        if self._is_refused:
            if waited > _LINGER_SECONDS:
                self.drop()
        elif self.transport.get_write_buffer_size():
            if waited > STALL_SECONDS:
                self.drop()
        elif self._is_receiving and not self.flow.read_paused:
            if waited > STALL_SECONDS:
                self._refuse(408, BadRequest(f"the request stalled for {STALL_SECONDS} seconds"))
        elif self in self._all.idle and waited > KEEP_ALIVE_SECONDS:
            self.drop()

    def drop(self) -> None:
        self._all.forget(self)
        self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if not self._all.admit(self):
            cause = f"the gateway has {self._all.most:,} requests in hand; try again shortly"
            self._refuse(429, Overloaded(cause))

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.forget(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        at = 0
        while at < len(data) and not (self._is_refused or self.transport.is_closing()):
            piece = data[at : at + self._room]
            at, self._room = at + len(piece), self._room - len(piece)
            super().data_received(piece)
            if not self._room or len(self.headers or ()) > _MAX_HEADERS:
                self._refuse_headers()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_receiving, self._moved = True, time.monotonic()

    def on_headers_complete(self) -> None:
        self._room = MAX_HEAD_BYTES
        if len(self.headers) > _MAX_HEADERS:
            self._refuse_headers()
        elif len(self.pipeline) >= _MAX_PIPELINED:
            self._refuse(429, Overloaded("too many requests are pipelined"))
        elif not self._is_refused:
            self._all.idle.pop(self, None)
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._room = MAX_HEAD_BYTES
        self._progress += len(body)
        if self._progress >= _LEAST_PROGRESS:
            self._progress, self._moved = 0, time.monotonic()
        if not self._is_refused:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._room, self._is_receiving = MAX_HEAD_BYTES, False
        if not self._is_refused:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._moved = time.monotonic()
        if not self.pipeline and self in self._all.open:
            self._all.idle[self] = None
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._moved = time.monotonic()
        super().pause_writing()

    def _refuse_headers(self) -> None:
        limits = f"{MAX_HEAD_BYTES:,} bytes with the URL, and {_MAX_HEADERS} headers"
        self._refuse(431, BadRequest(f"the headers are past the limit of {limits}"))

    def _refuse(self, status: int, error: FleetError) -> None:
        """What still comes is discarded for a while: closing on it would lose the refusal."""
        if self._is_refused or self.transport.is_closing():
            return
        self._is_refused, self._moved = True, time.monotonic()
        self._all.responses[status] += 1
        in_hand = self.cycle is not None and not self.cycle.response_complete
        if not (in_hand and (self.cycle.response_started or self.pipeline)):
            response = answer(describe(error), status)
            lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode()]
            lines += [*map(b": ".join, response.raw_headers), b"connection: close", b""]
            self.transport.write(b"\r\n".join([*lines, bytes(response.body)]))
        if in_hand:
            self.transport.close()
        else:
            self.transport.write_eof()

"""The wire protocol of the Bologna Tablut tournament's referee.

Each frame, both ways, is a 4-byte big-endian length and then that much JSON.
"""

import json
import logging
import socket
import time
from functools import partial
from typing import Any, NamedTuple

from broker import Unavailable
from broker.connection.backoff import UntilDeadline

log = logging.getLogger(__name__)

PORTS = (5800, 5801)  # White's and Black's
_TURNS = ("WHITE", "BLACK")
_OUTCOMES = {"WHITEWIN": 1, "DRAW": 0, "BLACKWIN": -1}
_SYMBOLS = {"EMPTY": ".", "THRONE": ".", "WHITE": "W", "BLACK": "B", "KING": "K"}
_LARGEST_FRAME = 1 << 16  # a state takes about 700 bytes


class Announcement(NamedTuple):
    """A state as the referee sends it.

    rows: nine strings of `.WBK`, row 1 first.
    to_move: 0 for White, 1 for Black; None once the game has an outcome.
    outcome: 1, 0 or -1 for White.
    """

    rows: list[str]
    to_move: int | None
    outcome: int | None


class Referee:
    def __init__(self, host: str, port: int, patience: float) -> None:
        """Connect, waiting up to `patience` seconds for a referee that is still starting."""
        self._socket = _connect(host, port, patience)
        self._socket.settimeout(None)  # the opponent may be late, and has a clock of its own
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def introduce(self, name: str) -> None:
        self._send(name)

    def move(self, origin: str, arrival: str, side: int) -> None:
        self._send({"from": origin, "to": arrival, "turn": _TURNS[side]})

    def receive(self) -> Announcement | None:
        """The next state, or None if the referee has hung up."""
        try:
            size = int.from_bytes(self._read(4))
            if size > _LARGEST_FRAME:
                raise ValueError(f"a frame of {size} bytes")
            return _announcement(json.loads(self._read(size)))
        except OSError:
            return None
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise Unavailable(f"the referee sent no Tablut state: {error!r:.100}") from None

    def close(self) -> None:
        self._socket.close()

    def _send(self, message: object) -> None:
        body = json.dumps(message).encode()
        try:
            self._socket.sendall(len(body).to_bytes(4) + body)
        except OSError as error:  # a final state may still be there to read
            log.warning("cannot write to the referee: %s", error)

    def _read(self, size: int) -> bytes:
        received = b""
        while len(received) < size:
            if not (part := self._socket.recv(size - len(received))):
                raise ConnectionResetError
            received += part
        return received


def _announcement(state: Any) -> Announcement:
    rows = ["".join(_SYMBOLS[cell] for cell in row) for row in state["board"]]
    if state["turn"] in _TURNS:
        return Announcement(rows, _TURNS.index(state["turn"]), None)
    return Announcement(rows, None, _OUTCOMES[state["turn"]])


def _connect(host: str, port: int, patience: float) -> socket.socket:
    connect = partial(socket.create_connection, (host, port), timeout=10)
    try:
        return UntilDeadline(time.monotonic() + patience).retry(connect, (ConnectionRefusedError,))
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"cannot reach a referee at {host}:{port}: {error}") from None

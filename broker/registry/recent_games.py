"""A sample of self-play's newest games, ready to be shown. It is no part of training."""

import gzip
import re
from contextlib import suppress
from typing import Any

import msgspec

from broker.connection.commands import pairs
from broker.connection.transport import Transport

MOST_GAMES = 20
MOST_BYTES = 128 << 10  # of each, compressed
_FORMAT = b"1"
_TIMEOUT = 2.0
_is_entry_id = re.compile(r"[0-9]{1,18}-[0-9]{1,18}").fullmatch


class GameSummary(msgspec.Struct, frozen=True):
    """moves: not counting chance's. outcomes: for each side. version: the newest that played."""

    sides: list[str]
    outcomes: list[float]
    moves: int
    version: int | None


class RecentGames:
    def __init__(self, transport: Transport, model: str) -> None:
        self._transport, self._model, self._key = transport, model, transport.keys(model).games

    def add(self, summary: GameSummary, game: Any) -> bool:
        """The oldest gives way. False, with nothing added, if `game` is too large."""
        packed = gzip.compress(msgspec.json.encode(game), 6)
        if len(packed) > MOST_BYTES:
            return False
        fields = ("format", _FORMAT, "summary", msgspec.json.encode(summary), "game", packed)
        self._ask("XADD", self._key, "MAXLEN", MOST_GAMES, "*", *fields)
        return True

    def summaries(self) -> dict[str, GameSummary]:
        """Newest first. An id begins with the time that the game was added, in milliseconds."""
        found = {}
        for id, fields in self._entries("+", "-"):
            with suppress(KeyError, ValueError, msgspec.DecodeError):
                found[id] = msgspec.json.decode(fields[b"summary"], type=GameSummary)
        return found

    def packed(self, id: str) -> bytes | None:
        """A game as gzipped JSON; None once it has given way."""
        entries = self._entries(id, id) if _is_entry_id(id) else []
        return entries[0][1].get(b"game") if entries else None

    def _entries(self, newest: str, oldest: str) -> list[tuple[str, dict[bytes, bytes]]]:
        """Without those of another release's format, which this one's page could not draw."""
        listed = self._ask("XREVRANGE", self._key, newest, oldest, "COUNT", MOST_GAMES)
        entries = ((id.decode(), pairs(fields)) for id, fields in listed)
        return [(id, fields) for id, fields in entries if fields.get(b"format") == _FORMAT]

    def _ask(self, *command: str | bytes | int) -> Any:
        return self._transport.execute(self._model, *command, timeout=_TIMEOUT)

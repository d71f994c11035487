"""The trainer's end of the episode stream."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from broker.connection.commands import Command, Script
from broker.connection.link import BLOCK_SECONDS
from broker.connection.transport import Transport
from broker.queues.streams import OPEN_GROUPS, body_of
from broker.registry.catalog import STORE_FORMAT
from broker.registry.lease import Lease, LeaseLost
from broker.wire.errors import FleetError
from broker.wire.keys import TRAINER_GROUP

MAX_DEAD_LETTERS = 100
DEAD_LETTER_BYTES = 256 << 10
_ACK = Script("ack_episodes")
_ACKS_AT_ONCE = 1000
_LOOKED_AT_ONCE = 64
# Every trainer reads under one name, so each inherits what the last one left unacked.
_CONSUMER = "trainer"


class Entry(NamedTuple):
    id: bytes
    body: bytes


class _Refusal(msgspec.Struct, frozen=True):
    """A dead letter's first line. size: of the whole body, of which only the start may be kept."""

    format: int
    entry: str
    reason: str
    time: float
    size: int


class DeadLetter(_Refusal, frozen=True):
    """A refused episode."""

    body: bytes


@dataclass(frozen=True)
class DeadLetters:
    """count: all that were ever refused. newest: the kept ones, newest first."""

    count: int
    newest: list[DeadLetter]


class EpisodeQueue:
    def __init__(self, transport: Transport, model: str, lease: Lease) -> None:
        self._transport, self._model, self._lease = transport, model, lease
        self._keys = transport.keys(model)
        self._opened = False

    def read(self, count: int, wait: float) -> list[Entry]:
        """Up to `count` unacked entries, else new ones, for which it waits up to `wait` s."""
        try:
            if not self._opened:
                streams = [self._keys.episodes]
                self._transport.run(self._model, OPEN_GROUPS, streams, [TRAINER_GROUP])
                self._opened = True
            return self._read(count, "0", 0) or self._read(count, ">", wait)
        except FleetError:
            self._opened = False
            raise

    def ack(self, entries: Sequence[Entry]) -> None:
        """Delete entries that are safely stored. Raises LeaseLost if the lease is another's."""
        for start in range(0, len(entries), _ACKS_AT_ONCE):
            self._ack(entries[start : start + _ACKS_AT_ONCE], b"")

    def refuse(self, entry: Entry, reason: str) -> None:
        """Move an entry to the dead letters."""
        header = _Refusal(
            STORE_FORMAT, entry.id.decode(), str(reason)[:500], time.time(), len(entry.body)
        )
        line = json.dumps(msgspec.structs.asdict(header)).encode()  # a reason may not be UTF-8
        self._ack([entry], line + b"\n" + entry.body[:DEAD_LETTER_BYTES])

    def _read(self, count: int, after: str, wait: float) -> list[Entry]:
        read: Command = ("XREADGROUP", "GROUP", TRAINER_GROUP, _CONSUMER, "COUNT", count)
        if wait > 0:
            read += ("BLOCK", max(1, int(min(wait, BLOCK_SECONDS) * 1000)))
        read += ("STREAMS", self._keys.episodes, after)
        streams = self._transport.execute(self._model, *read)
        found = [entry for _, entries in streams or () for entry in entries]
        self.ack([Entry(id, b"") for id, fields in found if not fields])  # deleted by someone
        return [Entry(id, body_of(fields)) for id, fields in found if fields]

    def _ack(self, entries: Sequence[Entry], letter: bytes) -> None:
        keys = self._keys
        if not self._transport.run(
            self._model,
            _ACK,
            [keys.episodes, keys.trainer, keys.dead_letters, keys.reports],
            [self._lease.token, TRAINER_GROUP, letter, MAX_DEAD_LETTERS, *(e.id for e in entries)],
        ):
            raise LeaseLost(self._model)


def waiting_episodes(transport: Transport, model: str) -> Iterator[bytes]:
    """The bodies of those that no trainer has stored by now. They stay where they are."""
    stream, start = transport.keys(model).episodes, b"-"
    for last, _ in transport.execute(model, "XREVRANGE", stream, "+", "-", "COUNT", 1):
        while page := transport.execute(
            model, "XRANGE", stream, start, last, "COUNT", _LOOKED_AT_ONCE
        ):
            yield from (body_of(fields) for _, fields in page)
            start = b"(" + page[-1][0]


def dead_letters(transport: Transport, model: str, limit: int = 5) -> DeadLetters:
    keys = transport.keys(model)
    count, letters = transport.pipeline(
        model, ("HGET", keys.reports, "refused"), ("LRANGE", keys.dead_letters, 0, limit - 1)
    )
    return DeadLetters(int(count or 0), [_parse_letter(letter) for letter in letters])


def _parse_letter(letter: bytes) -> DeadLetter:
    line, _, body = letter.partition(b"\n")
    return msgspec.convert({**msgspec.convert(json.loads(line), dict), "body": body}, DeadLetter)

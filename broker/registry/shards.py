"""A model's shards, as its first one lists them: which there are, and what each holds."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from broker.connection.commands import pairs
from broker.connection.transport import Transport
from broker.wire.errors import FleetError
from broker.wire.keys import FIRST_SHARD, ShardKeys

SERVER_FIELD = "shard:"
"""In the first shard's `info`, before the number of each shard that may hold requests."""
_LATELY = 2  # seconds, of which a worker lets one pass between its words


@dataclass(frozen=True)
class ShardInfo:
    """server: where a worker last saw it, if the model has several.

    closing: it is no longer in use, and workers answer what it still holds.
    backlog: its unanswered requests, normal and low; None if it does not answer.
    """

    number: int
    server: str | None = None
    closing: bool = False
    backlog: tuple[int, int] | None = None


def parse_numbers(listed: bytes | None) -> tuple[int, ...]:
    """The shards in use, from the field `shards`."""
    return (listed and msgspec.json.decode(listed, type=tuple[int, ...])) or (FIRST_SHARD,)


def listed_shards(info: Mapping[bytes, bytes]) -> list[ShardInfo]:
    """From the first shard's `info`, with that one first, and none of them counted."""
    used, mark = parse_numbers(info.get(b"shards")), SERVER_FIELD.encode()
    servers = {int(f[len(mark) :]): at.decode() for f, at in info.items() if f.startswith(mark)}
    numbers = sorted({FIRST_SHARD, *used, *servers})
    return [ShardInfo(number, servers.get(number), number not in used) for number in numbers]


def count_shards(
    transport: Transport, model: str, shards: Sequence[ShardInfo], timeout: float
) -> list[ShardInfo]:
    """All at once, so that a silent one costs `timeout`, and that only the first time."""
    backlogs: dict[int, tuple[int, int]] = {}

    def count(shard: int) -> None:
        keys = transport.shard_keys(model, shard)
        if transport.absences.is_silent(keys.tag):
            return
        try:
            lengths = [("XLEN", stream) for stream in keys.requests]
            normal, low = transport.pipeline(keys.tag, *lengths, timeout=timeout)
        except FleetError:
            note_absence(transport, keys, silent=True)
        else:
            backlogs[shard] = normal, low

    # An executor would refuse to work once the caller's main thread has returned.
    threads = [threading.Thread(target=count, args=[s.number], name="count") for s in shards]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [replace(shard, backlog=backlogs.get(shard.number)) for shard in shards]


def note_absence(transport: Transport, keys: ShardKeys, silent: bool = False) -> None:
    """It counts as away until it answers, and a worker reads it again."""
    transport.absences.note(keys.tag, partial(_is_read, transport, keys), silent)


def remove_shards(transport: Transport, model: str) -> None:
    """Delete all but the first, which must still list them."""
    info = pairs(transport.execute(model, "HGETALL", transport.keys(model).info))
    for shard in listed_shards(info)[1:]:
        keys = transport.shard_keys(model, shard.number)
        transport.execute(keys.tag, "UNLINK", keys.info, *keys.requests, keys.readers)


def _is_read(transport: Transport, keys: ShardKeys) -> bool:
    [read_at], (now, _) = transport.pipeline(keys.tag, ("HMGET", keys.info, "read_at"), ("TIME",))
    return int(now) - int(read_at or 0) <= _LATELY

"""A stranger's message, parsed in bounded memory."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from broker.wire.errors import BadRequest, TooLarge
from broker.wire.messages import MAX_ITEMS
from workers.gateway.bodies import VALUES_PER_LIST, count_values

_HARMLESS = 1 << 10  # bytes
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def parse(kind: Any, data: bytes) -> Any:
    """Two bytes can be parsed to fifty, so a message's values are counted first."""
    try:
        if len(data) > _HARMLESS:
            _count(kind.DESCRIPTOR, memoryview(data))
        return kind.FromString(data)
    except (DecodeError, IndexError, KeyError):
        raise BadRequest("the request cannot be read as this method's protobuf message") from None


def _count(descriptor: Any, data: memoryview) -> None:
    """A field counts as a JSON list does."""
    fields = list(islice(_fields(descriptor, data), MAX_ITEMS + 1))
    if len(fields) > MAX_ITEMS:
        raise TooLarge(f"the request has over {MAX_ITEMS:,} fields; send fewer rows at a time")
    count_values(VALUES_PER_LIST * len(fields) + sum(fields))


def _fields(descriptor: Any, data: memoryview) -> Iterator[int]:
    """For each field, at any depth, how many numbers are packed in it."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        if (wire_type := tag & 7) != _DELIMITED:
            at = _varint(data, at)[1] if wire_type == _VARINT else at + _FIXED_BYTES[wire_type]
            yield 0
            continue
        size, at = _varint(data, at)
        content, at = data[at : at + size], at + size
        field = descriptor.fields_by_number.get(tag >> 3)
        if field is None or field.type in (field.TYPE_BYTES, field.TYPE_STRING):
            yield 0
        elif field.message_type:
            yield 0
            yield from _fields(field.message_type, content)
        elif field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
            yield len(content) // (4 if field.type == field.TYPE_FLOAT else 8)
        else:  # the last byte of each varint
            yield int(np.count_nonzero(np.frombuffer(content, np.uint8) < 0x80))


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (data[at] & 0x7F) << shift, at + 1
        if data[at - 1] < 0x80:
            return value, at
    raise DecodeError("a varint of over ten bytes")

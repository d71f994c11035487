"""A stranger's message, parsed in bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from broker.wire.errors import BadRequest
from workers.gateway.bodies import VALUES_PER_LIST, count_values

_HARMLESS = 1 << 10  # bytes
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_COUNTED_AT_ONCE = 1 << 14


def parse(kind: Any, data: bytes) -> Any:
    """Two bytes can be parsed to fifty, so a message's values are counted first."""
    try:
        if len(data) > _HARMLESS:
            _count(kind.DESCRIPTOR, memoryview(data))
        return kind.FromString(data)
    except (DecodeError, IndexError, KeyError):
        raise BadRequest("the request cannot be read as this method's protobuf message") from None


def _count(descriptor: Any, data: memoryview) -> None:
    counted = more = 0
    for values in _values(descriptor, data):
        if (more := more + values) > _COUNTED_AT_ONCE:
            count_values(more, counted)
            counted, more = counted + more, 0
    count_values(more, counted)


def _values(descriptor: Any, data: memoryview) -> Iterator[int]:
    """Each field counts as a JSON list does, and each number that is packed in one as a value."""
    at = 0
    while at < len(data):
        yield VALUES_PER_LIST
        tag, at = _varint(data, at)
        if tag & 7 == _VARINT:
            _, at = _varint(data, at)
        elif tag & 7 != _DELIMITED:
            at += _FIXED_BYTES[tag & 7]
        else:
            size, at = _varint(data, at)
            content, at = data[at : at + size], at + size
            field = descriptor.fields_by_number.get(tag >> 3)
            if field is None or field.type in (field.TYPE_BYTES, field.TYPE_STRING):
                continue
            if field.message_type:
                yield from _values(field.message_type, content)
            elif field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
                yield size // (4 if field.type == field.TYPE_FLOAT else 8)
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

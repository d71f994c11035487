"""Plain requests and their replies, as fixed bytes around an id and some data.

A plain request is some rows of a model's only input, with no `select`. Comparing
and joining bytes costs a fraction of messages.py's general codec, and gives the same messages.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import msgpack
import numpy as np

from broker.registry.catalog import Version
from broker.wire.errors import BadRequest
from broker.wire.keys import is_id
from broker.wire.messages import (
    DEFAULT_TTL_MS,
    MAX_ITEMS,
    MAX_REPLY_BYTES,
    MAX_TTL_MS,
    WIRE_FORMAT,
    check_version,
)
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import NUMERIC, Array

Wanted = int | str | None
Plain = tuple[str, str, int, Wanted, int, bytes]
"""A request's id, reply_to, ttl_ms, version, rows and data."""

_MOST_FORMS = 256
_MALFORMED = (
    BadRequest,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    msgpack.UnpackException,
)


def request_form(
    signature: Signature, id_length: int, rows: int, ttl_ms: int, version: Wanted = None
) -> tuple[bytes, bytes]:
    """What comes before a request's id, and between that and its data."""
    [(name, spec)] = signature.inputs.items()
    options = ("ttl_ms", ttl_ms) if version is None else ("ttl_ms", ttl_ms, "version", version)
    middle = _items(*options, "inputs") + _map(1) + _before_data(name, spec, rows)
    return _before_id(3 + len(options) // 2, id_length), middle


def reply_form(
    signature: Signature, id_length: int, rows: int, version: int, digest: str
) -> tuple[bytes, list[bytes]]:
    """What comes before a reply's id, and after that before each output's data."""
    heads = [_before_data(name, spec, rows) for name, spec in signature.outputs.items()]
    heads[0] = _items("version", version, "digest", digest, "outputs") + _map(len(heads)) + heads[0]
    return _before_id(5, id_length), heads


def _before_id(fields: int, id_length: int) -> bytes:
    return _map(fields) + _items("v", WIRE_FORMAT, "id") + b"\xd9%c" % id_length  # str 8


def _before_data(name: str, spec: TensorSpec, rows: int) -> bytes:
    tensor = _map(3) + _items("dtype", spec.dtype, "shape", (rows, *spec.shape), "data")
    return _items(name) + tensor + b"\xc6" + (rows * spec.row_bytes).to_bytes(4)  # bin 32


def _map(size: int) -> bytes:
    header: bytes = msgpack.Packer().pack_map_header(size)
    return header


def _items(*items: object) -> bytes:
    return b"".join(map(msgpack.Packer().pack, items))


class PlainCodec:
    """A worker's side, for a signature that has a `plain_input`."""

    def __init__(self, signature: Signature, limit: int) -> None:
        [(self._name, self._spec)] = signature.inputs.items()
        self._outputs = signature.outputs
        self._limit = min(limit, MAX_ITEMS)  # longer bodies must be unpacked with more care
        self._most_rows = MAX_REPLY_BYTES // sum(s.row_bytes for s in self._outputs.values())
        self._signature = signature
        self._reply_form = lru_cache(_MOST_FORMS)(partial(reply_form, signature))
        self._seen: dict[int, tuple[bytes, bytes, int, int, Wanted, int]] = {}
        """By length: a body's form, where its id ends, and its ttl, version and rows."""

    def read(self, body: bytes) -> Plain | None:
        """None unless the request is plain and well formed."""
        if seen := self._seen.get(len(body)):
            front, middle, id_end, ttl_ms, version, rows = seen
            if body.startswith(front) and body.startswith(middle, id_end):
                id = body[len(front) : id_end].decode("latin-1")
                data = body[id_end + len(middle) :]
                return (id, id, ttl_ms, version, rows, data) if is_id(id) else None
        if len(body) > self._limit or b"\xa6select" in body:  # or it would be unpacked twice
            return None
        try:
            plain = self._unpack(body)
        except _MALFORMED:
            return None
        if plain and body.startswith(_REQUEST_START, 1):
            self._remember(body, plain)
        return plain

    def _unpack(self, body: bytes) -> Plain | None:
        message, spec = msgpack.unpackb(body), self._spec
        format, id, inputs = message.pop("v"), message.pop("id"), message.pop("inputs")
        reply_to, ttl_ms = message.pop("reply_to", id), message.pop("ttl_ms", DEFAULT_TTL_MS)
        version, tensor = check_version(message.pop("version", None)), inputs.pop(self._name)
        message.pop("merged", None)  # it matters only to requests that the desk is given back
        shape, data = tensor["shape"], tensor["data"]
        rows = shape[0]
        is_sound = (
            not (message or inputs)
            and {type(format), type(ttl_ms), *map(type, shape)} == {int}
            and format == WIRE_FORMAT
            and is_id(id)
            and is_id(reply_to)
            and 0 < ttl_ms <= MAX_TTL_MS
            and tensor["dtype"] == spec.dtype
            and shape == [rows, *spec.shape]
            and 0 < rows <= self._most_rows
            and type(data) is bytes
            and len(data) == rows * spec.row_bytes
        )
        return (id, reply_to, ttl_ms, version, rows, data) if is_sound else None

    def _remember(self, body: bytes, plain: Plain) -> None:
        id, _, ttl_ms, version, rows, data = plain
        front, middle = request_form(self._signature, len(id), rows, ttl_ms, version)
        if body == front + id.encode() + middle + data:
            if len(self._seen) == _MOST_FORMS:
                self._seen.clear()
            self._seen[len(body)] = (front, middle, len(front) + len(id), ttl_ms, version, rows)

    def batch(self, data: Sequence[bytes], rows: int) -> dict[str, Array]:
        """Several requests' data as one writable batch."""
        spec = self._spec
        array: Array = np.ndarray((rows, *spec.shape), NUMERIC[spec.dtype], bytearray().join(data))
        return {self._name: array}

    def columns(self, outputs: Mapping[str, Array]) -> list[tuple[memoryview, int]]:
        """A batch's outputs as `write` takes them: their bytes, and how many a row has."""
        return [
            (np.ascontiguousarray(outputs[name]).data.cast("B"), spec.row_bytes)
            for name, spec in self._outputs.items()
        ]

    def write(
        self, id: str, version: Version, columns: list[tuple[memoryview, int]], start: int, end: int
    ) -> bytes:
        """The reply that holds rows `start` to `end`, which are copied only once."""
        front, heads = self._reply_form(len(id), end - start, version.number, version.digest)
        pieces: list[bytes | memoryview] = [front, id.encode()]
        for at, (data, size) in enumerate(columns):
            pieces += heads[at], data[start * size : end * size]
        return b"".join(pieces)


_REQUEST_START = _before_id(4, 0)[1:-1]

"""The commonest request, and its reply, at a fraction of the cost of messages.py's general codec.

A plain request is some rows of a model's only input, with no `version` and no `select`.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import msgpack
import numpy as np

from broker.catalog import Version
from broker.keys import is_id
from broker.messages import DEFAULT_TTL_MS, MAX_ITEMS, MAX_REPLY_BYTES, MAX_TTL_MS, WIRE_FORMAT
from broker.signature import Signature, check_finite
from broker.tensors import NUMERIC, Array

_INTEGERS = {int}


class PlainCodec:
    """For a signature with one input, in which everything is numbers of a fixed shape."""

    def __init__(self, signature: Signature, limit: int) -> None:
        [(self._name, spec)] = signature.inputs.items()
        self._dtype_name, self._dtype, self._shape = spec.dtype, NUMERIC[spec.dtype], spec.shape
        self._row_bytes = spec.row_bytes
        self._outputs = signature.outputs
        self._limit = min(limit, MAX_ITEMS)  # longer bodies must be unpacked with more care
        self._most_rows = MAX_REPLY_BYTES // sum(s.row_bytes for s in self._outputs.values())
        self._pack = msgpack.Packer().pack
        self._form = lru_cache(256)(self._make_form)

    def read(self, body: bytes) -> tuple[str, str, float, int, bytes] | None:
        """The id, reply_to, ttl_ms, rows and data, if the request is plain and well formed."""
        if len(body) > self._limit:
            return None
        try:
            message = msgpack.unpackb(body)
            format, id, inputs = message.pop("v"), message.pop("id"), message.pop("inputs")
            reply_to, ttl_ms = message.pop("reply_to", id), message.pop("ttl_ms", DEFAULT_TTL_MS)
            tensor = inputs.pop(self._name)
            shape, data = tensor["shape"], tensor["data"]
            rows = shape[0]
            if (
                not (message or inputs)
                and {type(format), type(ttl_ms), *map(type, shape)} == _INTEGERS
                and format == WIRE_FORMAT
                and is_id(id)
                and (reply_to is id or is_id(reply_to))
                and 0 < ttl_ms <= MAX_TTL_MS
                and tensor["dtype"] == self._dtype_name
                and shape == [rows, *self._shape]
                and 0 < rows <= self._most_rows
                and type(data) is bytes
                and len(data) == rows * self._row_bytes
            ):
                return id, reply_to, ttl_ms, rows, data
        except (ValueError, TypeError, LookupError, AttributeError, msgpack.UnpackException):
            pass
        return None

    def batch(self, data: Sequence[bytes], rows: int) -> dict[str, Array]:
        """Several requests' data as one writable batch. Raises if any is not finite."""
        array: Array = np.ndarray((rows, *self._shape), self._dtype, bytearray().join(data))
        check_finite(array, self._name)
        return {self._name: array}

    def columns(self, outputs: Mapping[str, Array]) -> list[Array]:
        """A batch's outputs as `write` takes them."""
        return [np.ascontiguousarray(outputs[name]) for name in self._outputs]

    def write(self, id: str, version: Version, columns: list[Array], start: int, end: int) -> bytes:
        """The reply that holds rows `start` to `end`, which are copied only once."""
        front, heads = self._form(version.number, version.digest, end - start)
        pieces: list[bytes | Array] = [front, self._pack(id)]
        for head, column in zip(heads, columns):  # noqa: B905 (a keyword would double its cost)
            pieces += head, column[start:end]
        return b"".join(pieces)  # type: ignore[arg-type]

    def _make_form(self, version: int, digest: str, rows: int) -> tuple[bytes, list[bytes]]:
        """What comes before a reply's id, and before each output's data."""
        packer = msgpack.Packer()

        def opened(size: int, *items: object) -> bytes:
            return b"".join([packer.pack_map_header(size), *map(packer.pack, items)])

        heads = [
            packer.pack(name)
            + opened(3, "dtype", spec.dtype, "shape", (rows, *spec.shape), "data")
            + b"\xc6"  # bin, with a length of 32 bits
            + (rows * spec.row_bytes).to_bytes(4)
            for name, spec in self._outputs.items()
        ]
        stamp = map(packer.pack, ("version", version, "digest", digest, "outputs"))
        heads[0] = b"".join([*stamp, opened(len(heads)), heads[0]])
        return opened(5, "v", WIRE_FORMAT, "id"), heads

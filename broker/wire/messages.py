"""Wire format 1: the envelope of every message, and requests and replies as a worker sees them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgpack

from broker.wire.errors import BadRequest, FleetError, TooLarge, brief
from broker.wire.keys import is_id, is_name
from broker.wire.signature import Signature
from broker.wire.tensors import (
    Array,
    Sparse,
    check_sparse,
    decode_sparse,
    decode_tensor,
    encode_tensor,
)

WIRE_FORMAT = 1
DEFAULT_TTL_MS = 10_000
MAX_TTL_MS = 86_400_000
MAX_REPLY_BYTES = 256 << 20
MAX_ITEMS = 1 << 17  # in all of a message's arrays and maps; a numeric tensor's data is one item

_is_steps_back = re.compile(r"current~[0-9]{1,9}").fullmatch
_ADDRESS = re.compile(rb"(\xa2id|\xa8reply_to)(?:([\xa1-\xbf])|\xd9([\x01-\x40]))")


def pack(message: dict[str, Any]) -> bytes:
    try:
        body: bytes = msgpack.Packer(buf_size=1024).pack(message)
    except UnicodeEncodeError as error:
        raise BadRequest(f"expected text that UTF-8 can hold: {error.reason}") from None
    return body


def check_size(body: bytes, limit: int) -> None:
    if len(body) > limit:
        raise TooLarge(
            f"the message has {len(body):,} bytes and the limit is {limit:,}; send fewer rows at "
            "a time, or raise --max-message-mb"
        )


def unpack(body: bytes, limit: int) -> dict[str, Any]:
    """A stranger's message, with a valid `v` and `id`, in bounded time and memory."""
    check_size(body, limit)
    try:
        # A body no longer than the item limit cannot pass it.
        message = msgpack.unpackb(body) if len(body) <= MAX_ITEMS else _unpack_counting(body)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        cause = "it is nested too deeply" if isinstance(error, msgpack.StackError) else error
        raise BadRequest(f"the body cannot be read as msgpack: {str(cause)[:120]}") from None
    if type(message) is not dict:
        raise BadRequest(f"the body: expected a map, got {brief(message)}")
    if type(message.get("v")) is not int or message["v"] != WIRE_FORMAT:
        raise BadRequest(f"v: expected wire format {WIRE_FORMAT}, got {brief(message.get('v'))}")
    _check_id(message.get("id"), "id")
    return message


def _unpack_counting(body: bytes) -> Any:
    items = 0

    def count(container: Any) -> Any:
        nonlocal items
        items += len(container) + 1
        if items > MAX_ITEMS:
            raise ValueError(f"it holds more than {MAX_ITEMS:,} items")
        return container

    return msgpack.unpackb(
        body, list_hook=count, object_hook=count, max_array_len=MAX_ITEMS, max_map_len=MAX_ITEMS
    )


def _check_id(value: Any, field: str) -> str:
    if type(value) is not str or not is_id(value):
        raise BadRequest(f"{field}: expected 1 to 64 of A-Za-z0-9_-, got {brief(value)}")
    return value


def check_version(version: Any) -> int | str | None:
    """A version's number, a label or `current~N`; None for the default."""
    if type(version) is str and version.isascii() and version.isdigit() and len(version) < 19:
        return int(version)
    if (
        version is None
        or (type(version) is int and 0 <= version < 2**63)
        or (type(version) is str and (is_name(version) or _is_steps_back(version)))
    ):
        return version
    raise BadRequest(f"version: expected a number, a label or current~N, got {brief(version)}")


class Address(NamedTuple):
    """Which request a reply answers, and the name in the key that it goes to."""

    id: str
    reply_to: str


@dataclass(slots=True)
class Request:
    """
    rows: as `Signature.rows_in` counts them.
    select: flat indices into a row of the output, for each row.
    merged: its rows come from separate calls.
    """

    address: Address
    inputs: dict[str, Array]
    rows: int
    version: int | str | None
    ttl_ms: float
    select: dict[str, Sparse]
    merged: bool = False


class Envelope(NamedTuple):
    """Enough of a request to refuse it, at a fraction of the cost of checking its tensors."""

    address: Address
    ttl_ms: float
    fields: dict[str, Any]


def open_envelope(body: bytes, limit: int) -> Envelope:
    message = unpack(body, limit)
    reply_to = message.get("reply_to")
    address = Address(
        message["id"], message["id"] if reply_to is None else _check_id(reply_to, "reply_to")
    )
    ttl_ms = message.get("ttl_ms")
    if ttl_ms is None:
        ttl_ms = DEFAULT_TTL_MS
    elif type(ttl_ms) not in (int, float) or not 0 < ttl_ms <= MAX_TTL_MS:
        raise BadRequest(f"ttl_ms: expected 1 to {MAX_TTL_MS:,}, got {brief(ttl_ms)}")
    return Envelope(address, ttl_ms, message)


def read_request(envelope: Envelope, signature: Signature) -> Request:
    address, ttl_ms, message = envelope
    inputs = decode_inputs(message.get("inputs"), signature, "inputs")
    signature.check_shapes(inputs)
    rows = signature.rows_in(inputs)
    select = _decode_select(message.get("select"), signature, rows)
    if rows > 1:
        _check_reply_size(signature, rows, select)
    version, merged = check_version(message.get("version")), bool(message.get("merged"))
    return Request(address, inputs, rows, version, ttl_ms, select, merged)


def decode_inputs(tensors: Any, signature: Signature, field: str) -> dict[str, Array]:
    if type(tensors) is not dict:
        raise BadRequest(f"{field}: expected a map of tensors, got {brief(tensors)}")
    signature.check_names(tensors, field)
    return {
        name: decode_tensor(tensors[name], f"{field}.{name}")
        for name in signature.accepted
        if name in tensors
    }


def _decode_select(select: Any, signature: Signature, rows: int) -> dict[str, Sparse]:
    if select is None:
        return {}
    if type(select) is not dict:
        raise BadRequest(f"select: expected a map from outputs to indices, got {brief(select)}")
    checked = {}
    for name, sparse in select.items():
        field, width = f"select.{name}", selectable_width(signature, name)
        checked[name] = check_sparse(decode_sparse(sparse, field), field, rows, width)
    return checked


def selectable_width(signature: Signature, name: Any) -> int:
    spec = signature.outputs.get(name)
    if spec is None or spec.size is None:
        known = ", ".join(repr(n) for n, spec in signature.outputs.items() if spec.size)
        raise BadRequest(f"select: expected an output of fixed shape ({known}), got {brief(name)}")
    return spec.size


def _check_reply_size(signature: Signature, rows: int, select: dict[str, Sparse]) -> None:
    size = sum(
        len(select[name].indices) * spec.row_bytes // (spec.size or 1)
        if name in select
        else rows * spec.row_bytes
        for name, spec in signature.outputs.items()
    )
    if size > MAX_REPLY_BYTES:
        raise TooLarge(
            f"the reply to {rows:,} rows would have {size:,} bytes and the limit is "
            f"{MAX_REPLY_BYTES:,}; send fewer rows at a time, or use select"
        )


def find_address(body: bytes) -> Address | None:
    """Where to send a refusal. It scans, since the body may be too large or broken to unpack."""
    found: dict[bytes, str] = {}
    for match in _ADDRESS.finditer(body):
        length = match[2][0] - 0xA0 if match[2] else match[3][0]
        text = body[match.end() : match.end() + length].decode("latin-1")
        if is_id(text):
            found.setdefault(match[1][1:], text)
        if len(found) == 2:
            break
    if b"id" not in found:
        return None
    return Address(found[b"id"], found.get(b"reply_to", found[b"id"]))


def encode_reply(
    id: str, version: int, digest: str, outputs: dict[str, Array], whole: Sequence[str] = ()
) -> bytes:
    """whole: the outputs whose first axis is not the request's rows."""
    tensors = {name: encode_tensor(array) for name, array in outputs.items()}
    reply = {"v": WIRE_FORMAT, "id": id, "version": version, "digest": digest, "outputs": tensors}
    return pack(reply | {"whole": whole} if whole else reply)


def encode_error(id: str, error: FleetError) -> bytes:
    text = str(error)[:2000].encode(errors="replace").decode()
    return pack({"v": WIRE_FORMAT, "id": id, "error": {"code": error.code, "message": text}})

"""Wire format 1: the envelope of every message, and requests and replies."""

import re
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgpack
import msgspec

from broker.wire.errors import BadRequest, FleetError, TooLarge, brief
from broker.wire.keys import is_id, is_name
from broker.wire.selections import SparseTensors
from broker.wire.signature import Signature
from broker.wire.tensors import Array, Tensor, decode_tensor, plain

WIRE_FORMAT = 1
DEFAULT_TTL_MS = 10_000
MAX_TTL_MS = 86_400_000
MAX_REPLY_BYTES = 256 << 20
MAX_ITEMS = 1 << 17  # in all of a message's arrays and maps; a numeric tensor's data is one item

_ID_GRAMMAR = "1 to 64 of A-Za-z0-9_-"
_is_steps_back = re.compile(r"current~[0-9]{1,9}").fullmatch
_ADDRESS = re.compile(rb"(\xa2id|\xa8reply_to)(?:([\xa1-\xbf])|\xd9([\x01-\x40]))")

T = TypeVar("T")
_Id = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]
_Names = Annotated[dict[str, T], msgspec.Meta(max_length=4096)]


class Request(msgspec.Struct, Generic[T], omit_defaults=True, gc=False):
    """As docs/wire.md has it. A worker leaves each input raw until it knows the signature."""

    v: int
    id: _Id
    inputs: _Names[T]
    ttl_ms: Annotated[float, msgspec.Meta(gt=0, le=MAX_TTL_MS)] | None = None
    reply_to: _Id | None = None
    version: int | str | None = None
    select: _Names[SparseTensors] | None = None
    merged: bool | None = None
    approximate: bool | None = None


class Refusal(msgspec.Struct, gc=False):
    code: str
    message: str


class Reply(msgspec.Struct, Generic[T], omit_defaults=True, gc=False):
    """whole: the outputs whose first axis is not the request's rows."""

    v: int
    id: str
    version: int | None = None
    digest: str | None = None
    outputs: dict[str, Tensor[T]] | None = None
    whole: list[str] | None = None
    error: Refusal | None = None


_encode = msgspec.msgpack.Encoder(enc_hook=plain).encode
_decode_request = msgspec.msgpack.Decoder(Request[msgspec.Raw]).decode
# Writable, since callers mask logits in place.
_decode_reply = msgspec.msgpack.Decoder(Reply[bytearray | list[Any]]).decode


def pack(message: Any) -> bytes:
    try:
        return _encode(message)
    except UnicodeEncodeError as error:
        raise BadRequest(f"expected text that UTF-8 can hold: {error.reason}") from None


def check_size(body: bytes, limit: int) -> None:
    if len(body) > limit:
        raise TooLarge(
            f"the message has {len(body):,} bytes and the limit is {limit:,}; send fewer rows at "
            "a time, or raise --max-message-mb"
        )


def unpack(body: bytes, limit: int) -> dict[str, Any]:
    """A stranger's message, with a valid `v` and `id`, in bounded time and memory."""
    check_size(body, limit)
    message = unpack_value(body)
    if type(message) is not dict:
        raise BadRequest(f"the body: expected a map, got {brief(message)}")
    _check_format(message.get("v"))
    if type(id := message.get("id")) is not str or not is_id(id):
        raise BadRequest(f"id: expected {_ID_GRAMMAR}, got {brief(id)}")
    return message


def unpack_value(body: bytes) -> Any:
    try:
        # A body no longer than the item limit cannot pass it.
        return msgpack.unpackb(body) if len(body) <= MAX_ITEMS else _unpack_counting(body)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        cause = "it is nested too deeply" if isinstance(error, msgpack.StackError) else error
        raise BadRequest(f"the body cannot be read as msgpack: {str(cause)[:120]}") from None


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


def _check_format(format: Any) -> None:
    if type(format) is not int or format != WIRE_FORMAT:
        raise BadRequest(f"v: expected wire format {WIRE_FORMAT}, got {brief(format)}")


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


class ReturnAddress(NamedTuple):
    """Which request a reply answers, and the name in the key that it goes to."""

    id: str
    reply_to: str


def open_request(body: bytes, limit: int) -> Request[msgspec.Raw]:
    """Enough of a stranger's request to refuse it, or to choose the version that will read it."""
    if len(body) > limit:
        check_size(body, limit)
    try:
        request = _decode_request(body)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).partition(" - at `$")
        fault = re.sub("`str` matching regex .*", _ID_GRAMMAR, fault).replace("`object`", "a map")
        raise BadRequest(
            f"{place.strip('.`') or 'the body'}: {fault[0].lower()}{fault[1:]}"
        ) from None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BadRequest(f"the body cannot be read as msgpack: {str(error)[:120]}") from None
    if request.v != WIRE_FORMAT:
        _check_format(request.v)
    if request.version is not None:
        request.version = check_version(request.version)
    return request


def open_reply(body: bytes) -> Reply[Any]:
    """One that cannot be read becomes an error, under its id if that can be found."""
    try:
        return _decode_reply(body)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        address, refusal = find_address(body), Refusal("", f"the reply cannot be read: {error}")
        return Reply(WIRE_FORMAT, address.id if address else "", error=refusal)


def decode_inputs(tensors: Any, signature: Signature, field: str) -> dict[str, Array]:
    if type(tensors) is not dict:
        raise BadRequest(f"{field}: expected a map of tensors, got {brief(tensors)}")
    signature.check_names(tensors, field)
    return {
        name: decode_tensor(tensors[name], f"{field}.{name}")
        for name in signature.accepted
        if name in tensors
    }


def find_address(body: bytes) -> ReturnAddress | None:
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
    return ReturnAddress(found[b"id"], found.get(b"reply_to", found[b"id"]))


def encode_error(id: str, error: FleetError) -> bytes:
    text = str(error)[:2000].encode(errors="replace").decode()
    return pack(Reply(WIRE_FORMAT, id, error=Refusal(error.code, text)))

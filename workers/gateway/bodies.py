"""A stranger's body, read, inflated and parsed in bounded memory."""

import asyncio
import json
import zlib
from contextlib import suppress
from typing import Any

import msgpack
import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from broker.wire.errors import BadRequest, TooLarge, brief
from workers.gateway.memory import MAX_VALUES, VALUE_BYTES, hold

VALUES_PER_LIST = 8  # parsed, a list costs as much as several numbers
_PARSED_AT_ONCE = 1 << 20  # values: msgspec keeps the GIL, for up to a tenth of a second
_INFLATED_AT_ONCE = 4 << 20
WINDOWS = {"gzip": 31, "deflate": 15}  # zlib's `wbits` for each content coding


async def read_body(request: Request, limit: int) -> bytes:
    """A body that is declared too large is not read, and a chunked one only up to the limit."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                raise too_large(limit)
            hold(len(chunk))
            chunks.append(chunk)
    except ClientDisconnect:
        raise BadRequest("the client left before it had sent the body") from None
    coding = request.headers.get("content-encoding", "identity").lower()
    if coding == "identity":
        return b"".join(chunks)
    return await asyncio.to_thread(_inflate, b"".join(chunks), coding, limit)


def too_large(limit: int) -> TooLarge:
    return TooLarge(
        f"the request is past the limit of {limit:,} bytes; send fewer rows at a time, or raise "
        "the gateway's --max-message-mb"
    )


def _inflate(body: bytes, coding: str, limit: int) -> bytes:
    if coding not in WINDOWS:
        raise HTTPException(415, f"Content-Encoding: expected gzip or deflate, got {brief(coding)}")
    stream = zlib.decompressobj(WINDOWS[coding])
    chunks, size = [], 0
    try:
        while not stream.eof and (chunk := stream.decompress(body, _INFLATED_AT_ONCE)):
            if (size := size + len(chunk)) > limit:
                raise too_large(limit)
            hold(len(chunk))
            chunks.append(chunk)
            body = stream.unconsumed_tail
    except zlib.error as error:
        raise BadRequest(f"the body cannot be read as {coding}: {error}") from None
    if not stream.eof or stream.unused_data:
        raise BadRequest(f"the body cannot be read as {coding}: it is not one whole stream")
    return b"".join(chunks)


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def parse_json(text: bytes, field: str) -> Any:
    values = text.count(b",") + VALUES_PER_LIST * (text.count(b"[") + text.count(b"{"))
    count_values(values)
    if values <= _PARSED_AT_ONCE:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text)
    try:
        return _parse_gently(text.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{field} cannot be read as JSON: {error!s:.120}") from None


def _parse_gently(text: str) -> Any:
    """Slower than msgspec, but it takes the bare NaN that clients write.

    And as it calls Python functions for the numbers, other threads get the GIL meanwhile.
    """
    value = json.loads(text, parse_float=lambda n: float(n), parse_int=lambda n: int(n))
    if "\\ud" in text or "\\uD" in text:
        json.dumps(value, ensure_ascii=False).encode()  # which refuses half a surrogate pair
    return value


def parse_msgpack(body: bytes) -> Any:
    values = 0

    def count(container: Any) -> Any:
        nonlocal values
        count_values(more := len(container) + VALUES_PER_LIST, values)
        values += more
        return container

    try:
        return msgpack.unpackb(body, list_hook=count, object_hook=count)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise BadRequest(f"the body cannot be read as msgpack: {error!r:.120}") from None


def count_values(values: int, earlier: int = 0) -> None:
    if earlier + values > MAX_VALUES:
        raise TooLarge(f"the body holds over {MAX_VALUES:,} values; send fewer rows at a time")
    hold(VALUE_BYTES * values)


def as_list(value: Any, field: str) -> list[Any]:
    if type(value) is not list:
        raise BadRequest(f"{field}: expected a list, got {brief(value)}")
    return value

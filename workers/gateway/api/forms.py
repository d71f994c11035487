"""A request's named fields, whether it came as JSON, as a form, or as multipart with files."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from broker.wire.errors import BadRequest
from workers.gateway.api.fields import Field
from workers.gateway.bodies import count_values, media_type, parse_json, read_body
from workers.gateway.memory import compute
from workers.values import as_object

_MAX_FIELDS = 10_000

Parts = list[tuple[bytes, Field]]


async def read_fields(request: Request, limit: int) -> dict[str, Any]:
    """From a form, each value is a Field, or a list of them if its name was repeated."""
    return await compute(_parse, request, await read_body(request, limit))


def uploads(fields: dict[str, Any]) -> dict[str, Field]:
    """The uploaded files, by their own names and by those of their fields."""
    files = {}
    for name, value in fields.items():
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, Field) and part.filename is not None:
                files[part.filename] = part
                files.setdefault(name, part)
    return files


def _parse(request: Request, body: bytes) -> dict[str, Any]:
    kind = media_type(request)
    if kind == "multipart/form-data":
        parts = _multipart(request.headers["content-type"], body)
    elif not body or (kind == "application/x-www-form-urlencoded" and body.lstrip()[:1] != b"{"):
        parts = _urlencoded(body)  # `curl -d` calls JSON a form too
    else:
        return as_object(parse_json(body, "the body"), "the body")
    named = defaultdict(list)
    for name, part in parts:
        named[name.decode(errors="replace")].append(part)
    return {name: parts[0] if len(parts) == 1 else parts for name, parts in named.items()}


def _urlencoded(body: bytes) -> Parts:
    """Latin-1 gives back the very bytes, which an input may want as they are."""
    count_values(body.count(b"%"))  # each escape is parsed to an object
    try:
        text = body.decode("latin-1")
        pairs = parse_qsl(text, True, encoding="latin-1", max_num_fields=_MAX_FIELDS)
    except ValueError as error:
        raise BadRequest(f"the body cannot be read as a form: {error}") from None
    return [(name.encode("latin-1"), Field(value.encode("latin-1"))) for name, value in pairs]


def _multipart(content_type: str, body: bytes) -> Parts:
    """Starlette's reader decodes fields, and the library's own keeps files until a collection."""
    parts: Parts = []
    name, value, content = bytearray(), bytearray(), bytearray()
    headers: dict[bytes, bytes] = {}
    ended = []

    def into(buffer: bytearray) -> Callable[[bytes, int, int], None]:
        return lambda data, start, end: buffer.extend(memoryview(data)[start:end])

    def taken(buffer: bytearray) -> bytes:
        data = bytes(buffer)
        buffer.clear()
        return data

    def add_part() -> None:
        options = parse_options_header(headers.pop(b"content-disposition", b""))[1]
        if b"name" not in options or len(parts) == _MAX_FIELDS:
            raise ValueError(f"expected at most {_MAX_FIELDS:,} parts, each with a name")
        file = options[b"filename"].decode(errors="replace") if b"filename" in options else None
        parts.append((options[b"name"], Field(taken(content), file)))

    try:
        MultipartParser(
            parse_options_header(content_type)[1].get(b"boundary", b""),
            {
                "on_header_field": into(name),
                "on_header_value": into(value),
                "on_header_end": lambda: headers.update({taken(name).lower(): taken(value)}),
                "on_part_data": into(content),
                "on_part_end": add_part,
                "on_end": lambda: ended.append(True),
            },
        ).write(body)
        if not ended:
            raise ValueError("it lacks its closing boundary")
    except ValueError as error:
        raise BadRequest(f"the body cannot be read as multipart: {error!s:.120}") from None
    return parts

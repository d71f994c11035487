"""A request's named fields, whether it came as JSON, as a form, or as multipart with files."""

import sys
from collections import defaultdict
from collections.abc import AsyncGenerator
from typing import Any
from urllib.parse import parse_qsl

from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from broker.wire.errors import BadRequest
from workers.gateway.bodies import as_object, media_type, parse_json, read_body
from workers.gateway.values import Field

_MAX_FIELDS = 10_000


class _InMemoryParser(MultiPartParser):
    spool_max_size = sys.maxsize  # the body is in memory already, and the disk may be read-only


async def read_fields(request: Request, limit: int) -> dict[str, Any]:
    """From a form, each value is a Field, or a list of them if its name was repeated."""
    body, kind = await read_body(request, limit), media_type(request)
    if kind == "multipart/form-data":
        parts = await _multipart(request, body)
    elif not body or (kind == "application/x-www-form-urlencoded" and body.lstrip()[:1] != b"{"):
        parts = _urlencoded(body)  # `curl -d` calls JSON a form too
    else:
        return as_object(parse_json(body, "the body"), "the body")
    named = defaultdict(list)
    for name, part in parts:
        named[name].append(part)
    return {name: parts[0] if len(parts) == 1 else parts for name, parts in named.items()}


def uploads(fields: dict[str, Any]) -> dict[str, Field]:
    """The uploaded files, by their own names and by those of their fields."""
    files = {}
    for name, value in fields.items():
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, Field) and part.filename is not None:
                files[part.filename] = part
                files.setdefault(name, part)
    return files


def _urlencoded(body: bytes) -> list[tuple[str, Field]]:
    try:
        pairs = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError as error:
        raise BadRequest(f"the body cannot be read as a form: {error}") from None
    return [(name, Field(text.encode())) for name, text in pairs]


async def _multipart(request: Request, body: bytes) -> list[tuple[str, Field]]:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    limits = {"max_files": _MAX_FIELDS, "max_fields": _MAX_FIELDS, "max_part_size": len(body)}
    try:
        form = await _InMemoryParser(request.headers, stream(), **limits).parse()
        parts = [
            (name, Field(part.encode()))
            if isinstance(part, str)
            else (name, Field(part.file.read(), part.filename or ""))
            for name, part in form.multi_items()
        ]
    except (MultiPartException, ValueError) as error:
        raise BadRequest(f"the body cannot be read as multipart: {error}") from None
    await form.close()
    return parts

"""`POST /episodes/MODEL`: a finished game, for the model's trainer."""

import asyncio
from dataclasses import fields
from typing import Any

import numpy as np
import orjson
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from broker import BadRequest, Episode, ModelInfo
from broker.wire.convert import as_array
from broker.wire.episodes import decode_episode
from broker.wire.errors import brief
from broker.wire.tensors import Array
from workers.gateway.answers import answer
from workers.gateway.bodies import as_object, media_type, parse_json, parse_msgpack, read_body
from workers.gateway.context import Context
from workers.values import from_json

# No HTML form can send these, so a page on another site cannot slip games into training.
_JSON = "application/json"
_MSGPACK = ("application/msgpack", "application/x-msgpack", "application/vnd.msgpack")


class Episodes:
    def __init__(self, context: Context) -> None:
        self._fleet, self._models, self._settings = context.fleet, context.models, context.settings

    def routes(self) -> list[Route]:
        return [Route("/episodes/{model}", self.push, methods=["POST"])]

    async def push(self, request: Request) -> Response:
        info = await self._models.registered(request.path_params["model"])
        if (kind := media_type(request)) not in (_JSON, *_MSGPACK):
            expected = f"{_JSON} or {_MSGPACK[0]}"
            raise HTTPException(415, f"Content-Type: expected {expected}, got {brief(kind)}")
        body = await read_body(request, self._settings.max_body)
        episode, id = await asyncio.to_thread(_read, body, kind, info)
        return answer({"id": await self._fleet.push_episode(info.name, episode, id=id)}, 202)


def _read(body: bytes, kind: str, info: ModelInfo) -> tuple[Episode, Any]:
    parsed = parse_json(body, "the body") if kind == _JSON else parse_msgpack(body)
    document = as_object(parsed, "the body")
    if kind != _JSON and isinstance(document.get("actions"), dict):  # wire format 1's tensors
        checked = decode_episode(body, info.signature, info.limits.max_message_bytes)
        return Episode(*(getattr(checked, part.name) for part in fields(Episode))), checked.id
    return _from_lists(document, info), document.get("id")


def _from_lists(document: dict[str, Any], info: ModelInfo) -> Episode:
    given = {name: value for name, value in document.items() if value is not None}
    if missing := [name for name in ("observations", "actions", "returns") if name not in given]:
        raise BadRequest(f"an episode needs {' and '.join(missing)}")
    steps = ("actions", "returns", "policies", "legal")
    extras = as_object(given.get("extras", {}), "extras")
    return Episode(
        _observations(given["observations"], info),
        **{name: _only_numbers(given[name], name) for name in steps if name in given},
        version=given.get("version"),
        extras={name: _extra(e, f"extras[{brief(name)}]") for name, e in extras.items()},
    )


def _observations(value: Any, info: ModelInfo) -> dict[str, Any]:
    if len(info.inputs) == 1 and not isinstance(value, dict):
        value = dict.fromkeys(info.inputs, value)
    info.signature.check_names(as_object(value, "observations"), "observations")
    return {
        name: from_json(value[name], spec.dtype, f"observations.{name}")
        for name, spec in info.signature.accepted.items()
        if name in value
    }


def _only_numbers(value: Any, field: str) -> Any:
    """Checked before NumPy sees it, which would pad every number to the longest text in it."""
    try:
        text = orjson.dumps(value)
    except TypeError:
        text = b"{"
    if b'"' in text or b"{" in text or b"null" in text:
        raise BadRequest(f"{field}: expected only finite numbers of 64 bits, and lists of them")
    return value


def _extra(value: Any, field: str) -> Array:
    """It has no declared dtype, and NumPy's choice may be a float that rounds its integers."""
    array = as_array(_only_numbers(value, field), field)
    if array.dtype.kind == "f" and np.any(array.astype(object) != np.array(value, object)):
        raise BadRequest(f"{field}: it has a large integer that does not fit beside the others")
    return array

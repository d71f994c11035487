"""`POST /episodes/MODEL`: a finished game, for the model's trainer."""

import asyncio
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from broker import Episode, ModelInfo
from broker.wire.episodes import decode_episode
from broker.wire.errors import brief
from workers.episode_json import as_episode, from_document
from workers.gateway.answers import answer
from workers.gateway.bodies import media_type, parse_json, parse_msgpack, read_body
from workers.gateway.context import Context
from workers.values import as_object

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
        return as_episode(checked), checked.id
    return from_document(document, info.signature), document.get("id")

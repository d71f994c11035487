"""The API page. Its files are open to all; what it shows comes with the token."""

import asyncio
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from workers.gateway.answers import answer
from workers.gateway.context import Context
from workers.gateway.openapi import describe_api

FILES = {"/docs": "api.html", "/static/api.js": "api.js", "/static/api.css": "api.css"}
_FOLDER = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


class Pages:
    def __init__(self, context: Context) -> None:
        self._context = context

    def routes(self) -> list[Route]:
        return [Route("/openapi.json", self.openapi), *(_file(*file) for file in FILES.items())]

    async def openapi(self, request: Request) -> Response:
        context = self._context
        entries, secured = await context.roster.entries(), bool(context.settings.token)
        return answer(await asyncio.to_thread(describe_api, context.transport, entries, secured))


def _file(path: str, name: str) -> Route:
    async def send(request: Request) -> Response:
        return FileResponse(_FOLDER / name, headers=_HEADERS)

    return Route(path, send)

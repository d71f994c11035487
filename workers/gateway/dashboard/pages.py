"""The dashboard and the API page. Their files are open to all; their data needs the token."""

import asyncio
from importlib.resources import files
from pathlib import Path

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from workers.gateway.answers import answer
from workers.gateway.api.openapi import describe_api
from workers.gateway.context import Context

_FOLDER = Path(__file__).with_name("static")
FILES = {
    "/dashboard": _FOLDER / "dashboard.html",
    "/docs": _FOLDER / "api.html",
    **{f"/static/{file.name}": file for file in _FOLDER.iterdir() if file.suffix != ".html"},
    "/static/chart.js": Path(str(files("chartkick")), "django/static/chartkick/Chart.bundle.js"),
}
COMPRESSED = [Middleware(GZipMiddleware, compresslevel=1)]
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
    "Vary": "Accept",
}


class Pages:
    def __init__(self, context: Context) -> None:
        self._context = context

    def routes(self) -> list[Route]:
        return [Route("/openapi.json", self.openapi), *(_file(*file) for file in FILES.items())]

    async def openapi(self, request: Request) -> Response:
        entries = await self._context.models.entries()
        return answer(await asyncio.to_thread(describe_api, self._context, entries))


class BrowsersToDashboard:
    """At `/` a browser gets the dashboard. This comes before the token, which it cannot send."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == "/" and "text/html" in Headers(scope=scope).get("accept", ""):
            scope = {**scope, "path": "/dashboard"}
        await self._app(scope, receive, send)


def _file(path: str, file: Path) -> Route:
    async def send(request: Request) -> Response:
        return FileResponse(file, headers=_HEADERS)

    return Route(path, send, middleware=COMPRESSED)

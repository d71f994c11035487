"""The routes, put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from broker.wire.errors import FleetError
from workers.gateway.access import RefuseOtherSites, RequireToken
from workers.gateway.answers import on_error
from workers.gateway.api.episodes import Episodes
from workers.gateway.api.kserve import JSON_LENGTH, PROBES, KServe
from workers.gateway.api.several import Several
from workers.gateway.context import Context
from workers.gateway.dashboard.board import Board
from workers.gateway.dashboard.overview import Overview
from workers.gateway.dashboard.pages import FILES, BrowsersToDashboard, Pages
from workers.gateway.memory import BoundedMemory


def build_app(context: Context) -> Starlette:
    board, settings = Board(context), context.settings

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with context.fleet:
            await context.models.start()
            following = asyncio.create_task(context.models.follow())
            yield
            following.cancel()
            await asyncio.to_thread(board.fleet.close)

    api = (KServe(context), Several(context), Episodes(context))
    parts = (*api, Overview(context), board, Pages(context))
    app = Starlette(
        routes=[route for part in parts for route in part.routes()],
        exception_handlers={FleetError: on_error, HTTPException: on_error},
        lifespan=lifespan,
    )
    app.add_middleware(BoundedMemory, settings.max_body)
    if token := settings.token:
        app.add_middleware(RequireToken, token, frozenset([*PROBES, *FILES]))
    else:
        sites = (settings.hosts, settings.on_network, settings.origins)
        app.add_middleware(RefuseOtherSites, *sites, PROBES)
    app.add_middleware(BrowsersToDashboard)
    if origins := settings.origins:  # outermost, since a preflight carries no token
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After", JSON_LENGTH],
        )
    return app

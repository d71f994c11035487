"""The routes, put together and run by uvicorn, with gRPC beside them, until told to stop."""

import asyncio
import ipaddress
import logging
import os
import socket
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from broker.connection.transport import Transport
from broker.wire.errors import BadRequest, FleetError
from workers.games import load_game
from workers.gateway.access import RefuseOtherSites, RequireToken
from workers.gateway.answers import on_error
from workers.gateway.api.episodes import Episodes
from workers.gateway.api.kserve import JSON_LENGTH, PROBES, KServe
from workers.gateway.api.several import Several
from workers.gateway.connections import (
    KEEP_ALIVE_SECONDS,
    Connection,
    Connections,
    most_connections,
)
from workers.gateway.context import Context, GatewaySettings
from workers.gateway.dashboard.board import Board
from workers.gateway.dashboard.overview import Overview
from workers.gateway.dashboard.pages import FILES, BrowsersToDashboard, Pages
from workers.gateway.memory import BoundedMemory
from workers.options.roles import GatewayOptions
from workers.process.listening import open_port, resolve, url_of
from workers.process.monitor import Monitor
from workers.process.pulse import Pulse, beat
from workers.report import metrics

if TYPE_CHECKING:
    from workers.gateway.rpc.server import GrpcServer

log = logging.getLogger(__name__)

_TICKS_PER_SWEEP = 10  # of 0.1 s


def build_app(context: Context) -> Starlette:
    board, settings = Board(context), context.settings

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(board.fleet.close)

    api = (KServe(context), Several(context), Episodes(context))
    parts = (*api, Overview(context), board, Pages(context))
    app = Starlette(
        routes=[route for part in parts for route in part.routes()],
        exception_handlers={FleetError: on_error, HTTPException: on_error},
        lifespan=lifespan,
    )
    app.add_middleware(BoundedMemory, context.budget)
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


def run(options: GatewayOptions, monitor: Monitor) -> None:
    token = os.environ.get("PLYFLEET_TOKEN", "").strip() or None  # no option: `ps` would show it
    origins = tuple(site.rstrip("/") for site in _listed(options.allowed_origins))
    hosts = (options.host, *_listed(options.allowed_hosts))
    max_body = (options.max_message_mb or 0) << 20 or GatewaySettings.max_body
    games = tuple(map(load_game, options.game or ()))
    with Transport(options.redis, options.namespace) as transport:
        transport.check_login()
        loopback_only = not (token or options.no_auth)
        with listen(options.host, options.port, loopback_only=loopback_only) as listener:
            on_network = not is_loopback(listener.getsockname())
            settings = GatewaySettings(
                options.timeout, max_body, token, origins, games, hosts, on_network
            )
            server = Server(Context(transport, settings), monitor, options.access_log)
            if options.grpc_port is not None:
                server.add_grpc(listener, options.grpc_port)
            server.run([listener])


def _listed(given: list[str] | None) -> list[str]:
    return list(filter(None, map(str.strip, ",".join(given or ()).split(","))))


def listen(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    family, address = resolve("--host", host, port)
    if loopback_only and not is_loopback(address):
        raise BadRequest(
            f"--host {host} lets other machines in: set PLYFLEET_TOKEN to a secret, or pass "
            "--no-auth to serve anyone"
        )
    return open_port(family, address)


def is_loopback(address: Any) -> bool:
    return ipaddress.ip_address(address[0]).is_loopback


class Server(uvicorn.Server):
    """On a signal it stops accepting, and answers the requests that it holds."""

    def __init__(self, context: Context, monitor: Monitor, access_log: bool) -> None:
        app = _Counted(build_app(context))
        self._connections = Connections(most_connections(), app.responses)
        protocol: Any = partial(Connection, self._connections)
        config = uvicorn.Config(
            app,
            http=protocol,
            ws="none",
            log_config=None,
            access_log=access_log,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=context.settings.drain_seconds,
        )
        super().__init__(config)
        logging.getLogger("uvicorn.access").setLevel(logging.INFO)
        self._monitor, self._context, self._models = monitor, context, context.models
        self._grpc: GrpcServer | None = None
        monitor.exports.append(lambda scrape: metrics.gateway(scrape, app.responses))
        monitor.exports.append(lambda s: metrics.fleet(s, context.transport, self._models.listed))

    def add_grpc(self, beside: socket.socket, port: int) -> None:
        from workers.gateway.rpc.server import GrpcServer

        # grpcio opens its own socket, and does not say why it cannot.
        with open_port(beside.family, (beside.getsockname()[0], port)) as trial:
            host = url_of(trial).removeprefix("http://").rpartition(":")[0]
        most, responses = self._connections.most, self._connections.responses
        self._grpc = GrpcServer(
            self._context, (host, port), most, responses, self.config.access_log
        )
        self._monitor.exports.append(partial(metrics.grpc, codes=self._grpc.codes))

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        async with self._context.following_the_fleet():
            await super().serve(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        others = [self._grpc.stop()] if self._grpc else []
        await asyncio.gather(super().shutdown(sockets), *others)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        if self._grpc:
            log.info("gateway: gRPC on %s", await self._grpc.start())
        await super().startup(sockets)
        self._monitor.awaited = lambda: str(self._models.trouble or "") or None
        for url in map(url_of, sockets or ()):
            log.info("gateway: listening on %s (API page: %s/docs)", url, url)

    async def main_loop(self) -> None:
        with Pulse("the gateway's event loop"):
            await super().main_loop()

    async def on_tick(self, counter: int) -> bool:
        """Once ready, it stays so: without Redis, callers are better told why than turned away."""
        beat()
        if not counter % _TICKS_PER_SWEEP:
            self._connections.sweep(time.monotonic())
        if not self._models.trouble:
            self._monitor.set_ready()
        return await super().on_tick(counter) or self._monitor.stop.is_set()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's handler has taken the place of the role's own."""
        self._monitor.stop.set()
        super().handle_exit(sig, frame)


class _Counted:
    """Counts responses by their status."""

    def __init__(self, app: ASGIApp) -> None:
        self.responses: Counter[int] = Counter()
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def count_and_send(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                self.responses[message["status"]] += 1
            return send(message)

        await self._app(scope, receive, count_and_send)

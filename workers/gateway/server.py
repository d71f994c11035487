"""uvicorn, on a socket that is safe to open, until the role is told to stop."""

import ipaddress
import logging
import math
import os
import socket
import threading

import uvicorn

from broker.errors import BadRequest, Unavailable
from workers.gateway.app import build_app
from workers.gateway.context import Context

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 75  # longer than most proxies', so that they are the ones to hang up


def listen(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise BadRequest(f"--host {host!r} is not an address: {error}") from None
    if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
        raise BadRequest(
            f"--host {host} lets other machines in: set PLYFLEET_TOKEN to a secret, or pass "
            "--no-auth to serve anyone"
        )
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Unavailable(f"cannot listen on {host} port {port}: {cause}") from None


class Server(uvicorn.Server):
    """On a signal it stops accepting, and answers the requests that it holds."""

    def __init__(self, context: Context, stop: threading.Event, access_log: bool) -> None:
        config = uvicorn.Config(
            build_app(context),
            ws="none",
            log_config=None,
            access_log=access_log,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=math.ceil(context.settings.timeout) + 2,
        )
        super().__init__(config)
        logging.getLogger("uvicorn.access").setLevel(logging.INFO)
        self._stop = stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            host, port = listener.getsockname()[:2]
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            log.info("gateway: listening on %s (API page: %s/docs)", url, url)

    async def on_tick(self, counter: int) -> bool:
        """`stop` holds a signal that came before uvicorn's own handlers were in place."""
        return await super().on_tick(counter) or self._stop.is_set()

"""`plyfleet gateway`."""

import os
from typing import Annotated

import typer

from workers.commands import options
from workers.commands.options import option
from workers.commands.role import role
from workers.process.monitor import Monitor

app = typer.Typer()


@app.command()
@role
def gateway(
    monitor: Monitor,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
    host: Annotated[str, option("--host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, option("--port", "0 for any free one.", min=0, max=65535)] = 8000,
    allowed_origins: Annotated[
        list[str] | None,
        option("--allowed-origins", "Sites whose pages may call it, with commas between, or *."),
    ] = None,
    allowed_hosts: Annotated[
        list[str] | None,
        option("--allowed-hosts", "Its DNS names, if it has no token: with commas between, or *."),
    ] = None,
    no_auth: Annotated[
        bool, option("--no-auth", "Listen beyond loopback even without PLYFLEET_TOKEN.")
    ] = False,
    timeout: Annotated[float, option("--timeout", "Seconds that a call may take.")] = 10.0,
    max_message_mb: options.MaxMessageMb = None,
    game: Annotated[
        list[str] | None,
        option("--game", "Your own game, for the dashboard: module:Class or file.py:Class."),
    ] = None,
    access_log: Annotated[bool, option("--access-log", "Log each request.")] = False,
) -> None:
    """Serve the fleet over HTTP. With PLYFLEET_TOKEN set, callers need that bearer token."""
    from broker.connection.transport import Transport
    from workers.games import load_game
    from workers.gateway.context import Context, GatewaySettings
    from workers.gateway.server import Server, is_loopback, listen

    token = os.environ.get("PLYFLEET_TOKEN", "").strip() or None  # no option: `ps` would show it
    origins = tuple(site.rstrip("/") for site in _listed(allowed_origins))
    hosts = (host, *_listed(allowed_hosts))
    max_body = max_message_mb << 20 if max_message_mb else GatewaySettings.max_body
    games = tuple(map(load_game, game or ()))
    with Transport(redis, namespace) as transport:
        transport.check_login()
        with listen(host, port, loopback_only=not (token or no_auth)) as listener:
            on_network = not is_loopback(listener.getsockname())
            settings = GatewaySettings(timeout, max_body, token, origins, games, hosts, on_network)
            Server(Context(transport, settings), monitor, access_log).run([listener])


def _listed(given: list[str] | None) -> list[str]:
    return list(filter(None, map(str.strip, ",".join(given or ()).split(","))))

"""What to do about a Redis that refuses the connection."""

import shutil

from broker.connection.addresses import DEFAULT_URL, Options

_SERVERS = ("valkey-server", "redis-server")


def how_to_start(options: Options, where: str) -> str:
    """A command is offered only where a server with no settings would answer this very URL."""
    host, port = options.get("host"), options.get("port", 6379)
    is_local = where.startswith("redis://") and host in ("127.0.0.1", "localhost")
    if not is_local:
        return "start it, or check the address"
    if options.get("password"):
        return "start it again, or the `up` that it came with"
    cures = ["start it"]
    if server := next(filter(shutil.which, _SERVERS), None):  # noqa: TID251
        cures.append(f"an empty one with `{server} --bind 127.0.0.1 --port {port}`")
    if where == DEFAULT_URL:
        cures.append("a whole fleet with `plyfleet up --model tictactoe`")
    return ", or ".join(cures)

"""`up --listen`: the address on which other machines reach the private server, and their logins."""

import ipaddress
import logging
import socket
from contextlib import suppress
from pathlib import Path

from broker.wire.errors import BadRequest, brief

log = logging.getLogger(__name__)

_CLIENT_KEYS = ("info", "info:members", "requests", "requests:low", "reply:*", "episodes")
_CLIENT_COMMANDS = "xadd xlen blpop lpop hmget hgetall smembers time eval evalsha select info wait"


def rights(namespace: str) -> dict[str, list[str]]:
    """ACL rules by user, as in docs/redis.md: `fleet` for roles, and `game` for clients."""
    fleet = f"~{namespace}:* resetchannels &{namespace}:* +@all -@dangerous +info".split()
    game = ["resetchannels", "-@all", f"~{namespace}:models"]
    game += [f"~{namespace}:{{*}}:{key}" for key in _CLIENT_KEYS]
    return {"fleet": fleet, "game": game + [f"+{name}" for name in _CLIENT_COMMANDS.split()]}


class NetworkAccess:
    """host: a name or an address of this machine, or 0.0.0.0 or :: for all of them.

    address: what the server binds. host: what the others write in a URL.
    """

    def __init__(self, host: str, namespace: str) -> None:
        self.namespace = namespace
        self.address = _own_address(host)
        ip = ipaddress.ip_address(self.address)
        self.host = f"[{ip}]" if ip.version == 6 else str(ip)
        if ip.is_unspecified:
            self.host = socket.gethostname()
        if ip.is_loopback:
            log.warning("--listen %s is %s, which other machines cannot reach", host, ip)

    def write_login(self, folder: Path, user: str, password: str, port: int) -> None:
        """For a shell to source, so that the password is never typed, shown or an argument."""
        (path := login_file(folder, user)).unlink(missing_ok=True)
        path.touch(0o600)
        path.write_text(
            f"export PLYFLEET_REDIS='redis://{user}@{self.host}:{port}'\n"
            f"export PLYFLEET_REDIS_PASSWORD={password}\n"
            f"export PLYFLEET_NAMESPACE={self.namespace}\n"
        )


def login_file(folder: Path, user: str) -> Path:
    return folder / f"{user}.env"


def bound_port(address: str, port: int) -> int:
    """Raises OSError unless a server could listen there now."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, port), family=family) as probe:
        return int(probe.getsockname()[1])


def _own_address(host: str) -> str:
    try:
        found = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise BadRequest(
            f"--listen: {brief(host)} is no address or known name; a port goes in --port"
        ) from None
    addresses = {ipaddress.ip_address(entry[4][0]) for entry in found}
    for ip in sorted(addresses, key=lambda ip: (ip.is_loopback, ip.version, ip)):
        with suppress(OSError):
            if not ip.is_multicast and bound_port(str(ip), 0):
                return str(ip)
    raise BadRequest(
        f"--listen: {host} is not an address of this machine; give the one by which the others "
        "reach it, or 0.0.0.0 for all"
    )

"""Opening a socket to one server and logging in, which redis-py does."""

import socket
from collections.abc import Sequence
from typing import Any

import redis

from broker.connection.addresses import Options
from broker.connection.refusals import failure_of, refusal
from broker.connection.restarting import how_to_start
from broker.wire.errors import AccessDenied, BadRequest


class _NamedConnection(redis.SSLConnection):
    """It checks the certificate against `name`, whatever address it connects to."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(**options)
        self._name = name

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> Any:
        self.host = self._name
        return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]


def open_socket(
    options: Options, where: str, timeout: float, names: Sequence[str] = ()
) -> socket.socket:
    """names: what a certificate may call the server. By default only its host in `options`."""
    if not names or options.get("connection_class") is not redis.SSLConnection:
        return _open(options, where, timeout)
    named = {**options, "connection_class": _NamedConnection}
    *first, last = dict.fromkeys(names)
    for name in first:
        try:
            return _open({**named, "name": name}, where, timeout)
        except AccessDenied as error:
            if "mismatch" not in str(error):
                raise
    return _open({**named, "name": last}, where, timeout)


def _open(options: Options, where: str, timeout: float) -> socket.socket:
    timeout = max(timeout, 0.05)
    fixed = {"protocol": 2, "socket_timeout": timeout, "socket_connect_timeout": timeout}
    options = {"driver_info": None, **options, **fixed}
    try:
        connection = options.pop("connection_class", redis.Connection)(**options)
    except (TypeError, ValueError, redis.RedisError) as error:
        raise BadRequest(f"the URL of {where} has an option that cannot be used: {error}") from None
    try:
        connection.connect()
    except redis.AuthenticationError:
        raise AccessDenied(f"Redis at {where} refused the user name or password") from None
    except redis.ResponseError as error:
        raise refusal(str(error), where) from None
    except UnicodeError:
        raise BadRequest(f"the URL of {where} has a host name that cannot be one") from None
    except (redis.RedisError, OSError) as error:
        cause = str(error).rstrip(".")
        if "refused" in cause.lower() or "no such file" in cause.lower():
            cause += f"; {how_to_start(options, where)}"
        raise failure_of(error)(f"cannot reach Redis at {where}: {cause}") from None
    opened: socket.socket = connection._sock
    connection._sock = None  # or redis-py would shut it down along with `connection`
    return opened

"""Opening a port, with a plain error if that cannot be done."""

import os
import socket
from typing import Any

from broker.wire.errors import BadRequest, Unavailable


def resolve(flag: str, host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """The family and the address of `host`, which came from the option `flag`."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise BadRequest(f"{flag} {host!r} is not an address: {error}") from None
    return family, address


def open_port(family: socket.AddressFamily, address: Any) -> socket.socket:
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Unavailable(f"cannot listen on {address[0]} port {address[1]}: {cause}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"

"""Mistakes in a URL that would otherwise pass for an outage, and be waited out for ever."""

import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis

from broker.connection.addresses import Options
from broker.wire.errors import AccessDenied


def check_tls_options(options: Options, where: str) -> None:
    """redis-py uses these only once the server answers, and reports their faults as an outage."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    uses: dict[str, Callable[[Any], object]] = {
        "ssl_ca_certs": context.load_verify_locations,
        "ssl_ca_path": os.listdir,
        "ssl_ca_data": lambda text: context.load_verify_locations(cadata=text),
        "ssl_ciphers": context.set_ciphers,
        "ssl_min_version": lambda number: setattr(context, "minimum_version", number),
        "ssl_certfile": context.load_verify_locations,
        "ssl_keyfile": os.stat,
    }
    try:
        for name, use in uses.items():
            if name in options:
                culprit = name if name == "ssl_ca_data" else f"{name}={options[name]}"
                use(options[name])
        if "ssl_certfile" in options or "ssl_keyfile" in options:
            culprit = "ssl_certfile with its ssl_keyfile and ssl_password"
            password = options.get("ssl_password", "")  # with None, OpenSSL would ask the terminal
            context.load_cert_chain(
                options.get("ssl_certfile", ""), options.get("ssl_keyfile"), password
            )
    except (OSError, ValueError, TypeError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or error
        raise AccessDenied(f"in the URL of {where}, {culprit} cannot be used: {cause}") from None


def check_scheme(seed: Options, where: str, timeout: float) -> None:
    """Redis meets TLS on a plain port with silence, and plain words on a TLS port by hanging up.

    So this tries the other kind, with no login, on a server that has never answered.
    """
    if "host" not in seed or timeout <= 0:
        return
    server = seed["host"], seed.get("port", 6379)
    with suppress(OSError), socket.create_connection(server, timeout) as probe:
        if seed.get("connection_class") is redis.SSLConnection:
            probe.sendall(b"PING\r\n")
            if probe.recv(1) in (b"+", b"-"):
                raise AccessDenied(f"Redis at {where} does not speak TLS on that port")
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            with suppress(ssl.SSLCertVerificationError):  # it has a certificate, which is enough
                context.wrap_socket(probe, server_hostname=seed["host"]).close()
            raise AccessDenied(f"Redis at {where} speaks TLS; write rediss in place of redis")

"""Who may call, checked before a route is chosen or a body is read."""

import hashlib
import hmac
import ipaddress
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from broker.wire.errors import brief
from workers.gateway.answers import answer

REFUSAL = {
    "error": "send the gateway's token in the header `Authorization: Bearer TOKEN`",
    "code": "unauthorized",
}
# Nobody can register these in public DNS: Services and containers are called so.
_PRIVATE_DOMAINS = ("svc", "local", "internal", "home.arpa")


class Token:
    def __init__(self, secret: str) -> None:
        self._digest = _digest(secret.encode())

    def is_in(self, authorization: bytes) -> bool:
        scheme, _, token = authorization.partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(_digest(token), self._digest)


class RequireToken:
    def __init__(self, app: ASGIApp, token: str, open_paths: frozenset[str]) -> None:
        self._app, self._token, self._open_paths = app, Token(token), open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in self._open_paths or self._admits(scope):
            await self._app(scope, receive, send)
        else:
            await answer(REFUSAL, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    def _admits(self, scope: Scope) -> bool:
        return self._token.is_in(dict(scope["headers"]).get(b"authorization", b""))


def _digest(token: bytes) -> bytes:
    """Digests have one length, so comparing them does not even show the token's."""
    return hashlib.sha256(token.strip()).digest()


class RefuseOtherSites:
    """With no token, any page in a browser could post a form, or rebind its name to this address.

    hosts: names to answer to, or "*". on_network: private networks' names are allowed too.
    """

    def __init__(
        self,
        app: ASGIApp,
        hosts: Collection[str],
        on_network: bool,
        origins: Collection[str],
        open_paths: Collection[str],
    ) -> None:
        self._app, self._origins, self._open_paths = app, origins, open_paths
        self._hosts, self._on_network = {_name_in(host) for host in hosts} - {""}, on_network
        self._is_own = lru_cache(64)(self._is_own_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] in self._open_paths
        if not is_open and (cause := self._why_not(scope)):
            await answer({"error": cause, "code": "forbidden"}, 403)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _why_not(self, scope: Scope) -> str | None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1")
        if host and not self._is_own(host):  # a browser always names one
            return (
                f"the gateway does not answer to the name {brief(host)}; add it to "
                "--allowed-hosts, or set PLYFLEET_TOKEN"
            )
        origin = headers.get(b"origin", b"").decode("latin-1")
        if site := headers.get(b"sec-fetch-site"):  # which holds behind a proxy too
            is_foreign = site not in (b"same-origin", b"none")
        else:
            is_foreign = bool(origin) and origin.partition("://")[2].lower() != host.lower()
        is_allowed = origin in self._origins or "*" in self._origins
        if is_foreign and not is_allowed and scope["method"] not in ("GET", "HEAD"):
            return f"pages of {brief(origin)} may not call the gateway; see --allowed-origins"
        return None

    def _is_own_host(self, host: str) -> bool:
        name = _name_in(host)
        if name in self._hosts or "*" in self._hosts or _is_address(name):
            return True
        domains = ("localhost", *(_PRIVATE_DOMAINS if self._on_network else ()))
        is_bare = self._on_network and bool(name) and "." not in name
        return is_bare or any(f".{name}".endswith(f".{domain}") for domain in domains)


def _name_in(host: str) -> str:
    try:
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True

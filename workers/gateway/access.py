"""The bearer token, checked before a route is chosen or a body is read."""

import hashlib
import hmac

from starlette.types import ASGIApp, Receive, Scope, Send

from workers.gateway.answers import answer

_REFUSAL = {
    "error": "send the gateway's token in the header `Authorization: Bearer TOKEN`",
    "code": "unauthorized",
}


class RequireToken:
    def __init__(self, app: ASGIApp, token: str, open_paths: frozenset[str]) -> None:
        self._app, self._digest, self._open_paths = app, _digest(token.encode()), open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in self._open_paths or self._admits(scope):
            await self._app(scope, receive, send)
        else:
            await answer(_REFUSAL, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    def _admits(self, scope: Scope) -> bool:
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(_digest(token), self._digest)


def _digest(token: bytes) -> bytes:
    """Digests have one length, so comparing them does not even show the token's."""
    return hashlib.sha256(token.strip()).digest()

"""Responses: JSON that is always valid, and the HTTP status of each of the fleet's errors."""

from collections.abc import Mapping
from typing import Any

import orjson
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from broker.wire import errors

_STATUSES: dict[type[Exception], int] = {
    errors.TooLarge: 413,
    errors.BadRequest: 400,
    errors.UnknownModel: 404,
    errors.UnknownVersion: 404,
    errors.ModelError: 424,  # not a 5xx: most often its input, such as a broken image, is at fault
    errors.Overloaded: 429,
    errors.Unavailable: 503,
    errors.Timeout: 504,
    errors.FleetError: 502,
}
_RETRY_SECONDS = "1"


def encode(document: Any) -> bytes:
    """A figure that is not finite becomes null. Tensors come written, by `outputs.as_json`."""
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def answer(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    if status in (429, 503):
        headers = {"Retry-After": _RETRY_SECONDS}
    return Response(encode(document), status, headers, "application/json")


def status_of(error: errors.FleetError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def describe(error: errors.FleetError) -> dict[str, str]:
    return {"error": str(error), "code": error.code}


async def on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return answer(describe(errors.BadRequest(error.detail)), error.status_code, error.headers)
    assert isinstance(error, errors.FleetError)
    return answer(describe(error), status_of(error))

"""grpcio's server on the gateway's event loop, under the token and the limits that HTTP has."""

import asyncio
import logging
from collections import Counter
from functools import partial
from typing import Any

import grpc

from broker.wire.errors import BadRequest, FleetError, Overloaded, Timeout, brief
from workers.gateway.access import REFUSAL, Token
from workers.gateway.answers import describe, status_of
from workers.gateway.connections import KEEP_ALIVE_SECONDS, MAX_HEAD_BYTES, STALL_SECONDS
from workers.gateway.context import Context
from workers.gateway.memory import compute, hold
from workers.gateway.rpc.messages import SERVICE
from workers.gateway.rpc.methods import Method, Methods
from workers.gateway.rpc.parsing import parse

log = logging.getLogger(__name__)

_CANCELLED = 499  # as proxies number it
_CODES = {
    200: grpc.StatusCode.OK,
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    405: grpc.StatusCode.UNIMPLEMENTED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    424: grpc.StatusCode.FAILED_PRECONDITION,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    _CANCELLED: grpc.StatusCode.CANCELLED,
    500: grpc.StatusCode.UNKNOWN,
    502: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}
"""For each status that HTTP has."""
_DETAILS_BYTES = 2000  # escaped, it stays under the 8 KiB of trailers that clients take
_TURN_SECONDS = 1.0
_UPLOAD_SECONDS = 60
_CONNECTION_SECONDS = 300


class GrpcServer:
    """most: calls in hand. responses: counted by HTTP's status. codes: and by gRPC's."""

    def __init__(
        self,
        context: Context,
        address: tuple[str, int],
        most: int,
        responses: Counter[int],
        access_log: bool,
    ) -> None:
        self.codes: Counter[str] = Counter()
        self._host, self._port = address
        self._settings, self._budget = context.settings, context.budget
        self._most, self._responses, self._access_log = most, responses, access_log
        self._token = Token(self._settings.token) if self._settings.token else None
        self._methods = {f"/{SERVICE}/{n}": m for n, m in Methods(context).by_name().items()}
        self._turns = asyncio.Semaphore(2 * self._budget.limits["large"] // self._settings.max_body)
        self._in_hand = 0

    async def start(self) -> str:
        """Returns the address that it has taken."""
        self._server = grpc.aio.server(handlers=[self], options=self._options())
        port = self._server.add_insecure_port(f"{self._host}:{self._port}")
        await self._server.start()
        return f"{self._host}:{port}"

    async def stop(self) -> None:
        """Take no more calls, and answer those in hand."""
        await self._server.stop(self._settings.drain_seconds)

    def service(self, details: Any) -> Any:
        """As a stream, since grpcio would read a unary call's message before any check."""
        serve = partial(self._serve, details.method)
        if details.method in self._methods:
            return grpc.stream_unary_rpc_method_handler(serve)
        # A unary refusal carries an empty message, which a streaming caller takes for an answer.
        return grpc.stream_stream_rpc_method_handler(serve)

    def _options(self) -> list[tuple[str, int]]:
        options = {
            "so_reuseport": 0,  # or two gateways could take one port, and share its calls
            "max_receive_message_length": self._settings.max_body,
            "max_metadata_size": MAX_HEAD_BYTES,
            "absolute_max_metadata_size": MAX_HEAD_BYTES,
            "max_allowed_incoming_connections": self._most // 4,
            # A client then queues the rest of a burst, which grpcio would cancel with no reason.
            "max_concurrent_streams": self._most // 2,
            "http.overload_protection": 0,  # it would count calls that have just been answered
            "server.max_pending_requests": self._most,
            "server.max_pending_requests_hard_limit": self._most,
            "http2.bdp_probe": 0,  # so that a call can send only 64 KiB before its turn
            "server_handshake_timeout_ms": 1000 * STALL_SECONDS,
            "max_connection_idle_ms": 1000 * KEEP_ALIVE_SECONDS,
            "keepalive_time_ms": 1000 * STALL_SECONDS,
            "keepalive_permit_without_calls": 1,
            "http2.max_ping_strikes": 0,  # clients may ping as often as they like
            # This spreads clients over new replicas, and ends a reply that is never read.
            "max_connection_age_ms": 1000 * _CONNECTION_SECONDS,
            "max_connection_age_grace_ms": 1000 * (_UPLOAD_SECONDS + self._settings.drain_seconds),
        }
        return [(f"grpc.{name}", value) for name, value in options.items()]

    async def _serve(self, path: str, _: object, call: Any) -> bytes:
        method, status = self._methods.get(path), 500
        try:
            if not ((method and method.is_open) or self._admits(call)):
                return _refuse(call, status := 401, REFUSAL)
            if not method:
                return _refuse(call, status := 405, describe(self._unknown(path)))
            reply = await self._answer(method, call)
            status = 200
            return reply
        except FleetError as error:
            return _refuse(call, status := status_of(error), describe(error))
        except asyncio.CancelledError:
            status = 504 if call.time_remaining() == 0 else _CANCELLED
            raise
        finally:
            self._responses[status] += 1
            self.codes[_CODES[status].name] += 1
            if self._access_log:
                log.info("gRPC %s %s", brief(path), _CODES[status].name)

    def _admits(self, call: Any) -> bool:
        if self._token is None:
            return True
        given = dict(call.invocation_metadata()).get("authorization", "")
        return self._token.is_in(given.encode(errors="replace"))

    def _unknown(self, path: str) -> BadRequest:
        known = ", ".join(name.rpartition("/")[2] for name in self._methods)
        return BadRequest(f"{brief(path)} is not supported; the gateway has {known}")

    async def _answer(self, method: Method, call: Any) -> bytes:
        if method.request is None:
            return await method.answer(None, None)
        if self._in_hand >= self._most:
            raise Overloaded(f"the gateway has {self._most:,} calls in hand; try again shortly")

        def release(_: object) -> None:
            self._in_hand -= 1
            share.release()

        share = self._budget.open_share()
        self._in_hand += 1
        call.add_done_callback(release)  # once the reply is sent
        request = await compute(parse, method.request, await self._receive(call))
        return await method.answer(request, call.time_remaining())

    async def _receive(self, call: Any) -> bytes:
        """grpcio tells a message's size only when it has all of it, so few are read at a time.

        One that outlasts its turn counts as the largest, and holds up no other.
        """
        async with self._turns:
            reading = asyncio.create_task(call.read())  # never cancelled: it ends with the call
            reading.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.wait([reading], timeout=_TURN_SECONDS)
        if is_slow := not reading.done():
            hold(self._settings.max_body)
            await asyncio.wait([reading], timeout=_UPLOAD_SECONDS - _TURN_SECONDS)
        if not reading.done():
            raise Timeout(f"the request took over {_UPLOAD_SECONDS} seconds to arrive")
        if not isinstance(data := reading.result(), bytes):
            raise BadRequest("the call ended without a whole request")
        hold(0 if is_slow else len(data))
        return data


def _refuse(call: Any, status: int, error: dict[str, str]) -> bytes:
    details = error["error"].encode(errors="replace")[:_DETAILS_BYTES]
    call.set_code(_CODES[status])
    call.set_details(details.decode(errors="ignore"))
    call.set_trailing_metadata((("plyfleet-code", error["code"]),))
    return b""

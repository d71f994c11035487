"""What the requests in hand may hold between them. Each counts its own share as it grows."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from broker.wire.errors import Overloaded, TooLarge
from broker.wire.tensors import Array

T = TypeVar("T")

MAX_VALUES = 1 << 24  # in one JSON request or reply
VALUE_BYTES = 16  # what each counts for, beside its text
_LARGE = 1 << 20
_PIECE = 256 << 10


class Budget:
    """Small requests and large ones are counted apart, so that uploads crowd out no small call."""

    def __init__(self, max_body: int) -> None:
        self.limits = {"small": 64 << 20, "large": max(128 << 20, 2 * max_body)}
        self.most_for_one = (512 << 20) + self.limits["large"]
        self.held: Counter[str] = Counter()
        self.lock = threading.Lock()

    def open_share(self) -> "_Share":
        """For the request of this task, which `hold` then counts for. Release it at the end."""
        _share.set(share := _Share(self))
        return share


class _Share:
    """Refused when the others have reached the limit, so the largest in hand always finishes."""

    def __init__(self, budget: Budget) -> None:
        self.kind, self._size, self._budget, self._most = "small", 0, budget, budget.most_for_one

    def grow(self, more: int) -> None:
        held, limits = self._budget.held, self._budget.limits
        with self._budget.lock:
            size = self._size + more
            if size > self._most:
                raise TooLarge(
                    f"the request and its reply need over {self._most >> 20} MiB of the gateway's "
                    "memory; send fewer rows at a time"
                )
            kind = "large" if size > _LARGE else "small"
            if held[kind] - (self._size if kind == self.kind else 0) >= limits[kind]:
                raise Overloaded(
                    f"the gateway holds {limits[kind] >> 20} MiB of other {kind} requests; try "
                    "again shortly"
                )
            held[self.kind] -= self._size
            held[kind] += size
            self.kind, self._size = kind, size

    def release(self) -> None:
        with self._budget.lock:
            self._budget.held[self.kind] -= self._size
            self._size = self._most = 0  # a thread may still be working for it


_share: ContextVar[_Share] = ContextVar("share")


class BoundedMemory:
    def __init__(self, app: ASGIApp, budget: Budget) -> None:
        self._app, self._budget = app, budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_pieces(message: Message) -> None:
            """The server buffers whatever it is given, and would free the share too soon."""
            body = message.get("body", b"")
            last = max(len(body) - 1, 0) // _PIECE * _PIECE
            for at in range(0, last, _PIECE):
                await send({**message, "body": body[at : at + _PIECE], "more_body": True})
            await send({**message, "body": body[last:]} if last else message)

        share = self._budget.open_share()
        try:
            await self._app(scope, receive, send_in_pieces)
        finally:
            share.release()


def hold(size: int) -> None:
    """Count so many more bytes for the request in hand, or refuse it."""
    _share.get().grow(size)


async def compute(function: Callable[..., T], *arguments: Any) -> T:
    """On a thread if the request is large, so that other calls go on between its steps."""
    if _share.get().kind == "small":
        return function(*arguments)
    return await asyncio.to_thread(function, *arguments)


def size_of(array: Array) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype.kind == "O" else 0)

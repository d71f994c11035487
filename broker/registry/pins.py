"""Keeping a version from being pruned while a program uses it. A pin outlives no program."""

import logging
import secrets
import threading
from contextlib import suppress
from typing import Self

from broker.connection.transport import Transport
from broker.wire.errors import FleetError

log = logging.getLogger(__name__)


class Pin:
    """While entered, a thread renews it. It lapses `seconds` after its holder dies."""

    def __init__(self, transport: Transport, model: str, number: int, seconds: float = 120) -> None:
        self._transport, self._model, self._number = transport, model, number
        self._key, self._name = transport.keys(model).pins, f"{number}:{secrets.token_hex(8)}"
        self._life, self._pause = int(seconds * 10**6), seconds / 24
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._renew, name="pin", daemon=True)

    def __enter__(self) -> Self:
        with suppress(FleetError):  # a short use comes to no harm
            self._place()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join(1.0)  # if Redis is away, the pin lapses by itself

    def _renew(self) -> None:
        warned = False
        while not self._done.wait(self._pause):
            try:
                self._place()
            except FleetError as error:
                if not warned:
                    log.warning("version %d may be pruned while in use: %s", self._number, error)
                warned = True
        with suppress(FleetError):
            self._transport.execute(self._model, "ZREM", self._key, self._name)

    def _place(self) -> None:
        now = _micros(self._transport.execute(self._model, "TIME"))
        self._transport.transaction(
            self._model,
            ("ZREMRANGEBYSCORE", self._key, 0, now),
            ("ZADD", self._key, now + self._life, self._name),
            ("PEXPIRE", self._key, self._life // 1000),
        )


def read_pins(transport: Transport, model: str) -> tuple[int, set[int]]:
    """Redis's clock in microseconds, and the numbers that are pinned at that time."""
    now = _micros(transport.execute(model, "TIME"))
    names = transport.execute(model, "ZRANGEBYSCORE", transport.keys(model).pins, now, "+inf")
    return now, {int(name.partition(b":")[0]) for name in names}


def _micros(time: list[bytes]) -> int:
    return int(time[0]) * 10**6 + int(time[1])

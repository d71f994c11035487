"""A worker's end of the request streams."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, Self

from broker.connection.commands import Argument, Command, Script, frame
from broker.connection.keepalive import Renewal
from broker.connection.transport import Transport
from broker.queues.replies import Answer, Delivery, ReplyBudget
from broker.queues.streams import OPEN_GROUPS, body_of
from broker.registry.presence import new_identity
from broker.wire.errors import FleetError
from broker.wire.keys import WORKER_GROUP

DEFAULT_LEASE_SECONDS = 1.5
SUSPECT_DELIVERY = 3
"""From this delivery on, rescue.lua hands an entry out alone."""

_LEAVE, _RENEW, _RESCUE, _SETTLE = map(Script, ("leave", "renew", "rescue", "settle"))
_REPLY_GRACE_MS = 10_000  # how long a reply outlives its request's deadline
_SHED_AT_ONCE = 200

Expected = tuple[Literal["lengths", "new", "rescued", "excess"], int]
"""What an answer that Redis owes will hold, and for which priority."""


class RequestQueue:
    """One connection, and the consumer named for it.

    `send` writes a batch's answers and the next read at once; `receive` collects what that read
    found. After any error, close it: all that it held is then rescued, perhaps by its successor.
    """

    def __init__(
        self,
        transport: Transport,
        model: str,
        max_backlog: int,
        lease: float,
        errors: Counter[str] | None = None,
    ) -> None:
        """errors: counts, by code, the answers that Redis had no room for."""
        self.lengths: Sequence[int] = (0, 0)
        """Each stream's unanswered requests, as of the last answers sent."""
        self.readers = 1
        self.longest_block = min(lease / 4, 0.5)
        """Reads must return this often, to look for requests to rescue."""
        self._transport, self._model, self._lease = transport, model, lease
        self._max_backlog = max_backlog
        self._keys, self._name = transport.keys(model), new_identity()
        self._expected: deque[Expected] = deque()
        self._settling: deque[Sequence[Answer]] = deque()
        limit = transport.memory(model).max_reply_bytes
        self._budget = ReplyBudget(limit, Counter() if errors is None else errors)
        self._reads = lru_cache(64)(self._frame_reads)
        self._next_rescue = 0.0
        self._closed = threading.Event()
        self._crashed = False
        transport.keepalive.await_start()
        transport.run(model, OPEN_GROUPS, self._keys.requests, [WORKER_GROUP])
        self._link = transport.connect(model)
        try:
            self._renew()
        except FleetError:
            transport.keepalive.uncover(self._name)
            self._link.close()
            raise
        self._renewer = threading.Thread(target=self._keep_lease, name="lease", daemon=True)
        self._renewer.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._crashed = not isinstance(error, FleetError | None)
        self._link.close()
        self._closed.set()
        self._renewer.join(1.0)

    def send(
        self,
        answers: Sequence[Answer],
        counts: tuple[int, int] = (0, 0),
        block: float = 0.0,
    ) -> None:
        """Settle `answers`, then ask for `counts` entries by priority, and any past the limit."""
        now = time.monotonic()
        commands: list[Command | bytes] = []
        if answers:
            commands += map(self._settle, self._budget.divide(answers))
        if counts != (0, 0):
            if max(self.lengths) > self._max_backlog:
                commands += self._shed()
                block = 0.0
            if now >= self._next_rescue:
                commands.append(self._rescue(max(counts)))
                block = 0.0  # or what it claims would wait behind the read
            reads, answers_to_expect = self._reads(counts, block)
            commands.append(reads)
            self._expected += answers_to_expect
        self._link.transmit(frame(commands), doze=block / 2 if answers else 0.0)

    def receive(self) -> list[Delivery]:
        deliveries: list[Delivery] = []
        while self._expected:
            kind, priority = self._expected.popleft()
            found = self._link.receive()
            if kind == "lengths":
                self._note_settled(self._settling.popleft(), found)
            elif kind == "new":
                for stream, entries in found or ():
                    self._deliver(deliveries, stream.endswith(b":low"), entries, 1)
            elif kind == "rescued":
                for low, id, fields, times in found:
                    self._deliver(deliveries, low, [(id, fields)], times)
                self._next_rescue = 0.0 if found else time.monotonic() + self.longest_block / 2
            else:
                excess = max(0, self.lengths[priority] - self._max_backlog)
                self._deliver(deliveries, priority, found[:excess], 0)
        return deliveries

    def _deliver(self, to: list[Delivery], priority: int, entries: list[Any], times: int) -> None:
        now, ahead = time.monotonic(), self._redis_ahead
        for entry, fields in entries:
            sent = int(entry.partition(b"-")[0]) / 1000 - ahead
            if sent > now:  # one id in the future is inherited by all that follow
                sent = now
            to.append(Delivery(priority, entry, body_of(fields), sent, times))

    def _settle(self, answers: Sequence[Answer]) -> Command:
        self._expected.append(("lengths", 0))
        self._settling.append(answers)
        return self._link.script(_SETTLE, *self._settle_arguments(answers, even_if_full=False))

    def _note_settled(self, answers: Sequence[Answer], lengths: Sequence[int] | None) -> None:
        """With no lengths Redis was full, and what was accepted must still drain."""
        if lengths is None:
            fitting = self._budget.for_a_full_server(answers, self.readers)
            arguments = self._settle_arguments(fitting, even_if_full=True)
            lengths = self._transport.run(self._model, _SETTLE, *arguments)
        elif self._budget.overdraft and any(answer.reply_to for answer in answers):
            self._budget.overdraft = 0
        self.lengths = lengths

    def _settle_arguments(
        self, answers: Iterable[Answer], even_if_full: bool
    ) -> tuple[Sequence[str], list[Argument]]:
        normal: list[bytes] = []
        low: list[bytes] = []
        replies: dict[str, list[Any]] = {}  # for each key: its life in ms, n, and n replies
        for answer in answers:
            delivery, reply_to, reply = answer.delivery, answer.reply_to, answer.reply
            (low if delivery.priority else normal).append(delivery.entry)
            life = _REPLY_GRACE_MS + (int(left * 1000) if (left := answer.seconds_left) > 0 else 0)
            if group := replies.get(reply_to):
                group[0], group[1] = max(group[0], life), group[1] + 1
                group.append(reply)
            elif reply_to:
                replies[reply_to] = [life, 1, reply]
        arguments: list[Argument] = [WORKER_GROUP, int(even_if_full)]
        for group in replies.values():
            arguments += group
        arguments += len(normal), *normal, len(low), *low
        return (*self._keys.requests, *map(self._keys.replies.__add__, replies)), arguments

    def _shed(self) -> list[Command]:
        """Fresh lengths, then the newest entries of each stream that was too long."""
        commands = [self._settle([])]
        for priority in (0, 1):
            if (excess := min(self.lengths[priority] - self._max_backlog, _SHED_AT_ONCE)) > 0:
                stream = self._keys.requests[priority]
                commands.append(("XREVRANGE", stream, "+", "-", "COUNT", excess))
                self._expected.append(("excess", priority))
        return commands

    def _frame_reads(self, counts: tuple[int, int], block: float) -> tuple[bytes, list[Expected]]:
        head = ("XREADGROUP", "GROUP", WORKER_GROUP, self._name, "COUNT")
        streams = self._keys.requests
        if block:
            wait = ("BLOCK", max(1, int(block * 1000)))
            reads: list[Command] = [(*head, max(counts), *wait, "STREAMS", *streams, ">", ">")]
        else:
            wanted = zip(counts, streams, strict=True)
            reads = [(*head, count, "STREAMS", stream, ">") for count, stream in wanted if count]
        return frame(reads), [("new", 0)] * len(reads)

    def _rescue(self, most: int) -> Command:
        self._expected.append(("rescued", 0))
        return self._link.script(_RESCUE, *self._rescue_arguments(self._name, most))

    def _rescue_arguments(self, claimant: str, most: int) -> tuple[list[str], list[Argument]]:
        return [*self._keys.requests, self._keys.readers], [WORKER_GROUP, claimant, most]

    def _renew(self) -> None:
        keys, lease = [self._keys.readers], (self._name, int(self._lease * 1000))
        renewal = Renewal(self._model, _RENEW.name, keys, lease, self.longest_block)
        self._transport.keepalive.cover(self._name, renewal)
        seconds, micros, self.readers = self._transport.run(self._model, _RENEW, keys, lease)
        self._redis_ahead = int(seconds) + int(micros) / 1e6 - time.monotonic()

    def _keep_lease(self) -> None:
        """On a thread of its own, so that a slow batch is not taken for a dead worker."""
        while not self._closed.wait(self.longest_block):
            with suppress(FleetError):
                self._renew()
        self._transport.keepalive.uncover(self._name)
        if self._crashed:
            return  # like any death, it counts against the requests that were held
        with suppress(FleetError):  # leave no consumer behind
            keys = [*self._keys.requests, self._keys.readers]
            self._transport.run(self._model, _LEAVE, keys, [WORKER_GROUP, self._name])
            self._transport.run(self._model, _RESCUE, *self._rescue_arguments("", 0))

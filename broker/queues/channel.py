"""What a reader says on one link, and what it makes of each answer."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal

from broker.connection.commands import Argument, Command, Script, frame
from broker.queues.reader import RESCUE, Reader
from broker.queues.replies import Answer, Delivery, ReplyBudget
from broker.queues.streams import body_of
from broker.wire.keys import WORKER_GROUP

_SETTLE = Script("settle")
_REPLY_GRACE_MS = 10_000  # how long a reply outlives its request's deadline
_SHED_AT_ONCE = 200

Expected = tuple[Literal["lengths", "new", "awaited", "rescued", "excess", "pong"], Any]
"""What an answer that Redis owes will hold, and what is needed to act on it."""


class Channel:
    """Commands are to be sent in the order in which they were made, and each answer to `take`."""

    def __init__(self, reader: Reader, budget: ReplyBudget) -> None:
        self.reader, self.link = reader, reader.transport.connect(reader.keys.tag)
        self.expected: deque[Expected] = deque()
        self._keys, self._budget = reader.keys, budget
        self._reads = lru_cache(64)(self._frame_reads)

    def settle(self, answers: Sequence[Answer]) -> Iterator[Command]:
        """Even with no answers, it learns the streams' lengths."""
        for run in self._budget.divide(answers):
            self.expected.append(("lengths", run))
            yield self.link.script(_SETTLE, *self._settle_arguments(run, even_if_full=False))

    def read(self, counts: tuple[int, int], block: float = 0.0) -> bytes:
        """So many entries of each priority. With `block`, it waits that long for the first."""
        framed, expected = self._reads(counts, block)
        self.expected += expected
        return framed

    def ping(self) -> Command:
        self.expected.append(("pong", None))
        return ("PING",)

    def rescue(self, most: int) -> Command:
        self.expected.append(("rescued", None))
        return self.link.script(RESCUE, *self.reader.rescue_arguments(self.reader.name, most))

    def shed(self, limits: Sequence[int]) -> Iterator[Command]:
        """Fresh lengths, then the newest entries of each stream that was past its limit."""
        yield from self.settle([])
        for priority, limit in enumerate(limits):
            if (excess := min(self.reader.lengths[priority] - limit, _SHED_AT_ONCE)) > 0:
                self.expected.append(("excess", (priority, limit)))
                yield ("XREVRANGE", self._keys.requests[priority], "+", "-", "COUNT", excess)

    def take(self, found: Any, deliveries: list[Delivery]) -> None:
        kind, detail = self.expected.popleft()
        if kind == "lengths":
            self._note_settled(detail, found)
        elif kind in ("awaited", "new"):
            for stream, entries in found or ():
                self._deliver(deliveries, stream.endswith(b":low"), entries, 1)
        elif kind == "rescued":
            for low, id, fields, times in found:
                self._deliver(deliveries, low, [(id, fields)], times)
            self.reader.next_rescue = 0.0 if found else time.monotonic() + self.reader.period / 2
        elif kind == "excess":
            priority, limit = detail
            excess = max(0, self.reader.lengths[priority] - limit)
            self._deliver(deliveries, priority, found[:excess], 0)

    def _deliver(self, to: list[Delivery], priority: int, entries: list[Any], times: int) -> None:
        now, ahead, number = time.monotonic(), self.reader.redis_ahead, self.reader.number
        for entry, fields in entries:
            sent = int(entry.partition(b"-")[0]) / 1000 - ahead
            if sent > now:  # one id in the future is inherited by all that follow
                sent = now
            to.append(Delivery(priority, entry, body_of(fields), sent, times, number))

    def _note_settled(self, answers: Sequence[Answer], lengths: Sequence[int] | None) -> None:
        """With no lengths Redis was full, and what was accepted must still drain."""
        if lengths is None:
            fitting = self._budget.for_a_full_server(answers, self.reader.readers)
            arguments = self._settle_arguments(fitting, even_if_full=True)
            lengths = self.reader.transport.run(self._keys.tag, _SETTLE, *arguments)
        elif self._budget.overdraft and any(answer.reply_to for answer in answers):
            self._budget.overdraft = 0
        self.reader.lengths = lengths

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

    def _frame_reads(self, counts: tuple[int, int], block: float) -> tuple[bytes, list[Expected]]:
        head = ("XREADGROUP", "GROUP", WORKER_GROUP, self.reader.name, "COUNT")
        wanted = [each for each in zip(counts, self._keys.requests, strict=True) if each[0]]
        if not block:
            reads = [(*head, count, "STREAMS", stream, ">") for count, stream in wanted]
            return frame(reads), [("new", None)] * len(reads)
        wait, streams = ("BLOCK", max(1, int(block * 1000))), [stream for _, stream in wanted]
        read: Command = (*head, max(counts), *wait, "STREAMS", *streams, *[">"] * len(streams))
        return frame([read]), [("awaited", None)]

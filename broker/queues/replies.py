"""Keeping replies within Redis's memory: a small request may have a very large answer."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from broker.connection.memory import OVERDRAFT_BYTES
from broker.wire.errors import FleetError, Overloaded, TooLarge
from broker.wire.messages import MAX_REPLY_BYTES, encode_error, find_address

_ANSWERS_AT_ONCE = 1000  # Lua can unpack only so many arguments
_BYTES_AT_ONCE = 16 << 20  # a script's arguments cost Redis four times their size
_SMALL = 512  # bytes: no refusal would be much smaller
_NO_ROOM = Overloaded("Redis has no memory left for the reply; slow down, or raise its maxmemory")


class Delivery(msgspec.Struct, gc=False):
    """
    priority: 0, or 1 for low. entry: its id in the stream.
    sent: when Redis took it, on `time.monotonic`'s clock.
    deliveries: how often it has been handed out; 0 if it is past the backlog's limit.
    reader: the number of the `Reader` that holds it.
    """

    priority: int
    entry: bytes
    body: bytes
    sent: float
    deliveries: int
    reader: int = 0


class Answer(msgspec.Struct, gc=False):
    """The end of a delivery. With no `reply_to`, there is nobody to tell."""

    delivery: Delivery
    reply_to: str
    reply: bytes
    seconds_left: float


class ReplyBudget:
    """limit: the largest reply. errors: counts, by code, the replies that become refusals."""

    def __init__(self, limit: int, errors: Counter[str]) -> None:
        self._limit, self._errors = limit, errors
        self.overdraft = 0
        """What this worker's replies have added to Redis since it last had room."""

    def divide(self, answers: Sequence[Answer]) -> Iterator[Sequence[Answer]]:
        """Runs of answers that one script can take, with none past the limit."""
        if len(answers) <= _ANSWERS_AT_ONCE and _size(answers) <= _BYTES_AT_ONCE:
            yield answers
            return
        run: list[Answer] = []
        size = 0
        for answer in map(self._within_limit, answers):
            if run and (len(run) == _ANSWERS_AT_ONCE or size + len(answer.reply) > _BYTES_AT_ONCE):
                yield run
                run, size = [], 0
            run.append(answer)
            size += len(answer.reply)
        yield run

    def for_a_full_server(self, answers: Sequence[Answer], workers: int) -> Iterator[Answer]:
        """A reply may always take the room that its request leaves."""
        for answer in answers:
            growth = len(answer.reply) - max(len(answer.delivery.body), _SMALL)
            if growth > 0 and self.overdraft + growth > OVERDRAFT_BYTES / max(workers, 1):
                yield self._refuse(answer, _NO_ROOM)
            else:
                self.overdraft += max(growth, 0)
                yield answer

    def _within_limit(self, answer: Answer) -> Answer:
        if len(answer.reply) <= self._limit + _SMALL:  # the limit is on its tensors
            return answer
        cure = ", or raise Redis's maxmemory" if self._limit < MAX_REPLY_BYTES else ""
        error = TooLarge(
            f"the reply would have {len(answer.reply):,} bytes and the limit is {self._limit:,}; "
            f"ask for less at a time{cure}"
        )
        return self._refuse(answer, error)

    def _refuse(self, answer: Answer, error: FleetError) -> Answer:
        self._errors[error.code] += 1
        address = find_address(answer.reply[:_SMALL])
        return msgspec.structs.replace(
            answer, reply=encode_error(address.id if address else "", error)
        )


def _size(answers: Sequence[Answer]) -> int:
    return sum([len(answer.reply) for answer in answers])

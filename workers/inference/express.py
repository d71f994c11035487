"""A shortcut past the batcher for plain requests: with a small model, Python is most of the cost.

It only ever answers. All that needs a decision or an error goes back to the desk, unchanged.
"""

import logging
from collections.abc import Sequence

from broker.queues.plain import PlainCodec
from broker.queues.replies import Answer, Delivery
from workers.inference.jobs import Served
from workers.inference.shelf import Shelf

log = logging.getLogger(__name__)

MOST_BATCHES = 4

Ticket = tuple[Delivery, float, str, str, int, bytes]
"""A delivery, and its request's deadline, id, reply_to, rows and data."""


class Express:
    """One line of whole requests for one version, at normal priority."""

    next_priority = 0

    def __init__(self, codec: PlainCodec) -> None:
        self._tickets: list[Ticket] = []
        self._codec = codec
        self._served: Served | None = None
        self._rows = 0

    def __len__(self) -> int:
        return len(self._tickets)

    def is_full(self, rows: float) -> bool:
        return self._rows >= rows

    def room(self, rows: int) -> tuple[int, int]:
        return max(0, rows - self._rows), rows

    def admit(self, deliveries: Sequence[Delivery], shelf: Shelf, done_by: float) -> int:
        """Take all the deliveries and return their rows, or take none and return 0."""
        served, tickets, total = self._served, [], 0
        for delivery in deliveries:
            priority, _, body, sent, times = delivery
            if priority or times != 1 or not (request := self._codec.read(body)):
                return 0
            id, reply_to, ttl_ms, version, rows, data = request
            wanted = shelf.current if version is None else shelf.loaded(version)
            if wanted is None or not wanted.batched or wanted is not (served := served or wanted):
                return 0
            if rows > wanted.max_batch or (deadline := sent + ttl_ms / 1000) < done_by:
                return 0
            tickets.append((delivery, deadline, id, reply_to, rows, data))
            total += rows
        if served is None or self._rows + total > MOST_BATCHES * served.max_batch:
            return 0
        self._tickets += tickets
        self._served, self._rows = served, self._rows + total
        return total

    def give_back(self) -> list[Delivery]:
        tickets, self._tickets, self._rows, self._served = self._tickets, [], 0, None
        return [ticket[0] for ticket in tickets]

    def run(self, ample: float, now: float) -> tuple[list[Answer], int]:
        """The next batch's answers and rows. With none, it must be given back."""
        if (served := self._served) is None:
            return [], 0
        batch, total, enough = [], 0, max(ample, self._rows / 2)
        for _, deadline, _, _, rows, data in self._tickets:
            if deadline < now:
                return [], 0
            if total >= enough or total + rows > served.max_batch:
                break
            batch.append(data)
            total += rows
        try:
            outputs = self._codec.columns(served.predict_batch(self._codec.batch(batch, total)))
        except Exception:
            log.debug("a batch failed, and is run again to find the cause", exc_info=True)
            return [], 0
        answers, at, write, version = [], 0, self._codec.write, served.version
        for delivery, deadline, id, reply_to, rows, _ in self._tickets[: len(batch)]:
            reply = write(id, version, outputs, at, at := at + rows)
            answers.append(Answer(delivery, reply_to, reply, deadline - now))
        del self._tickets[: len(batch)]
        self._rows -= total
        self._served = served if self._rows else None
        return answers, total

"""The serving loop of one model on one connection: when to read, to wait and to compute."""

import math
import time

from broker.queues.requests import RequestQueue
from workers.inference.desk import Desk
from workers.inference.shelf import Shelf
from workers.process.pulse import beat

_PARKED_BLOCK = 0.01
_LONGEST_FILL = 0.05  # of reading past requests that are bad or too late
_LINGER_POLL = 0.0005  # BLOCK is no use here: an idle server checks its timeouts every 100 ms
_CROWD_LASTS = 0.005


class Loop:
    def __init__(
        self, queue: RequestQueue, desk: Desk, shelf: Shelf, max_wait: float | None
    ) -> None:
        self._queue, self._desk, self._shelf = queue, desk, shelf
        self._max_wait = max_wait
        self._asked = (0, 0)
        self._backlogged = [False, False]
        self._last_batch = 0

    def step(self) -> None:
        """Send the last batch's answers with the next read, then compute one batch."""
        desk = self._desk
        if desk.parked:
            desk.unpark()
        # A crowd computed in parts overlaps: one part's callers think while the next part runs.
        ample = desk.pace.ample_rows if self._max_wait is None else math.inf
        full, holding = min(ample, self._shelf.current.max_batch), bool(desk.batcher)
        # With a batch in hand, the read travels while the model runs.
        overlapping = holding and desk.pace.prefetches and desk.batcher.is_full(full)
        began = time.monotonic()
        self._ask(block=not holding)
        if not overlapping:
            self._collect()
            is_lone = self._last_batch <= 1 and not any(self._queue.lengths)
            if not is_lone or self._max_wait or any(self._backlogged):
                self._fill(full, idle=time.monotonic() - began)
        self._last_batch = desk.run_batch(ample) if desk.batcher else 0
        if overlapping:
            self._collect()

    def finish(self) -> None:
        """Answer all that is held, and read nothing more."""
        desk = self._desk
        while desk.batcher or desk.parked or desk.answers:
            beat()
            desk.unpark()
            if desk.batcher:
                desk.run_batch()
            elif not desk.answers:
                time.sleep(_PARKED_BLOCK)
            answers, desk.answers = desk.answers, []
            self._queue.send(answers)
            self._queue.receive()

    def _ask(self, block: bool = False, low_too: bool = True) -> None:
        desk, pace = self._desk, self._desk.pace
        normal, low = desk.batcher.room(self._shelf.current.max_batch * (1 + pace.prefetches))
        self._asked = (pace.entries_for(normal), pace.entries_for(low) if low_too else 0)
        seconds = _PARKED_BLOCK if desk.parked else self._queue.longest_block
        answers, desk.answers = desk.answers, []
        self._queue.send(answers, self._asked, seconds if block else 0.0)

    def _collect(self) -> None:
        deliveries = self._queue.receive()
        low = sum([delivery.priority for delivery in deliveries])
        normal_asked, low_asked = self._asked
        self._backlogged = [0 < normal_asked <= len(deliveries) - low, 0 < low_asked <= low]
        self._desk.admit(deliveries, any(self._backlogged))

    def _fill(self, full: float, idle: float) -> None:
        """Read on while more requests are waiting, or are worth waiting for."""
        desk = self._desk
        if not desk.batcher or desk.batcher.is_full(full):
            return
        crowd, linger = self._linger(idle)
        if not linger and not any(self._backlogged):
            return
        began = time.monotonic()
        while not desk.batcher.is_full(full):
            waited = time.monotonic() - began
            if not self._backlogged[desk.batcher.next_priority] or waited > _LONGEST_FILL:
                if waited >= linger or len(desk.batcher) >= crowd:
                    return
                time.sleep(min(linger - waited, _LINGER_POLL))
            self._ask(low_too=bool(desk.batcher.next_priority))
            self._collect()

    def _linger(self, idle: float) -> tuple[float, float]:
        """How many requests to wait for, and for how long.

        The callers just answered are likely to call again, unless the worker has been idle since.
        """
        if self._max_wait is not None:
            return math.inf, self._max_wait
        pace, queue = self._desk.pace, self._queue
        crowd = self._last_batch + sum(queue.lengths) / max(queue.readers, 1)
        if idle > _CROWD_LASTS + pace.fixed_seconds:
            return 0.0, 0.0
        return crowd, pace.linger(len(self._desk.batcher), crowd)

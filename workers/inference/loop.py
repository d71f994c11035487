"""The serving loop of one model on one connection: when to read, to wait and to compute."""

import math
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from broker.queues.requests import RequestQueue
from broker.queues.sharded import ShardedQueue
from workers.inference.compute import Computation
from workers.inference.dispatcher import Dispatcher
from workers.inference.versions import VersionCache
from workers.process.pulse import beat, excused

_PARKED_BLOCK = 0.01
_LONGEST_FILL = 0.05  # of reading past requests that are bad or too late
_LINGER_POLL = 0.0005  # BLOCK is no use here: an idle server checks its timeouts every 100 ms
_CROWD_LASTS = 0.005
_READS_IN_A_BATCH = 8
# A runtime drops the GIL at each call, and by default would wait 5 ms to have it back.
_SWITCH_SECONDS = 5e-5


class Loop:
    def __init__(
        self,
        queue: RequestQueue | ShardedQueue,
        dispatcher: Dispatcher,
        cache: VersionCache,
        max_wait: float | None,
    ) -> None:
        self._queue, self._dispatcher, self._cache = queue, dispatcher, cache
        self._max_wait = max_wait
        self._asked = (0, 0)
        self._backlogged = [False, False]
        self._last_batch = 0
        self._next: Computation | None = None
        self._finished: tuple[Computation, float, float] | None = None  # its start and its end
        self._helper = ThreadPoolExecutor(1, "overlap", sys.setswitchinterval, (_SWITCH_SECONDS,))

    def step(self) -> None:
        """Send the last batch's answers with the next read, then compute one batch."""
        dispatcher = self._dispatcher
        if dispatcher.parked:
            dispatcher.unpark()
        if self._next or (self._cache.current.is_offloaded and self._take_ahead()):
            self._overlap()
            return
        # A crowd computed in parts overlaps: one part's callers think while the next part runs.
        ample = dispatcher.pace.ample_rows if self._max_wait is None else math.inf
        full, holding = min(ample, self._cache.current.max_batch), bool(dispatcher.batcher)
        # With a batch in hand, the read travels while the model runs.
        overlapping = holding and dispatcher.pace.prefetches and dispatcher.batcher.is_full(full)
        began = time.monotonic()
        self._ask(block=not holding)
        if not overlapping:
            self._collect()
            is_lone = self._last_batch <= 1 and not any(self._queue.lengths)
            if not is_lone or self._max_wait or any(self._backlogged):
                self._fill(full, idle=time.monotonic() - began)
        self._last_batch = dispatcher.run_batch(ample) if dispatcher.batcher else 0
        if overlapping:
            self._collect()

    def finish(self) -> None:
        """Answer all that is held, and read nothing more."""
        dispatcher = self._dispatcher
        self._conclude()
        if self._next:
            self._finished, self._next = _run(self._next), None
            self._conclude()
        while dispatcher.batcher or dispatcher.parked or dispatcher.answers:
            beat()
            dispatcher.unpark()
            if dispatcher.batcher:
                dispatcher.run_batch()
            elif not dispatcher.answers:
                time.sleep(_PARKED_BLOCK)
            answers, dispatcher.answers = dispatcher.answers, []
            self._queue.send(answers)
            self._queue.receive()

    def _take_ahead(self) -> bool:
        """A suspect may kill the worker, and must not take unsent answers with it."""
        dispatcher, batcher = self._dispatcher, self._dispatcher.batcher
        is_full = batcher.is_full(self._cache.current.max_batch)
        if is_full and dispatcher.pace.overlaps and not batcher.has_suspects:
            self._next = dispatcher.take(time.monotonic())
        return self._next is not None

    def _overlap(self) -> None:
        """Run a batch, while the helper answers the one before and prepares the one after.

        The model stays on this thread, since a user's may be bound to it. Until the helper is
        done, the queue and the dispatcher are the helper's alone.
        """
        batch, self._next, has_run = self._next, None, threading.Event()
        assert batch
        around = self._helper.submit(self._serve_around, has_run)
        try:
            finished = _run(batch)
        finally:
            has_run.set()
            with excused():  # its link has timeouts of its own
                around.exception()
        around.result()
        self._finished = finished
        if not self._next:
            self._conclude()

    def _serve_around(self, has_run: threading.Event) -> None:
        self._conclude()
        pause = max(_LINGER_POLL, self._dispatcher.pace.batch_seconds / _READS_IN_A_BATCH)
        while True:
            self._ask(ahead=False)
            self._collect()
            more_wait = self._backlogged[self._dispatcher.batcher.next_priority]
            if self._take_ahead() or has_run.wait(0 if more_wait else pause):
                return

    def _conclude(self) -> None:
        if finished := self._finished:
            self._finished = None
            self._last_batch = self._dispatcher.conclude(*finished)

    def _ask(self, block: bool = False, low_too: bool = True, ahead: bool = True) -> None:
        """ahead: for the batch after the next too."""
        dispatcher, pace = self._dispatcher, self._dispatcher.pace
        batches = 1 + (ahead and pace.prefetches)
        normal, low = dispatcher.batcher.room(self._cache.current.max_batch * batches)
        self._asked = (pace.entries_for(normal), pace.entries_for(low) if low_too else 0)
        seconds = _PARKED_BLOCK if dispatcher.parked else self._queue.longest_block
        answers, dispatcher.answers = dispatcher.answers, []
        self._queue.send(answers, self._asked, seconds if block else 0.0)

    def _collect(self) -> None:
        deliveries = self._queue.receive()
        low = sum([delivery.priority for delivery in deliveries])
        normal_asked, low_asked = self._asked
        self._backlogged = [0 < normal_asked <= len(deliveries) - low, 0 < low_asked <= low]
        self._dispatcher.admit(deliveries, any(self._backlogged))

    def _fill(self, full: float, idle: float) -> None:
        """Read on while more requests are waiting, or are worth waiting for."""
        dispatcher = self._dispatcher
        if not dispatcher.batcher or dispatcher.batcher.is_full(full):
            return
        crowd, linger = self._linger(idle)
        if not linger and not any(self._backlogged):
            return
        began = time.monotonic()
        while not dispatcher.batcher.is_full(full):
            waited = time.monotonic() - began
            if not self._backlogged[dispatcher.batcher.next_priority] or waited > _LONGEST_FILL:
                if waited >= linger or len(dispatcher.batcher) >= crowd:
                    return
                time.sleep(min(linger - waited, _LINGER_POLL))
            self._ask(low_too=bool(dispatcher.batcher.next_priority))
            self._collect()

    def _linger(self, idle: float) -> tuple[float, float]:
        """How many requests to wait for, and for how long.

        The callers just answered are likely to call again, unless the worker has been idle since.
        """
        if self._max_wait is not None:
            return math.inf, self._max_wait
        pace, queue = self._dispatcher.pace, self._queue
        crowd = self._last_batch + sum(queue.lengths) / max(queue.readers, 1)
        if idle > _CROWD_LASTS + pace.fixed_seconds:
            return 0.0, 0.0
        return crowd, pace.linger(len(self._dispatcher.batcher), crowd)


def _run(batch: Computation) -> tuple[Computation, float, float]:
    began = time.monotonic()
    batch.run()
    return batch, began, time.monotonic()

"""What becomes of each request: checked on arrival, held for a batch, and answered once."""

import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future

import msgspec

from broker.client.calls import backlog_full
from broker.queues.replies import Answer, Delivery
from broker.queues.requests import SUSPECT_DELIVERY
from broker.registry.directory import Limits
from broker.wire.codec import Tensors
from broker.wire.errors import BadRequest, FleetError, ModelError, Overloaded, Split, Timeout
from broker.wire.messages import (
    DEFAULT_TTL_MS,
    WIRE_FORMAT,
    Reply,
    Request,
    encode_error,
    find_address,
    open_request,
    pack,
)
from workers.inference.batcher import Batcher
from workers.inference.compute import Computation, join, without_rows
from workers.inference.counters import Counters
from workers.inference.jobs import Job, Part, Served
from workers.inference.pace import Pace
from workers.inference.versions import VersionCache

Opened = Request[msgspec.Raw]

log = logging.getLogger(__name__)

_PARKED_BYTES = 256 << 20
_TOO_LATE = Timeout("the request could no longer make its deadline; allow more time or add workers")
_SET_ASIDE = (
    f"the request was set aside: {SUSPECT_DELIVERY} workers died or froze while they held it"
)


class Dispatcher:
    """It does no I/O: `admit` takes deliveries, and `answers` collects what is to be sent."""

    def __init__(self, model: str, cache: VersionCache, limits: Limits, counters: Counters) -> None:
        self._model, self._cache, self._limits, self._counters = model, cache, limits, counters
        self.batcher = Batcher()
        self.pace = Pace()
        self.answers: list[Answer] = []
        self.parked: list[tuple[Delivery, Opened, Future[Served]]] = []
        """Requests that wait for their version to be loaded."""
        self._parked_bytes = 0

    def admit(self, deliveries: Sequence[Delivery], backlogged: bool) -> None:
        """With a backlog, a request that would be late must not take the place of one in time."""
        if not deliveries:
            return
        now, rows, size = time.monotonic(), 0, 0
        for delivery in deliveries:
            size += len(delivery.body)
            rows += self._admit(delivery, now, backlogged)
        self.pace.note_read(len(deliveries), rows, size)

    def unpark(self) -> None:
        parked, self.parked, now = self.parked, [], time.monotonic()
        for delivery, request, wish in parked:
            if wish.done() and isinstance(error := wish.exception(), FleetError):
                self._refuse(delivery, request, error)
            elif wish.done():
                self._hold(delivery, request, _deadline(delivery, request), wish.result())
            elif now > _deadline(delivery, request):
                self._refuse(delivery, request, _TOO_LATE)
            else:
                self.parked.append((delivery, request, wish))
        self._parked_bytes = sum(len(delivery.body) for delivery, _, _ in self.parked)

    def run_batch(self, ample: float = math.inf) -> int:
        """Compute the next batch, and return how many requests had rows in it."""
        if not (batch := self.take(began := time.monotonic(), ample)):
            return 0
        batch.run()
        return self.conclude(batch, began)

    def take(self, now: float, ample: float = math.inf) -> Computation | None:
        """The next batch, ready to run; None if all of it was too late."""
        parts = []
        for part in self.batcher.take(ample):
            if part[0].deadline < now:
                self._collect(part, _TOO_LATE, now)
            else:
                parts.append(part)
        return Computation(parts) if parts else None

    def conclude(self, batch: Computation, began: float, ended: float | None = None) -> int:
        """Answer from a batch that has run. They must come in the order of their taking."""
        parts, results, now = batch.parts, batch.results(), time.monotonic()
        seconds, waits, rows = (ended or now) - began, [], 0
        for job, start, end in parts:
            rows += job.layout.rows or 1 if job.alone else end - start
            if not start:
                waits.append(began - job.delivery.sent)
        self.pace.note_batch(rows, seconds)
        self._counters.note_batch(rows, seconds, waits)
        of_version = self._counters.of(job.served.version.number)
        of_version.note_batch(rows, seconds, waits, len(parts))
        for part, result in zip(parts, results, strict=True):
            if self._collect(part, result, now):
                of_version.note_success(now - part[0].delivery.sent)
        return len(parts)

    def _admit(self, delivery: Delivery, now: float, backlogged: bool) -> int:
        """Hold, park or refuse a request. Returns the rows that it adds."""
        request = None
        try:
            if not 0 < delivery.deliveries <= SUSPECT_DELIVERY:
                raise self._turned_away(delivery)
            request = open_request(delivery.body, self._limits.max_message_bytes)
            ttl = (request.ttl_ms or DEFAULT_TTL_MS) / 1000
            needed = self._time_needed(delivery.priority, ttl) if backlogged else 0.0
            if (deadline := delivery.sent + ttl) - now < needed:
                self._refuse(delivery, request, _TOO_LATE)
                return 0
            if isinstance(served := self._cache.get(request.version), Served):
                return self._hold(delivery, request, deadline, served)
            if self._parked_bytes >= _PARKED_BYTES:
                raise Overloaded("too many requests are waiting for their versions to load")
        except FleetError as error:
            self._refuse(delivery, request, error)
            return 0
        self.parked.append((delivery, request, served))
        self._parked_bytes += len(delivery.body)
        return 1

    def _turned_away(self, delivery: Delivery) -> FleetError:
        if not delivery.deliveries:
            return backlog_full(self._model)
        log.error("%s: entry %s: %s", self._model, delivery.entry.decode(), _SET_ASIDE)
        return ModelError(_SET_ASIDE)

    def _time_needed(self, priority: int, ttl: float) -> float:
        ahead = self.batcher.rows_ahead(priority) / self._cache.current.max_batch
        return self.pace.time_needed(ahead, ttl)

    def _hold(self, delivery: Delivery, request: Opened, deadline: float, served: Served) -> int:
        try:
            # One of its calls may have killed a worker, and the others must not share its fate.
            if request.merged and (not served.batched or delivery.deliveries > 1):
                raise Split()
            inputs, layout, select = served.codec.decode(request)
            if not layout.rows and not served.takes_any_rows:
                served.signature.check_rows(served.codec.arrays(inputs))
        except BadRequest as error:
            self._refuse(delivery, request, error, served)
            return 0
        alone = layout.row_shapes is None or not served.batched
        rows = 1 if alone else layout.rows
        if request.approximate:
            served = served.approximate or served
        self.batcher.add(
            Job(delivery, request, deadline, served, inputs, layout, select, alone, rows)
        )
        return layout.rows or 1

    def _collect(self, part: Part, result: Tensors | FleetError, now: float) -> bool:
        """Whether its request now has its outputs."""
        job, start, end = part
        if job.failed:
            return False
        if isinstance(result, dict) and end - start < job.rows:
            job.pieces = pieces = job.pieces or []
            pieces.append(result)
            if end < job.rows:
                return False
            result = join(pieces)
        request, version = job.request, job.served.version
        if isinstance(result, dict):
            whole = without_rows(job, result) or None if job.alone else None
            reply = Reply(WIRE_FORMAT, request.id, version.number, version.digest, result, whole)
            try:
                body = pack(reply)
            except BadRequest as error:
                result = ModelError(f"the model's outputs cannot be sent: {error}")
            else:
                self._counters.requests += 1
                reply_to = request.reply_to or request.id
                self.answers.append(Answer(job.delivery, reply_to, body, job.deadline - now))
                return True
        job.failed = True
        self.batcher.drop(job)
        self._refuse(job.delivery, request, result, job.served)
        return False

    def _refuse(
        self,
        delivery: Delivery,
        request: Opened | None,
        error: FleetError,
        by: Served | None = None,
    ) -> None:
        if not self._counters.errors[error.code] and isinstance(error, ModelError):
            log.error("%s: %s (further model errors are only counted)", self._model, error)
        if not isinstance(error, Split):  # its calls will come again
            self._counters.errors[error.code] += 1
            version = (by or self._cache.current).version.number
            self._counters.of(version).note_failure(time.monotonic() - delivery.sent)
        self._counters.requests += 1
        if request:
            id, reply_to = request.id, request.reply_to or request.id
            left = _deadline(delivery, request) - time.monotonic()
        else:
            (id, reply_to), left = find_address(delivery.body) or ("", ""), 0.0
        self.answers.append(
            Answer(delivery, reply_to, encode_error(id, error) if id else b"", left)
        )


def _deadline(delivery: Delivery, request: Opened) -> float:
    return delivery.sent + (request.ttl_ms or DEFAULT_TTL_MS) / 1000

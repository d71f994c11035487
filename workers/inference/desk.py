"""What becomes of each request: checked on arrival, held for a batch, and answered once."""

import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future

from broker.client.calls import backlog_full
from broker.queues.plain import PlainCodec
from broker.queues.replies import Answer, Delivery
from broker.queues.requests import SUSPECT_DELIVERY
from broker.registry.directory import Limits
from broker.wire.errors import BadRequest, FleetError, ModelError, Overloaded, Split, Timeout
from broker.wire.messages import (
    Envelope,
    Request,
    encode_error,
    encode_reply,
    find_address,
    open_envelope,
    read_request,
)
from workers.inference.batcher import Batcher
from workers.inference.compute import Outputs, compute, join, without_rows
from workers.inference.express import MOST_BATCHES, Express
from workers.inference.jobs import Job, Part, Served
from workers.inference.pace import Pace
from workers.inference.shelf import Shelf
from workers.inference.tally import Tally

log = logging.getLogger(__name__)

_PARKED_BYTES = 256 << 20
_TOO_LATE = Timeout("the request could no longer make its deadline; allow more time or add workers")
_SET_ASIDE = ModelError(
    f"the request was set aside: {SUSPECT_DELIVERY} workers died or froze while they held it"
)


class Desk:
    """It does no I/O: `admit` takes deliveries, and `answers` collects what is to be sent."""

    def __init__(self, model: str, shelf: Shelf, limits: Limits, tally: Tally) -> None:
        self._model, self._shelf, self._limits, self._tally = model, shelf, limits, tally
        signature = shelf.catalog.signature
        self.batcher = Batcher(any(spec.size is None for spec in signature.inputs.values()))
        self.express: Express | None = None
        if signature.plain_input:
            self.express = Express(PlainCodec(signature, limits.max_message_bytes))
        self.line: Batcher | Express = self.batcher
        """Whichever of the two holds the requests, if either does."""
        self.pace = Pace()
        self.answers: list[Answer] = []
        self.parked: list[tuple[Delivery, Request, Future[Served]]] = []
        """Requests that wait for their version to be loaded."""
        self._parked_bytes = 0

    def admit(self, deliveries: Sequence[Delivery], backlogged: bool) -> None:
        """With a backlog, a request that would be late must not take the place of one in time."""
        if not deliveries:
            return
        now, express, rows = time.monotonic(), self.express, 0
        if express is not None and (self.line is express or not (self.batcher or self.parked)):
            done_by = now + self.pace.time_needed(MOST_BATCHES, math.inf)
            if rows := express.admit(deliveries, self._shelf, done_by):
                self.line = express
        if not rows:
            self._leave_express(now)
            rows = self._take_in(deliveries, now, backlogged)
        self.pace.note_read(len(deliveries), rows, sum([len(d.body) for d in deliveries]))

    def _leave_express(self, now: float) -> None:
        if self.line is self.express:
            self._take_in(self.express.give_back(), now, backlogged=False)
            self.line = self.batcher

    def _take_in(self, deliveries: Sequence[Delivery], now: float, backlogged: bool) -> int:
        rows = 0
        for delivery in deliveries:
            if (request := self._check(delivery, now, backlogged)) is not None:
                self._accept(delivery, request)
                rows += request.rows or 1
        return rows

    def unpark(self) -> None:
        parked, self.parked, now = self.parked, [], time.monotonic()
        for delivery, request, wish in parked:
            if wish.done() and isinstance(error := wish.exception(), FleetError):
                self._refuse(delivery, request, error)
            elif wish.done():
                self._hold(delivery, request, wish.result())
            elif now > delivery.sent + request.ttl_ms / 1000:
                self._refuse(delivery, request, _TOO_LATE)
            else:
                self.parked.append((delivery, request, wish))
        self._parked_bytes = sum(len(delivery.body) for delivery, _, _ in self.parked)

    def run_batch(self, ample: float = math.inf) -> int:
        """Compute the next batch, and return how many requests had rows in it."""
        began = time.monotonic()
        if self.line is self.express:
            answers, rows = self.express.run(ample, began)
            if not answers:
                self._leave_express(began)
                return 0
            self._note_batch(rows, began, [began - answer.delivery.sent for answer in answers])
            self._tally.requests += len(answers)
            self.answers += answers
            return len(answers)
        parts = [part for part in self.batcher.take(ample) if self._is_in_time(part, began)]
        if not parts:
            return 0
        results = compute(parts)
        waits = [began - job.delivery.sent for job, start, _ in parts if not start]
        rows = sum(job.request.rows or 1 if job.alone else end - start for job, start, end in parts)
        now = self._note_batch(rows, began, waits)
        for (job, _, _), result in zip(parts, results, strict=True):
            self._collect(job, result, now)
        return len(parts)

    def _note_batch(self, rows: int, began: float, waits: list[float]) -> float:
        now = time.monotonic()
        self.pace.note_batch(rows, now - began)
        self._tally.note_batch(rows, now - began, waits)
        return now

    def _check(self, delivery: Delivery, now: float, backlogged: bool) -> Request | None:
        error: FleetError
        envelope = None
        if not delivery.deliveries:
            error = backlog_full(self._model)
        elif delivery.deliveries > SUSPECT_DELIVERY:
            log.error("%s: entry %s: %s", self._model, delivery.entry.decode(), _SET_ASIDE)
            error = _SET_ASIDE
        else:
            try:
                envelope = open_envelope(delivery.body, self._limits.max_message_bytes)
                ttl = envelope.ttl_ms / 1000
                needed = self._time_needed(delivery.priority, ttl) if backlogged else 0.0
                if delivery.sent + ttl - now >= needed:
                    return read_request(envelope, self._shelf.current.signature)
                error = _TOO_LATE
            except BadRequest as refusal:
                error = refusal
        self._refuse(delivery, envelope, error)
        return None

    def _time_needed(self, priority: int, ttl: float) -> float:
        ahead = self.batcher.rows_ahead(priority) / self._shelf.current.max_batch
        return self.pace.time_needed(ahead, ttl)

    def _accept(self, delivery: Delivery, request: Request) -> None:
        if isinstance(served := self._shelf.get(request.version), Served):
            self._hold(delivery, request, served)
        elif self._parked_bytes < _PARKED_BYTES:
            self.parked.append((delivery, request, served))
            self._parked_bytes += len(delivery.body)
        else:
            error = Overloaded("too many requests are waiting for their versions to load")
            self._refuse(delivery, request, error)

    def _hold(self, delivery: Delivery, request: Request, served: Served) -> None:
        try:
            # One of its calls may have killed a worker, and the others must not share its fate.
            if request.merged and (not served.batched or delivery.deliveries > 1):
                raise Split()
            served.signature.check_names(request.inputs, "inputs")
            if not request.rows and not served.takes_any_rows:
                served.signature.check_rows(request.inputs)
        except BadRequest as error:
            self._refuse(delivery, request, error)
            return
        only_rows = request.rows and len(request.inputs) == len(served.signature.inputs)
        deadline = delivery.sent + request.ttl_ms / 1000
        self.batcher.add(
            Job(delivery, request, deadline, served, not (served.batched and only_rows))
        )

    def _is_in_time(self, part: Part, now: float) -> bool:
        job = part[0]
        if job.deadline < now:
            self._collect(job, _TOO_LATE, now)
        return job.deadline >= now

    def _collect(self, job: Job, result: Outputs | FleetError, now: float) -> None:
        if not isinstance(result, FleetError) and (job.rows_left or job.pieces):
            job.pieces.append(result)
            if job.rows_left:
                return
            result = join(job.pieces)
        address, version = job.request.address, job.served.version
        if not isinstance(result, FleetError):
            whole = without_rows(job, result) if job.alone else ()
            try:
                reply = encode_reply(address.id, version.number, version.digest, result, whole)
            except BadRequest as error:
                result = ModelError(f"the model's outputs cannot be sent: {error}")
            else:
                self._answer(Answer(job.delivery, address.reply_to, reply, job.deadline - now))
                return
        self.batcher.drop(job)
        self._refuse(job.delivery, job.request, result)

    def _refuse(
        self, delivery: Delivery, request: Request | Envelope | None, error: FleetError
    ) -> None:
        if not self._tally.errors[error.code] and isinstance(error, ModelError):
            log.error("%s: %s (further model errors are only counted)", self._model, error)
        if not isinstance(error, Split):  # its calls will come again
            self._tally.errors[error.code] += 1
        address = request.address if request else find_address(delivery.body)
        left = delivery.sent + request.ttl_ms / 1000 - time.monotonic() if request else 0.0
        if address:
            self._answer(Answer(delivery, address.reply_to, encode_error(address.id, error), left))
        else:
            self._answer(Answer(delivery, "", b"", 0.0))

    def _answer(self, answer: Answer) -> None:
        self._tally.requests += 1
        self.answers.append(answer)

"""The calls of a shared connection that are in flight on one shard, over two links."""

import asyncio
import copy
import math
import time
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import closing

from broker.client.calls import SUBMIT, Call, backlog_full
from broker.client.lookup import Lookup
from broker.client.merging import Resend, Waiting
from broker.client.prediction import Future, Prediction, settle
from broker.client.session import Session, in_thread
from broker.connection.backoff import UntilDeadline
from broker.connection.commands import Command
from broker.connection.link import NOTHING
from broker.registry.directory import Limits, ModelInfo
from broker.wire.errors import BadRequest, FleetError, Overloaded, Unavailable
from broker.wire.messages import open_reply

CLOSED = "the client was closed before the answer came"
_CALLS_AT_ONCE, _BYTES_AT_ONCE = 256, 4 << 20  # in one script, which holds up all of Redis
_SWEEP_SECONDS = 0.01
_IDLE_SECONDS = 60.0


class ShardConnection:
    """All replies come to one key, and each reaches its caller only by its id.

    resend: takes every unanswered call when the links fail, and those that there is no room for.
    """

    def __init__(
        self,
        lookup: Lookup,
        model: str,
        shard: int,
        loop: asyncio.AbstractEventLoop,
        reply_to: str,
        resend: Resend,
    ) -> None:
        self._lookup, self._model, self._shard, self._loop = lookup, model, shard, loop
        self._reply_to, self._resend = reply_to, resend
        self._route, self._keys = lookup.route(model), lookup.transport.shard_keys(model, shard)
        self._calls: dict[str, Waiting] = {}
        self._unsent: list[Call] = []
        self._session: Session | None = None
        self._task: asyncio.Task[None] | None = None
        self._backoff = UntilDeadline(math.inf)  # each call has its own deadline
        self._sweeper: asyncio.TimerHandle | None = None
        self._expiring: list[Future] = []
        self._explainer: asyncio.Task[None] | None = None

    def enlist(self, call: Call, future: Future) -> None:
        self._calls[call.id] = (call, future)
        if self._session:
            self._unsent.append(call)
        elif self._task is None or self._task.done():
            self._task = self._loop.create_task(self._run())
        if self._sweeper is None or call.deadline < self._sweep_at:
            self._sweep_by(call.deadline)

    def send(self) -> None:
        """Write the calls that were enlisted since the last time."""
        if self._session and self._unsent:
            self._session.guard(self._send)

    def close(self) -> Awaitable[object]:
        """Its calls fail at once, so none passes to another shard."""
        self._fail(self._calls, Unavailable(CLOSED))
        if self._sweeper:
            self._sweeper.cancel()
        if self._task:
            self._task.cancel()
        return asyncio.gather(*filter(None, (self._task, self._explainer)), return_exceptions=True)

    async def _run(self) -> None:
        backoff = self._backoff  # it outlasts this task, since calls that are passed on come back
        while self._calls:
            began = time.monotonic()
            try:
                await self._serve()
            except FleetError as error:
                if not self._route.excuses(self._shard, error):
                    self._fail(self._calls, error)
                    continue
                if time.monotonic() - began > 1:
                    backoff.reset()
                if not self._route.has_spare(self._shard):
                    await asyncio.sleep(backoff.next_pause())
                self._pass_on(self._calls)

    async def _serve(self) -> None:
        """Use one pair of connections until it fails, or has long been idle."""
        was_spread = self._route.is_spread
        session = await in_thread(Session, self._lookup, self._model, self._shard, self._loop)
        with closing(session):
            if self._route.is_spread and not was_spread:  # they came before the shards were known
                self._pass_on(self._calls)
            session.watch(self._on_added, self._on_replies)
            self._session, self._unsent = session, [call for call, _ in self._calls.values()]
            try:
                self._send()
                while self._calls or session.silence < _IDLE_SECONDS:
                    await session.check()
                    if self._model not in self._lookup.known:
                        session.info = await in_thread(self._lookup.fetch, self._model)
            finally:
                self._session = None

    def _send(self) -> None:
        if (session := self._session) is None:
            return
        calls, self._unsent = self._unsent, []
        for group in _grouped(call for call in calls if self._ready(call, session.info)):
            streams = (self._keys.requests[group[0].priority], self._keys.info)
            arguments: Command = (Limits.max_backlog, *(call.body for call in group))
            session.sender.write([session.sender.script(SUBMIT, streams, arguments)])
            if not session.submitted:
                session.sender_heard = time.monotonic()
            session.submitted.append(group)
        session.flush(session.sender)
        self._listen(session)

    def _ready(self, call: Call, info: ModelInfo) -> bool:
        if call.id in self._calls and not call.body:
            try:
                call.encode(self._lookup.known.get(self._model, info), self._reply_to)
            except BadRequest as error:
                self._finish(call.id, error)
        return call.id in self._calls

    def _listen(self, session: Session) -> None:
        if self._calls and not session.pops:
            key = self._keys.reply(self._reply_to)
            session.listener.write([("BLPOP", key, self._route.block), ("LPOP", key, 1024)])
            session.pops, session.heard = 2, time.monotonic()
            session.flush(session.listener)

    def _on_added(self, session: Session) -> None:
        session.sender.fill()
        session.sender_heard = time.monotonic()
        while True:
            try:
                answer, refusal = session.sender.take(), None
            except Overloaded as error:  # Redis is full, and the connection is still good
                answer, refusal = (0, None), error
            if answer is NOTHING:
                return
            added, shards = answer
            if added < 0:
                raise self._lookup.unregistered(self._model, self._shard)
            if shards is not None:
                self._route.hear(shards)
            for call in session.submitted.popleft()[added:]:
                if self._route.may_try_elsewhere(call, self._shard):
                    self._pass_on([call.id])
                else:
                    self._fail([call.id], refusal or backlog_full(self._model))

    def _on_replies(self, session: Session) -> None:
        session.listener.fill()
        session.heard = time.monotonic()
        while (popped := session.listener.take()) is not NOTHING:
            session.pops -= 1
            for body in (popped or [])[session.pops :]:  # BLPOP puts the key first
                reply = open_reply(body)
                if waiting := self._calls.get(reply.id):
                    self._finish(reply.id, waiting[0].read(reply))
        self._listen(session)

    def _finish(self, id: str, outcome: Prediction | FleetError) -> None:
        if isinstance(outcome, BadRequest):
            self._lookup.forget(self._model)
        settle(self._calls.pop(id)[1], outcome)

    def _fail(self, ids: Iterable[str], error: FleetError) -> None:
        for id in list(ids):
            if id in self._calls:
                self._finish(id, copy.copy(error))

    def _pass_on(self, ids: Iterable[str]) -> None:
        for waiting in [self._calls.pop(id) for id in list(ids) if id in self._calls]:
            self._resend(*waiting)

    def _sweep_by(self, deadline: float) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        self._sweep_at = deadline
        delay = max(deadline - time.monotonic(), _SWEEP_SECONDS)
        self._sweeper = self._loop.call_later(delay, self._sweep)

    def _sweep(self) -> None:
        """One timer serves all deadlines, and one look at the fleet explains all that passed."""
        now, self._sweeper = time.monotonic(), None
        late = [id for id, (call, _) in self._calls.items() if call.deadline <= now]
        self._expiring += [self._calls.pop(id)[1] for id in late]
        if self._expiring and (self._explainer is None or self._explainer.done()):
            self._explainer = self._loop.create_task(self._explain())
        if self._calls:
            self._sweep_by(min(call.deadline for call, _ in self._calls.values()))

    async def _explain(self) -> None:
        error = await in_thread(self._lookup.explain, self._model)
        futures, self._expiring = self._expiring, []
        for future in futures:
            settle(future, copy.copy(error))


def _grouped(calls: Iterable[Call]) -> Iterator[list[Call]]:
    """Runs of calls that one script can add."""
    group: list[Call] = []
    size = 0
    for call in calls:
        full = len(group) == _CALLS_AT_ONCE or size > _BYTES_AT_ONCE
        if group and (full or call.priority != group[0].priority):
            yield group
            group, size = [], 0
        group.append(call)
        size += len(call.body)
    if group:
        yield group

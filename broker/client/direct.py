"""A lone blocking call: the request and the wait for its reply leave in one write."""

import math
import time
from typing import Any

from broker.client.calls import REQUEST_LIMIT, SUBMIT, Call, backlog_full, open_reply
from broker.client.lookup import WORTH_WAITING, Lookup, pauses, time_left
from broker.client.prediction import Prediction
from broker.client.routine import Routine
from broker.connection.commands import Command
from broker.connection.link import BLOCK_SECONDS, Link
from broker.wire.errors import BadRequest, Disconnected, FleetError, Overloaded
from broker.wire.keys import Keys

_MOMENT = 0.05
"""For this long, a call takes the place in the backlog that the last one left, without a script."""
_DOZE = 0.5
_SMALL = 1 << 16


class DirectLine:
    """One model's connection for one call at a time."""

    def __init__(self, lookup: Lookup, model: str) -> None:
        self._lookup, self._model = lookup, model
        self._keys: Keys = lookup.transport.keys(model)
        self._link: Link | None = None
        self._was_refused = False
        self._last_served = -math.inf
        self._routine: Routine | None = None
        self._routine_kind: tuple[object, ...] = ()
        self._last_kind: tuple[object, ...] = ()

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def repeat(self, inputs: Any, version: Any, timeout: float) -> Prediction | None:
        """Make a call that is like the last ones. For any other, send nothing and return None."""
        routine, link, began = self._routine, self._link, time.monotonic()
        if not (routine and link and began - self._last_served < _MOMENT):
            return None
        if (commands := routine.commands(inputs, version, timeout)) is None:
            return None
        try:
            try:
                heard = link.exchange(commands, timeout if timeout < _DOZE else _DOZE)
            except Disconnected:
                self.close()
                return self.predict(routine.as_call(began))
            if (prediction := routine.prediction(heard)) is not None:
                self._last_served = time.monotonic()
                return prediction
            link.feed(heard)
            return self.predict(routine.as_call(began), sent=True)
        except BaseException:  # Ctrl-C too: a wait left on the link would block the next
            self.close()
            raise

    def predict(self, call: Call, sent: bool = False) -> Prediction:
        try:
            if (outcome := self._attempt(call, sent)) is None:
                outcome = self._persist(call)
            if isinstance(outcome, FleetError):
                raise outcome
        except BadRequest:
            self._lookup.forget(self._model)
            raise
        if 0 < len(call.data) <= _SMALL and not call.priority:
            self._learn(call, outcome)
        return outcome

    def _learn(self, call: Call, answer: Prediction) -> None:
        """A routine costs a few calls to make, so only a second call of a kind gets one."""
        kind = (call.rows, call.one_row, call.version, call.timeout, answer.version, answer.digest)
        if kind == self._last_kind and kind != self._routine_kind:
            self._routine, self._routine_kind = Routine(call, answer, self._keys), kind
        self._last_kind = kind

    def _persist(self, call: Call) -> Prediction | FleetError:
        """The reply may be lost with the connection, so the request goes again."""
        for pause in pauses():
            time.sleep(max(0, min(pause, time_left(call.deadline))))
            if time_left(call.deadline) <= 0:
                break
            if (outcome := self._attempt(call)) is not None:
                return outcome
        return self._lookup.explain(self._model)

    def _attempt(self, call: Call, sent: bool = False) -> Prediction | FleetError | None:
        try:
            if not call.body:
                call.encode(self._lookup.fetch(self._model, time_left(call.deadline)))
            if self._link is None:
                self._link = self._lookup.transport.connect(self._model, time_left(call.deadline))
            try:
                return self._converse(self._link, call, sent)
            except BaseException as error:
                self._was_refused = isinstance(error, Overloaded)
                self.close()
                raise
        except WORTH_WAITING:
            return None

    def _converse(self, link: Link, call: Call, sent: bool) -> Prediction | FleetError:
        cautious, deadline = self._was_refused, call.deadline
        stream = self._keys.requests[call.priority]
        wait: Command = ("BLPOP", self._keys.reply(call.id), BLOCK_SECONDS)
        was_served, self._last_served = time.monotonic() - self._last_served < _MOMENT, -math.inf
        if sent:
            link.send([], deadline)  # whatever the socket did not take at once
        elif was_served and not call.priority:
            link.send([("XADD", stream, "*", "body", call.body), wait], deadline)
            link.doze(min(call.timeout, _DOZE))
        else:
            # A refusal leaves the wait behind it blocking, which costs the connection. So after
            # one, the next call looks before it waits.
            submit = link.script(SUBMIT, (stream, self._keys.info), (*REQUEST_LIMIT, call.body))
            link.send([submit] if cautious else [submit, wait], deadline)
        added = link.receive(deadline)
        if added == -1:
            raise self._lookup.unregistered(self._model)
        if not added:
            if cautious:
                return backlog_full(self._model)
            raise backlog_full(self._model)
        self._was_refused, waiting = False, not cautious
        while True:
            if not waiting:
                link.send([wait], deadline)
            popped, waiting = link.receive(deadline, BLOCK_SECONDS), False
            if popped and (reply := open_reply(popped[1]))["id"] == call.id:
                if "outputs" in reply:
                    self._last_served = time.monotonic()
                return call.outcome(reply)

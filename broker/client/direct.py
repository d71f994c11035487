"""A lone blocking call: the request and the wait for its reply leave in one write."""

import math
import time

from broker.client.calls import REQUEST_LIMIT, SUBMIT, Call, backlog_full
from broker.client.lookup import WORTH_WAITING, Lookup, pauses, time_left
from broker.client.prediction import Prediction
from broker.connection.commands import Command
from broker.connection.link import BLOCK_SECONDS, Link
from broker.wire.errors import BadRequest, FleetError, Overloaded
from broker.wire.keys import Keys
from broker.wire.messages import open_reply

_MOMENT = 0.05
"""For this long, a call takes the place in the backlog that the last one left, without a script."""
_DOZE = 0.5


class DirectConnection:
    """One model's connection for one call at a time."""

    def __init__(self, lookup: Lookup, model: str) -> None:
        self._lookup, self._model = lookup, model
        self._keys: Keys = lookup.transport.keys(model)
        self._link: Link | None = None
        self._was_refused = False
        self._last_served = [-math.inf, -math.inf]  # by priority

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def predict(self, call: Call) -> Prediction:
        try:
            if (outcome := self._attempt(call)) is None:
                outcome = self._persist(call)
            if isinstance(outcome, FleetError):
                raise outcome
        except BadRequest:
            self._lookup.forget(self._model)
            raise
        return outcome

    def _persist(self, call: Call) -> Prediction | FleetError:
        """The reply may be lost with the connection, so the request goes again."""
        for pause in pauses():
            time.sleep(max(0, min(pause, time_left(call.deadline))))
            if time_left(call.deadline) <= 0:
                break
            if (outcome := self._attempt(call)) is not None:
                return outcome
        return self._lookup.explain(self._model)

    def _attempt(self, call: Call) -> Prediction | FleetError | None:
        try:
            if not call.body:
                call.encode(self._lookup.fetch(self._model, time_left(call.deadline)))
            if self._link is None:
                self._link = self._lookup.transport.connect(self._model, time_left(call.deadline))
            try:
                return self._converse(self._link, call)
            except BaseException as error:  # Ctrl-C too: a wait left here would block the next
                self._was_refused = isinstance(error, Overloaded)
                self.close()
                raise
        except WORTH_WAITING:
            return None

    def _converse(self, link: Link, call: Call) -> Prediction | FleetError:
        cautious, deadline = self._was_refused, call.deadline
        stream = self._keys.requests[call.priority]
        wait: Command = ("BLPOP", self._keys.reply(call.id), BLOCK_SECONDS)
        served = self._last_served
        last_served, served[call.priority] = served[call.priority], -math.inf
        if time.monotonic() - last_served < _MOMENT:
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
            if popped and (reply := open_reply(popped[1])).id == call.id:
                if reply.outputs:
                    served[call.priority] = time.monotonic()
                return call.outcome(reply)

"""A lone blocking call: the request and the wait for its reply leave in one write."""

import math
import time

from broker.calls import REQUEST_LIMIT, SUBMIT, Call, Prediction, backlog_full, open_reply
from broker.errors import BadRequest, FleetError, Overloaded
from broker.keys import Keys
from broker.link import PATIENCE, Command, Link
from broker.lookup import WORTH_WAITING, Lookup, pauses, time_left

_MOMENT = 0.005
BLOCK_SECONDS = 2
"""Waits go in slices, so that a connection that died silently is noticed."""


class DirectLine:
    """One model's connection for one call at a time."""

    def __init__(self, lookup: Lookup, model: str) -> None:
        self._lookup, self._model = lookup, model
        self._keys: Keys = lookup.transport.keys(model)
        self._link: Link | None = None
        self._was_refused = False
        self._last_served = -math.inf

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def predict(self, call: Call) -> Prediction:
        try:
            outcome = self._persist(call)
            if isinstance(outcome, FleetError):
                raise outcome
        except BadRequest:
            self._lookup.forget(self._model)
            raise
        return outcome

    def _persist(self, call: Call) -> Prediction | FleetError:
        for pause in pauses():
            if pause:
                time.sleep(max(0, min(pause, time_left(call.deadline))))
            if time_left(call.deadline) <= 0:
                break
            try:
                if not call.body:
                    call.encode(self._lookup.fetch(self._model, time_left(call.deadline)))
                return self._exchange(call)
            except WORTH_WAITING:
                continue  # the reply may be lost with the connection, so the request goes again
        return self._lookup.explain(self._model)

    def _exchange(self, call: Call) -> Prediction | FleetError:
        link = self._link or self._lookup.transport.connect(self._model, time_left(call.deadline))
        self._link = link
        try:
            return self._converse(link, call)
        except BaseException as error:  # Ctrl-C too: a wait left on the link would block the next
            self._was_refused = isinstance(error, Overloaded)
            self.close()
            raise

    def _converse(self, link: Link, call: Call) -> Prediction | FleetError:
        began, cautious = time.monotonic(), self._was_refused
        wait: Command = ("BLPOP", self._keys.reply(call.id), BLOCK_SECONDS)
        # A refusal leaves the wait behind it blocking, which costs the connection. So after one,
        # the next call looks before it waits.
        submit, deadline = self._submit(link, call, began), min(call.deadline, began + PATIENCE)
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
            deadline = min(call.deadline, time.monotonic() + BLOCK_SECONDS + PATIENCE)
            if not waiting:
                link.send([wait], deadline)
            popped, waiting = link.receive(deadline), False
            if popped and (reply := open_reply(popped[1]))["id"] == call.id:
                self._last_served = began if "outputs" in reply else -math.inf
                return call.outcome(reply)

    def _submit(self, link: Link, call: Call, now: float) -> Command:
        """A call that was served a moment ago shows that the backlog has room, without a script."""
        stream = self._keys.requests[call.priority]
        if not call.priority and now - self._last_served < _MOMENT:
            return ("XADD", stream, "*", "body", call.body)
        return link.script(SUBMIT, (stream, self._keys.info), (*REQUEST_LIMIT, call.body))

"""A lone blocking call: the request and the wait for its reply leave in one write."""

import math
import time

from broker.calls import REQUEST_LIMIT, SUBMIT, Call, Prediction, backlog_full, open_reply
from broker.errors import BadRequest, FleetError, Overloaded
from broker.keys import Keys
from broker.link import PATIENCE, Command, Link
from broker.lookup import WORTH_WAITING, Lookup, pauses, time_left

_MOMENT = 0.05
BLOCK_SECONDS = 2
"""Waits go in slices, so that a connection that died silently is noticed."""
_BLOCK = b"%d" % BLOCK_SECONDS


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
        waits = pauses()
        while (left := time_left(call.deadline)) > 0:
            time.sleep(min(next(waits), left))
            if time_left(call.deadline) > 0 and (outcome := self._attempt(call)) is not None:
                return outcome
        return self._lookup.explain(self._model)

    def _attempt(self, call: Call) -> Prediction | FleetError | None:
        lookup, model = self._lookup, self._model
        try:
            if not call.body:
                call.encode(
                    lookup.known.get(model) or lookup.fetch(model, time_left(call.deadline))
                )
            if self._link is None:
                self._link = lookup.transport.connect(model, time_left(call.deadline))
            try:
                return self._converse(self._link, call)
            except BaseException as error:  # Ctrl-C too: a wait left behind would block the next
                self._was_refused = isinstance(error, Overloaded)
                self.close()
                raise
        except WORTH_WAITING:
            return None

    def _converse(self, link: Link, call: Call) -> Prediction | FleetError:
        began, cautious = time.monotonic(), self._was_refused
        stream, deadline = self._keys.requests[call.priority], min(call.deadline, began + PATIENCE)
        wait: Command = ("BLPOP", self._keys.reply(call.id), _BLOCK)
        if not call.priority and began - self._last_served < _MOMENT:
            # A call that was served a moment ago shows that the backlog has room, without a script.
            link.send((("XADD", stream, "*", "body", call.body), wait), deadline)
            link.doze()
        else:
            # A refusal leaves the wait behind it blocking, which costs the connection. So after
            # one, the next call looks before it waits.
            submit = link.script(SUBMIT, (stream, self._keys.info), (*REQUEST_LIMIT, call.body))
            link.send([submit] if cautious else [submit, wait], deadline)
        self._last_served = -math.inf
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
                if "outputs" in reply:
                    self._last_served = began
                return call.outcome(reply)

"""One thread's calls on a connection of its own: a request and the wait leave in one write."""

from time import monotonic
from typing import Any

from broker.client.calls import ID_LENGTH, REQUEST_LIMIT, SUBMIT, Call, backlog_full
from broker.client.lookup import WORTH_WAITING, Lookup
from broker.connection.backoff import UntilDeadline
from broker.connection.commands import frame, frame_head
from broker.connection.link import BLOCK_SECONDS, Link
from broker.wire.errors import Overloaded
from broker.wire.messages import Reply, open_reply

_MOMENT = 0.05
"""For this long, a call takes the place in the backlog that the last one left, without a script."""
_DOZE = 0.5


class DirectConnection:
    """For one model. `wait`, joined by a call's id, is the BLPOP for that call alone.

    A refusal leaves the wait behind it blocking, which costs the connection. So after one, the
    next call looks before it waits; and if `cautious`, as with other calls in flight, all do.
    """

    def __init__(self, lookup: Lookup, model: str, cautious: bool = False) -> None:
        self._lookup, self._model, self._cautious = lookup, model, cautious
        self.keys = keys = lookup.transport.keys(model)
        gap = "\0" * ID_LENGTH
        self.wait = frame([("BLPOP", keys.reply(gap), BLOCK_SECONDS)]).split(gap.encode())
        self.link: Link | None = None
        self._adds = [frame_head(("XADD", stream, "*", "body")) for stream in keys.requests]
        self._backoff = UntilDeadline(0.0)
        self._was_refused = False
        self._vacant_until = [0.0, 0.0]  # by priority

    def close(self) -> None:
        if self.link:
            self.link.close()
        self.link, self._vacant_until = None, [0.0, 0.0]

    def exchange(self, call: Call, wait: bytes) -> Reply[Any] | None:
        """Send the call, unless it is on its way, and then the BLPOP `wait`, unless that is empty.

        Returns the reply that was popped, if any, and raises what ends the call without one. A
        reply may be lost with the connection, so the call is sent again on the next.
        """
        deadline, priority, vacant_until = call.deadline, call.priority, self._vacant_until
        looks = False
        try:
            if not (body := call.body):
                info = self._lookup.known.get(self._model)
                body = call.encode(info or self._lookup.fetch(self._model, deadline))
            link = self.link or self._connect(deadline)
            if call.link is link:
                link.transmit(wait, deadline)
            elif wait and monotonic() < vacant_until[priority]:
                vacant_until[priority] = 0.0
                add = (self._adds[priority], f"{len(body)}\r\n".encode(), body, b"\r\n", wait)
                link.transmit(b"".join(add), deadline, _DOZE)
                link.receive(deadline)
            else:
                looks = self._cautious or self._was_refused
                self._submit(link, call, wait, looks)
            call.link = link
            if wait and (popped := link.receive(deadline, BLOCK_SECONDS)):
                if (reply := open_reply(popped[1])).outputs:
                    vacant_until[priority] = monotonic() + _MOMENT
                return reply
        except WORTH_WAITING:
            self.close()
            self._backoff.deadline = deadline
            if not self._backoff.wait():
                raise self._lookup.explain(self._model) from None
        except BaseException as error:  # Ctrl-C too: a wait left here would block the next
            self._was_refused = isinstance(error, Overloaded)
            if call.body and not (looks and self._was_refused):
                self.close()
            raise
        return None

    def _connect(self, deadline: float) -> Link:
        self.link = self._lookup.transport.connect(self._model, deadline - monotonic())
        return self.link

    def _submit(self, link: Link, call: Call, wait: bytes, looks: bool) -> None:
        streams = (self.keys.requests[call.priority], self.keys.info)
        submit = link.script(SUBMIT, streams, (*REQUEST_LIMIT, call.body))
        link.send([submit] if looks else [submit, wait], call.deadline)
        if (added := link.receive(call.deadline)) < 0:
            raise self._lookup.unregistered(self._model)
        if not added:
            raise backlog_full(self._model)
        self._was_refused = False
        self._backoff.reset()
        if looks:
            link.transmit(wait, call.deadline)

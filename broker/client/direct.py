"""One thread's calls on a connection of its own: a request and the wait leave in one write."""

from collections.abc import Sequence
from time import monotonic

from broker.client.calls import REQUEST_LIMIT, SUBMIT, Call, backlog_full
from broker.client.lookup import WORTH_WAITING, Lookup
from broker.connection.backoff import UntilDeadline
from broker.connection.commands import frame, frame_head, frame_small
from broker.connection.link import BLOCK_SECONDS, Link
from broker.wire.errors import BadRequest, FleetError, Overloaded
from broker.wire.messages import open_reply

_MOMENT = 0.05
"""For this long, a call takes the place in the backlog that the last one left, without a script."""
_DOZE = 0.5


class DirectConnection:
    """For one model. block: the seconds after which `advance` returns with no outcome."""

    def __init__(self, lookup: Lookup, model: str, block: float = BLOCK_SECONDS) -> None:
        self._lookup, self._model, self._block = lookup, model, block
        self._keys = keys = lookup.transport.keys(model)
        self._adds = [frame_head(("XADD", stream, "*", "body")) for stream in keys.requests]
        self._link: Link | None = None
        self._backoff = UntilDeadline(0.0)
        self._was_refused = False
        self._vacant_until = [0.0, 0.0]  # by priority

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def advance(self, calls: Sequence[Call]) -> None:
        """Send the calls that are not on their way, and wait for one to have its `outcome`.

        calls: those that have none yet, soonest deadline first. A reply may be lost with the
        connection, so all are sent again on the next.
        """
        call, deadline = calls[0], calls[0].deadline
        try:
            link, keys = self._link or self._connect(call), ["BLPOP"]
            for call in calls:
                keys.append(self._keys.replies + call.id)
            wait, waiting = frame_small((*keys, self._block)), False
            for call in calls:
                if call.link is not link:
                    # A refusal leaves the wait behind it blocking, which costs the connection. So
                    # after one, the next call looks before it waits.
                    waiting = call is calls[-1] and not self._was_refused
                    if not self._send(link, call, wait if waiting else b"", deadline):
                        return
            if not waiting:
                link.transmit(wait, deadline)
            if popped := link.receive(deadline, self._block):
                reply = open_reply(popped[1])
                for call in calls:
                    if call.id == reply.id:
                        call.outcome = call.read(reply)
                        if reply.outputs:
                            self._vacant_until[call.priority] = monotonic() + _MOMENT
                        elif isinstance(call.outcome, BadRequest):
                            self._lookup.forget(self._model)
        except WORTH_WAITING:
            self.close()
            self._backoff.deadline = deadline
            if not self._backoff.wait():
                calls[0].outcome = self._lookup.explain(self._model)
        except BaseException as error:  # Ctrl-C too: a wait left here would block the next
            self._was_refused = isinstance(error, Overloaded)
            self.close()
            if not isinstance(error, FleetError):
                raise
            call.outcome = error

    def _connect(self, call: Call) -> Link:
        self._lookup.fetch(self._model, call.deadline)
        self._link = self._lookup.transport.connect(self._model, call.deadline - monotonic())
        self._vacant_until = [0.0, 0.0]
        return self._link

    def _send(self, link: Link, call: Call, wait: bytes, deadline: float) -> bool:
        """False if it has its outcome instead, and the connection is as it was."""
        lookup, model, priority = self._lookup, self._model, call.priority
        if not call.body:
            try:
                call.encode(lookup.known.get(model) or lookup.fetch(model, deadline))
            except BadRequest as error:
                lookup.forget(model)
                call.outcome = error
                return False
        body, call.link = call.body, link
        if monotonic() < self._vacant_until[priority]:
            self._vacant_until[priority] = 0.0
            framed = b"".join(
                (self._adds[priority], f"{len(body)}\r\n".encode(), body, b"\r\n", wait)
            )
            link.transmit(framed, deadline, _DOZE if wait else 0.0)
            link.receive(deadline)
            return True
        streams = (self._keys.requests[priority], self._keys.info)
        link.transmit(frame([link.script(SUBMIT, streams, (*REQUEST_LIMIT, body)), wait]), deadline)
        if (added := link.receive(deadline)) < 0:
            raise lookup.unregistered(model)
        if added:
            self._was_refused = False
            self._backoff.reset()
        elif wait:
            raise backlog_full(model)
        else:
            call.outcome = backlog_full(model)
        return bool(added)

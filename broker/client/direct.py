"""One thread's calls on connections of its own: a request and the wait leave in one write."""

import math
from collections.abc import Sequence
from time import monotonic
from typing import Any

from broker.client.calls import ID_LENGTH, SUBMIT, Call, backlog_full
from broker.client.lookup import Lookup
from broker.client.route import HASTE, HASTY_CONNECT
from broker.connection.backoff import UntilDeadline
from broker.connection.commands import frame, frame_head
from broker.connection.link import Link
from broker.registry.directory import Limits
from broker.wire.errors import FleetError, Overloaded
from broker.wire.keys import FIRST_SHARD, ShardKeys
from broker.wire.messages import Reply, open_reply

_MOMENT = 0.05
"""For this long, a call takes the place in the backlog that the last one left, without a script."""
_SHARDS_KNOWN = 1.0
"""On a Cluster a call goes by the script this often, since its answer names the shards."""
_DOZE = 0.5


class _Line:
    """A link to one shard. `wait`, joined by a call's id, is the BLPOP for that call alone."""

    def __init__(self, shard: int, keys: ShardKeys, link: Link, block: float) -> None:
        self.shard, self.keys, self.link, self.is_open = shard, keys, link, True
        gap = "\0" * ID_LENGTH
        self.wait = frame([("BLPOP", keys.reply(gap), block)]).split(gap.encode())
        guard = () if shard == FIRST_SHARD else ("NOMKSTREAM",)  # it may have closed
        self.adds = [frame_head(("XADD", s, *guard, "*", "body")) for s in keys.requests]


class DirectConnection:
    """For one model, with a link to each of its shards.

    A refusal leaves the wait behind it blocking, which costs the link. So after one, the next call
    looks before it waits; and with a `block` of their own, as several in flight have, all do.
    """

    def __init__(self, lookup: Lookup, model: str, block: float | None = None) -> None:
        self._lookup, self._model, self.route = lookup, model, lookup.route(model)
        self._block, self._cautious = block or self.route.block, block is not None
        self.lines: dict[int, _Line] = {}
        self._backoff = UntilDeadline(0.0)
        self._was_refused = False
        self._vacant_until = [0.0, 0.0]  # by priority
        self._known_until = math.inf

    def close(self) -> None:
        for shard in list(self.lines):
            self._hang_up(shard)

    def exchange(self, call: Call, awaited: Sequence[Call] | None = None) -> Reply[Any] | None:
        """Send the call, unless it is on its way, and wait a while for its reply.

        awaited: wait instead for any of these that is on the same shard; if none, not at all.
        Returns the reply that was popped, if any, and raises what ends the call without one. A
        reply may be lost with a link, so the call is sent again on the next.
        """
        deadline, priority, vacant_until = call.deadline, call.priority, self._vacant_until
        route, shard, looks = self.route, FIRST_SHARD, False
        try:
            if not (body := call.body):
                info = self._lookup.known.get(self._model)
                body = call.encode(info or self._lookup.fetch(self._model, deadline))
            if is_sent := (line := call.link) is not None and line.is_open:
                shard = line.shard
            else:
                shard = route.choose(call) if route.is_spread else FIRST_SHARD
                line = self.lines.get(shard) or self._connect(shard, deadline)
            link = line.link
            link.patience = HASTE if route.is_spread and route.has_spare(shard) else None
            if awaited is None:
                wait = call.id.encode().join(line.wait)
            else:
                wait = self._wait_for(line, [c for c in awaited if c is call or c.link is line])
            if is_sent:
                link.transmit(wait, deadline)
            elif monotonic() < vacant_until[priority]:
                vacant_until[priority] = 0.0
                add = (line.adds[priority], f"{len(body)}\r\n".encode(), body, b"\r\n", wait)
                link.transmit(b"".join(add), deadline, _DOZE if wait else 0.0)
                if link.receive(deadline) is None:
                    raise self._lookup.unregistered(self._model, shard)
            else:
                looks = self._cautious or self._was_refused
                self._submit(line, call, wait, looks)
            call.link = line
            if wait and (popped := link.receive(deadline, self._block)):
                if (reply := open_reply(popped[1])).outputs:
                    until = monotonic() + _MOMENT
                    vacant_until[priority] = until if until < self._known_until else 0.0
                return reply
        except Overloaded:
            self._was_refused = True
            if not looks:
                self._hang_up(shard)
            if not route.may_try_elsewhere(call, shard):
                raise
        except FleetError as error:
            if call.body:
                self._hang_up(shard)
            if not route.excuses(shard, error):
                raise
            self._backoff.deadline = deadline
            goes_elsewhere = call.body and route.has_spare(shard) and not self._backoff.expired
            if not (goes_elsewhere or self._backoff.wait()):
                raise self._lookup.explain(self._model) from None
        except BaseException:  # Ctrl-C too: a wait left here would block the next
            self._hang_up(shard)
            raise
        return None

    def _wait_for(self, line: _Line, calls: Sequence[Call]) -> bytes:
        keys = [line.keys.reply(call.id) for call in calls]
        return frame([("BLPOP", *keys, self._block)]) if keys else b""

    def _connect(self, shard: int, deadline: float) -> _Line:
        transport, seconds = self._lookup.transport, deadline - monotonic()
        if self.route.has_spare(shard):
            seconds = min(seconds, HASTY_CONNECT)
        keys = transport.shard_keys(self._model, shard)
        self.lines[shard] = _Line(shard, keys, transport.connect(keys.tag, seconds), self._block)
        return self.lines[shard]

    def _hang_up(self, shard: int) -> None:
        if line := self.lines.pop(shard, None):
            line.is_open = False
            line.link.close()
        self._vacant_until[:] = 0.0, 0.0

    def _submit(self, line: _Line, call: Call, wait: bytes, looks: bool) -> None:
        link, streams = line.link, (line.keys.requests[call.priority], line.keys.info)
        submit = link.script(SUBMIT, streams, (Limits.max_backlog, call.body))
        link.send([submit] if looks else [submit, wait], call.deadline)
        added, shards = link.receive(call.deadline)
        if added < 0:
            raise self._lookup.unregistered(self._model, line.shard)
        if self._lookup.transport.is_cluster:
            self.route.hear(shards)
            self._known_until = monotonic() + _SHARDS_KNOWN
        if not added:
            raise backlog_full(self._model)
        self._was_refused = False
        self._backoff.reset()
        if looks:
            link.transmit(wait, call.deadline)

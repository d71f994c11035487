"""A call from its arguments to its result. Both clients share this, and it does no I/O."""

import copy
import itertools
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from types import MappingProxyType
from typing import Any, Literal

import msgspec
from numpy import array, int32, integer, ndarray

from broker.client.prediction import Prediction
from broker.connection.commands import Script
from broker.registry.directory import ModelInfo
from broker.wire.codec import Codec, Layout
from broker.wire.errors import BadRequest, FleetError, Overloaded, brief, error_from_code
from broker.wire.keys import check_name
from broker.wire.messages import (
    MAX_TTL_MS,
    WIRE_FORMAT,
    Reply,
    Request,
    check_size,
    check_version,
    pack,
)
from broker.wire.selections import Selection
from broker.wire.tensors import NUMERIC, Array, Selected

Priority = Literal["normal", "low"]
SUBMIT = Script("submit")
ID_LENGTH = 30
_LONGEST = MAX_TTL_MS / 1000
_UNPREPARED: Any = None


class _Ids:
    """Ids that no other process makes, without a system call for each."""

    def __init__(self) -> None:
        self._reseed()
        os.register_at_fork(after_in_child=self._reseed)

    def _reseed(self) -> None:
        self.unused = map(secrets.token_urlsafe(12).__add__, map(str, itertools.count(10**13)))


_ids = _Ids()


def new_id() -> str:
    return next(_ids.unused)


def check_timeout(timeout: float) -> float:
    if isinstance(timeout, (float, int)) and 0.0 < timeout <= _LONGEST:
        return timeout
    raise BadRequest(f"timeout: expected seconds, above 0 and up to a day, got {brief(timeout)}")


def backlog_full(model: str, what: str = "requests", role: str = "workers") -> Overloaded:
    return Overloaded(
        f"too many {what} are waiting for {model!r}; slow down, and check its {role} with "
        "`plyfleet status`"
    )


class Call(msgspec.Struct, eq=False):
    """Made by `new_call`. A struct, because a client that has just woken finds its fields soonest.

    priority: 0, or 1 for low. deadline: on `time.monotonic`'s clock.
    pick: inputs that the model does not take are left out rather than refused.
    merged: its rows are separate calls, so it fails with `Split` unless they may share a batch.
    codec, layout, selections: once it is prepared. body: once it is encoded.
    link: on a direct connection, what the body was sent on.
    refused_by: the shards that had no room for it.
    """

    id: str
    model: str
    inputs: Any
    version: int | str | None
    priority: int
    select: Any
    deadline: float
    approximate: bool = False
    pick: bool = False
    merged: Literal[True] | None = None
    codec: Codec | None = None
    layout: Layout = _UNPREPARED
    selections: Mapping[str, Selection] = MappingProxyType({})
    body: bytes = b""
    link: Any = None
    refused_by: tuple[int, ...] = ()

    def snapshot(self) -> None:
        """Keep the arguments as they are now, for a call that cannot be prepared yet."""
        with suppress(Exception):  # what cannot be copied is no array, as `prepare` will say
            self.inputs, self.select = copy.deepcopy((self.inputs, self.select))

    def prepare(self, codec: Codec) -> None:
        """Check the arguments, and replace them by copies as the wire has them."""
        if self.pick:
            self.inputs = codec.pick(self.inputs)
        self.inputs, self.layout = codec.encode(self.inputs)
        if self.select is not None:
            self.select, self.selections = codec.encode_select(self.select, self.layout)
        self.codec = codec

    def encode(self, info: ModelInfo, reply_to: str | None = None) -> bytes:
        if self.codec is None:
            self.prepare(info.codec)
        ttl_ms = int(left) if (left := (self.deadline - monotonic()) * 1000) > 1.0 else 1
        body = pack(
            Request(
                WIRE_FORMAT,
                self.id,
                self.inputs,
                ttl_ms,
                reply_to,
                self.version,
                self.select,
                self.merged,
                self.approximate or None,
            )
        )
        if len(body) > info.limits.max_message_bytes:
            check_size(body, info.limits.max_message_bytes)
        self.body, self.inputs = body, None
        return body

    def read(self, reply: Reply[Any]) -> Prediction | FleetError:
        if reply.error:
            return error_from_code(reply.error.code, reply.error.message)
        outputs: dict[str, Any] = {}
        try:
            for name, tensor in reply.outputs.items():  # type: ignore[union-attr]
                if tensor.dtype in NUMERIC:
                    outputs[name] = ndarray(tensor.shape, NUMERIC[tensor.dtype], tensor.data)
                else:
                    outputs[name] = tensor.to_array(name)
            if self.layout.one_row:
                for name, output in outputs.items():
                    if name not in self.selections and name not in (reply.whole or ()):
                        outputs[name] = output[0]
            elif self.selections:
                for name in self.selections:
                    outputs[name] = self.selected(name, outputs[name])
        except (BadRequest, LookupError, TypeError, ValueError, AttributeError) as error:
            return FleetError(f"the reply from {self.model!r} cannot be read: {error!r}")
        return Prediction(outputs, reply.version, reply.digest)  # type: ignore[arg-type]

    def selected(self, name: str, values: Array) -> Array | Selected:
        if self.layout.one_row:
            return values
        return Selected(values, array(self.selections[name].offsets, int32))


def new_call(
    model: str,
    inputs: Any,
    version: int | str | None,
    timeout: float,
    priority: Priority,
    select: Mapping[str, Any] | None,
    approximate: bool = False,
    pick: bool = False,
    merged: Literal[True] | None = None,
) -> Call:
    """With all checked that can be without the model's signature."""
    if (low := priority != "normal") and priority != "low":
        raise BadRequest(f"priority: expected 'normal' or 'low', got {brief(priority)}")
    if select is not None and type(select) is not dict and not isinstance(select, Mapping):
        raise BadRequest(f"select: expected a dict of outputs' indices, got {brief(select)}")
    if version is not None:
        version = check_version(int(version) if isinstance(version, integer) else version)
    if approximate and approximate is not True:
        raise BadRequest(f"approximate: expected True or False, got {brief(approximate)}")
    if type(model) is not str:
        check_name(model)
    if type(timeout) is not float or not 0.0 < timeout <= _LONGEST:
        check_timeout(timeout)
    deadline = monotonic() + timeout
    id = next(_ids.unused)
    return Call(id, model, inputs, version, low, select, deadline, approximate, pick, merged)

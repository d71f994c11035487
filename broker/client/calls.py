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
from broker.connection.commands import Command, Script
from broker.registry.directory import Limits, ModelInfo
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
from broker.wire.tensors import NUMERIC, Array, Selected, Tensor

Priority = Literal["normal", "low"]
SUBMIT = Script("submit")
REQUEST_LIMIT: Command = ("max_backlog", Limits.max_backlog)
EPISODE_LIMIT: Command = ("max_episode_backlog", Limits.max_episode_backlog)
_LONGEST = MAX_TTL_MS / 1000
_UNPREPARED: Any = None


class _Ids:
    """Ids that no other process makes, without a system call for each."""

    def __init__(self) -> None:
        self._reseed()
        os.register_at_fork(after_in_child=self._reseed)

    def _reseed(self) -> None:
        self.unused = map(secrets.token_urlsafe(12).__add__, map(str, itertools.count()))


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
    request, codec, layout, selections: once it is prepared. body: once it is encoded.
    link, outcome: on a direct connection, what the body was sent on, and how the call ended.
    """

    id: str
    model: str
    inputs: Any
    version: int | str | None
    priority: int
    select: Mapping[str, Any] | None
    deadline: float
    pick: bool = False
    merged: bool = False
    request: Request[Tensor[Any]] | None = None
    codec: Codec = _UNPREPARED
    layout: Layout = _UNPREPARED
    selections: Mapping[str, Selection] = MappingProxyType({})
    body: bytes = b""
    link: object = None
    outcome: Prediction | FleetError | None = None

    def snapshot(self) -> None:
        """Keep the arguments as they are now, for a call that cannot be prepared yet."""
        with suppress(Exception):  # what cannot be copied is no array, as `prepare` will say
            self.inputs, self.select = copy.deepcopy((self.inputs, self.select))

    def prepare(self, info: ModelInfo) -> Request[Tensor[Any]]:
        """Check and copy the arguments."""
        self.codec = codec = info.codec
        inputs, select = self.inputs, None
        if self.pick and isinstance(inputs, Mapping) and info.inputs.keys() <= inputs.keys():
            inputs = {name: inputs[name] for name in info.signature.accepted if name in inputs}
        tensors, self.layout = codec.encode(inputs)
        if self.select:
            select, self.selections = codec.encode_select(self.select, self.layout)
        self.inputs = self.select = None
        self.request = request = Request(
            WIRE_FORMAT, self.id, tensors, None, None, self.version, select, self.merged or None
        )
        return request

    def encode(self, info: ModelInfo, reply_to: str | None = None) -> None:
        request = self.request or self.prepare(info)
        request.ttl_ms = int(left) if (left := (self.deadline - monotonic()) * 1000) > 1.0 else 1
        request.reply_to = reply_to
        if len(body := pack(request)) > info.limits.max_message_bytes:
            check_size(body, info.limits.max_message_bytes)
        self.body, self.request = body, None

    def read(self, reply: Reply[Any]) -> Prediction | FleetError:
        if reply.error:
            return error_from_code(reply.error.code, reply.error.message)
        outputs: dict[str, Any] = {}
        one_row, selections, whole = self.layout.one_row, self.selections, reply.whole or ()
        try:
            for name, tensor in reply.outputs.items():  # type: ignore[union-attr]
                if (dtype := NUMERIC.get(tensor.dtype)) is not None:
                    output: Array = ndarray(tensor.shape, dtype, tensor.data)
                else:
                    output = tensor.to_array(name)
                if name in selections:
                    outputs[name] = self.selected(name, output)
                else:
                    outputs[name] = output[0] if one_row and name not in whole else output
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
    pick: bool = False,
    merged: bool = False,
) -> Call:
    """With all checked that can be without the model's signature."""
    if (low := priority != "normal") and priority != "low":
        raise BadRequest(f"priority: expected 'normal' or 'low', got {brief(priority)}")
    if select is not None and type(select) is not dict and not isinstance(select, Mapping):
        raise BadRequest(f"select: expected a dict of outputs' indices, got {brief(select)}")
    if version is not None:
        version = check_version(int(version) if isinstance(version, integer) else version)
    if type(model) is not str:
        check_name(model)
    deadline = monotonic() + check_timeout(timeout)
    return Call(next(_ids.unused), model, inputs, version, low, select, deadline, pick, merged)

"""A call from its arguments to its result. Both clients share this, and it does no I/O."""

import copy
import itertools
import os
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import numpy as np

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


class _Ids:
    """Ids that no other process makes, without a system call for each."""

    def __init__(self) -> None:
        self._reseed()
        os.register_at_fork(after_in_child=self._reseed)

    def _reseed(self) -> None:
        self._prefix, self._count = secrets.token_urlsafe(12), itertools.count()

    def __call__(self) -> str:
        return f"{self._prefix}{next(self._count):x}"


new_id = _Ids()


def check_timeout(timeout: float) -> float:
    if isinstance(timeout, (float, int)) and 0 < timeout <= MAX_TTL_MS / 1000:
        return timeout
    raise BadRequest(f"timeout: expected seconds, above 0 and up to a day, got {brief(timeout)}")


def backlog_full(model: str, what: str = "requests", role: str = "workers") -> Overloaded:
    return Overloaded(
        f"too many {what} are waiting for {model!r}; slow down, and check its {role} with "
        "`plyfleet status`"
    )


class Call:
    """
    pick: inputs that the model does not take are left out rather than refused.
    merged: its rows are separate calls, so it fails with `Split` unless they may share a batch.
    """

    priority = 0
    version: int | str | None = None
    request: Request[Tensor[Any]] | None = None
    """Once it is prepared, along with the next three."""
    codec: Codec
    layout: Layout
    selections: Mapping[str, Selection] = {}
    body = b""

    def __init__(
        self,
        model: str,
        inputs: Any,
        version: int | str | None,
        timeout: float,
        priority: Priority,
        select: Mapping[str, Any] | None,
        pick: bool = False,
        merged: bool = False,
    ) -> None:
        if priority != "normal":
            if priority != "low":
                raise BadRequest(f"priority: expected 'normal' or 'low', got {brief(priority)}")
            self.priority = 1
        if select is not None and type(select) is not dict and not isinstance(select, Mapping):
            raise BadRequest(f"select: expected a dict of outputs' indices, got {brief(select)}")
        if version is not None:
            self.version = check_version(
                int(version) if isinstance(version, np.integer) else version
            )
        self.id = new_id()
        self.model = model if type(model) is str else check_name(model)
        self.timeout = check_timeout(timeout)
        self.deadline = time.monotonic() + timeout
        self._inputs, self._select, self._pick = inputs, select, pick
        self._merged = merged

    def snapshot(self) -> None:
        """Keep the arguments as they are now, for a call that cannot be prepared yet."""
        with suppress(Exception):  # what cannot be copied is no array, as `prepare` will say
            self._inputs, self._select = copy.deepcopy((self._inputs, self._select))

    def prepare(self, info: ModelInfo) -> Request[Tensor[Any]]:
        """Check and copy the arguments."""
        self.codec = codec = info.codec
        inputs, select = self._inputs, None
        if self._pick and isinstance(inputs, Mapping) and info.inputs.keys() <= inputs.keys():
            inputs = {name: inputs[name] for name in info.signature.accepted if name in inputs}
        tensors, self.layout = codec.encode(inputs)
        if self._select:
            select, self.selections = codec.encode_select(self._select, self.layout)
        self._inputs = self._select = None
        self.request = request = Request(
            WIRE_FORMAT, self.id, tensors, None, None, self.version, select, self._merged or None
        )
        return request

    def encode(self, info: ModelInfo, reply_to: str | None = None) -> None:
        request = self.request or self.prepare(info)
        request.ttl_ms = max(int((self.deadline - time.monotonic()) * 1000), 1)
        request.reply_to = reply_to
        if len(body := pack(request)) > info.limits.max_message_bytes:
            check_size(body, info.limits.max_message_bytes)
        self.body, self.request = body, None

    def outcome(self, reply: Reply[Any]) -> Prediction | FleetError:
        if reply.error:
            return error_from_code(reply.error.code, reply.error.message)
        outputs: dict[str, Any] = {}
        one_row, selections, whole = self.layout.one_row, self.selections, reply.whole or ()
        try:
            for name, tensor in reply.outputs.items():  # type: ignore[union-attr]
                if (dtype := NUMERIC.get(tensor.dtype)) is not None:
                    array: Array = np.ndarray(tensor.shape, dtype, tensor.data)
                else:
                    array = tensor.to_array(name)
                if name in selections:
                    outputs[name] = self.selected(name, array)
                else:
                    outputs[name] = array[0] if one_row and name not in whole else array
        except (BadRequest, LookupError, TypeError, ValueError, AttributeError) as error:
            return FleetError(f"the reply from {self.model!r} cannot be read: {error!r}")
        return Prediction(outputs, reply.version, reply.digest)  # type: ignore[arg-type]

    def selected(self, name: str, values: Array) -> Array | Selected:
        if self.layout.one_row:
            return values
        return Selected(values, np.array(self.selections[name].offsets, np.int32))

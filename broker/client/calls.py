"""A call from its arguments to its result. Both clients share this, and it does no I/O."""

import copy
import itertools
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgpack
import numpy as np

from broker.client.prediction import Prediction
from broker.connection.commands import Command, Script
from broker.registry.directory import Limits, ModelInfo
from broker.wire.convert import as_inputs, as_sparse
from broker.wire.errors import BadRequest, FleetError, Overloaded, brief, error_from_code
from broker.wire.keys import check_name
from broker.wire.messages import (
    MAX_TTL_MS,
    WIRE_FORMAT,
    check_size,
    check_version,
    pack,
    selectable_width,
)
from broker.wire.signature import Signature
from broker.wire.tensors import (
    NUMERIC,
    Array,
    Selected,
    Sparse,
    check_sparse,
    decode_tensor,
    encode_sparse,
    encode_tensor,
)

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
    body = b""
    data = b""
    """What `hold` kept: so many `rows` of the one input of `signature`."""
    rows = 0
    signature: Signature
    one_row = False
    _offsets: Mapping[str, Array] = {}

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
        if select is not None and not isinstance(select, Mapping):
            raise BadRequest(f"select: expected a dict of outputs' indices, got {brief(select)}")
        if version is not None:
            self.version = check_version(
                int(version) if isinstance(version, np.integer) else version
            )
        self.id = new_id()
        self.model = check_name(model)
        self.timeout = check_timeout(timeout)
        self.deadline = time.monotonic() + timeout
        self._inputs, self._select, self._pick = inputs, select, pick
        self._merged = merged

    @classmethod
    def of_rows(cls, calls: Sequence["Call"]) -> "Call":
        """One call for the rows of several that are held, and alike in all else."""
        merged = copy.copy(calls[0])
        merged.id, merged.deadline = new_id(), max(call.deadline for call in calls)
        merged.data = b"".join([call.data for call in calls])
        merged.rows, merged.one_row = sum([call.rows for call in calls]), False
        merged._merged = True
        return merged

    def hold(self, info: ModelInfo) -> bool:
        """Keep the inputs as `data`, if they are an array that a plain model takes as it is."""
        if (sole := info.signature.plain_input) is None or self._select:
            return False
        (name, spec), array = sole, self._inputs
        if type(array) is dict and len(array) == 1:
            array = array.get(name)
        if type(array) is not np.ndarray or array.dtype != NUMERIC[spec.dtype]:
            return False
        shape = array.shape
        one_row = shape == spec.shape
        if not (one_row or (shape and shape[0] and shape[1:] == spec.shape)):
            return False
        self.data, self.rows, self.one_row = array.tobytes(), 1 if one_row else shape[0], one_row
        self.signature, self._inputs = info.signature, None
        return True

    def snapshot(self) -> None:
        """Keep the arguments as they are now, for a call that cannot be encoded yet."""
        with suppress(Exception):  # what cannot be copied is no array, as `encode` will say
            self._inputs, self._select = copy.deepcopy((self._inputs, self._select))

    def encode(self, info: ModelInfo, reply_to: str | None = None) -> None:
        ttl_ms = int((self.deadline - time.monotonic()) * 1000)
        message = {"v": WIRE_FORMAT, "id": self.id, "ttl_ms": ttl_ms if ttl_ms > 0 else 1}
        if reply_to:
            message["reply_to"] = reply_to
        if self.version is not None:
            message["version"] = self.version
        if self._merged:
            message["merged"] = True
        if self.data or self.hold(info):
            [(name, spec)] = self.signature.inputs.items()
            shape = (self.rows, *spec.shape)
            message["inputs"] = {name: {"dtype": spec.dtype, "shape": shape, "data": self.data}}
        else:
            self._encode_arrays(info, message)
        body = pack(message)
        check_size(body, info.limits.max_message_bytes)
        self.body, self._inputs = body, None

    def _encode_arrays(self, info: ModelInfo, message: dict[str, Any]) -> None:
        signature, inputs = info.signature, self._inputs
        if self._pick and isinstance(inputs, Mapping) and signature.inputs.keys() <= inputs.keys():
            inputs = {name: inputs[name] for name in signature.accepted if name in inputs}
        arrays = as_inputs(inputs, signature, "inputs")
        with_rows = {name: spec for name in arrays if not (spec := signature.accepted[name]).whole}
        self.one_row = bool(with_rows) and all(
            spec.fits(arrays[name].shape) for name, spec in with_rows.items()
        )
        if self.one_row:
            arrays |= {name: arrays[name][None] for name in with_rows}
        signature.check_shapes(arrays)
        message["inputs"] = {name: encode_tensor(array) for name, array in arrays.items()}
        if self._select:
            rows = signature.check_rows(arrays)
            message["select"] = {
                n: self._encode_select(info, n, v, rows) for n, v in self._select.items()
            }

    def _encode_select(self, info: ModelInfo, name: str, value: Any, rows: int) -> dict[str, Any]:
        field, width = f"select.{name}", selectable_width(info.signature, name)
        if self.one_row and not isinstance(value, Sparse):
            value = [value]
        sparse = check_sparse(as_sparse(value, field), field, rows, width)
        if width > 2 and len(sparse.indices) == rows * width and sparse.indices.max() <= 1:
            raise BadRequest(f"{field}: this looks like a mask, which must be of booleans")
        self._offsets = {**self._offsets, name: sparse.offsets.copy()}
        return encode_sparse(Sparse(sparse.offsets, sparse.indices))

    def outcome(self, reply: dict[str, Any]) -> Prediction | FleetError:
        try:
            if error := reply.get("error"):
                return error_from_code(error["code"], error["message"])
            outputs: dict[str, Any] = {}
            whole = reply.get("whole") or ()
            for name, tensor in reply["outputs"].items():
                if tensor["dtype"] in NUMERIC:  # writable, since callers mask logits in place
                    data = bytearray(tensor["data"])
                    array: Array = np.ndarray(tensor["shape"], NUMERIC[tensor["dtype"]], data)
                else:
                    array = decode_tensor(tensor, name)
                if name in self._offsets:
                    outputs[name] = array if self.one_row else Selected(array, self._offsets[name])
                else:
                    outputs[name] = array[0] if self.one_row and name not in whole else array
            return Prediction(outputs, reply["version"], reply["digest"])
        except (BadRequest, LookupError, TypeError, ValueError, AttributeError) as error:
            return FleetError(f"the reply from {self.model!r} cannot be read: {error!r}")


def open_reply(body: bytes) -> dict[str, Any]:
    """A reply's fields. Anything else gets the id "", which no call has."""
    try:
        reply = msgpack.unpackb(body)
    except (ValueError, TypeError, msgpack.UnpackException):
        reply = None
    return reply if type(reply) is dict and type(reply.get("id")) is str else {"id": ""}

"""A blocking call that repeats with other data, reduced to filling in and comparing bytes.

Each of many client processes runs with cold caches, where packing and unpacking would cost twice
as much as the round trip.
"""

import copy
import secrets
from typing import Any

import numpy as np

from broker.client.calls import Call, new_id
from broker.client.prediction import Prediction
from broker.connection.commands import frame
from broker.connection.link import BLOCK_SECONDS
from broker.queues.plain import reply_form, request_form
from broker.wire.keys import Keys
from broker.wire.tensors import NUMERIC, Array

_DIGITS = 12
_NUMBER = b"%%0%dx" % _DIGITS


class Routine:
    """Calls like `call`, which was plain, for as long as the version of `answer` serves them."""

    def __init__(self, call: Call, answer: Prediction, keys: Keys) -> None:
        signature = call.signature
        [(self._name, spec)] = signature.inputs.items()
        rows = () if call.one_row else (call.rows,)
        self._shape, self._dtype = (*rows, *spec.shape), np.dtype(spec.dtype)
        self._call, self._wanted, self._timeout = call, call.version, call.timeout
        self._version, self._digest = answer.version, answer.digest
        self._prefix, self._number = new_id(), 0

        # Until the forms are made, a mark stands where each call's own number will.
        mark = secrets.token_hex(_DIGITS // 2).encode()
        id = self._prefix.encode() + mark
        key = keys.reply(id.decode()).encode()

        def with_number(text: bytes) -> bytes:
            return text.replace(b"%", b"%%").replace(mark, _NUMBER)

        ttl_ms = max(1, int(call.timeout * 1000))
        head = id.join(request_form(signature, len(id), call.rows, ttl_ms, call.version))
        *before, _, after = frame([("XADD", keys.requests[0], "*", "body", head + call.data)])
        after += b"".join(frame([("BLPOP", key, BLOCK_SECONDS)]))
        self._body = with_number(head) + b"%b"
        self._commands = with_number(b"".join(before)) + self._body + with_number(after)

        front, heads = reply_form(signature, len(id), call.rows, self._version, self._digest)
        at, self._outputs = len(front + id), []
        for head, (name, spec) in zip(heads, signature.outputs.items(), strict=True):
            start = at + len(head)
            at = start + call.rows * spec.row_bytes
            self._outputs.append((name, (*rows, *spec.shape), NUMERIC[spec.dtype], start, at))
        popped = b"*2\r\n$%d\r\n%b\r\n$%d\r\n" % (len(key), key, at)
        self._popped = with_number(popped + front + id + heads[0])
        self._body_length, self._popped_length = at + 2, len(popped) + at + 2

    def commands(self, inputs: Any, version: Any, timeout: float) -> bytes | None:
        """The next call's XADD and BLPOP, if it is like the others."""
        if type(inputs) is dict and len(inputs) == 1:
            inputs = inputs.get(self._name)
        if (
            type(inputs) is not np.ndarray
            or inputs.shape != self._shape
            or inputs.dtype is not self._dtype
            or timeout != self._timeout
            or not (
                version is self._wanted or (type(version) in (int, str) and version == self._wanted)
            )
        ):
            return None
        self._number = number = self._number + 1
        self._data = inputs.tobytes()
        return self._commands % (number, self._data, number)

    def prediction(self, heard: bytearray) -> Prediction | None:
        """If `heard` is just the new entry's id and the whole of the reply that was expected."""
        at = len(heard) - self._popped_length
        popped = self._popped % (self._number, self._number)
        if not (at > 0 and heard.startswith(popped, at) and heard.startswith(b"$")):
            return None
        at = len(heard) - self._body_length
        outputs: dict[str, Array] = {}
        for name, shape, dtype, start, end in self._outputs:
            output: Array = np.ndarray(shape, dtype, heard[at + start : at + end])
            outputs[name] = output if shape else output[()]
        return Prediction(outputs, self._version, self._digest)

    def as_call(self, began: float) -> Call:
        """The last call that was sent, for the general path to see through."""
        call = copy.copy(self._call)
        call.id = self._prefix + (_NUMBER % self._number).decode()
        call.body, call.deadline = self._body % (self._number, self._data), began + self._timeout
        return call

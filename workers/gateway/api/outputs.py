"""A model's outputs on their way to the caller: counted against the limits, and written as JSON."""

import math
from collections.abc import Collection
from itertools import takewhile
from typing import Any

import numpy as np
import orjson

from broker import Prediction
from broker.wire.errors import TooLarge
from broker.wire.signature import Specs
from broker.wire.tensors import NUMERIC, Array
from workers.gateway.memory import MAX_VALUES, VALUE_BYTES, hold, size_of
from workers.values import to_json

_SLICE = 1 << 15  # values: orjson keeps the GIL, for about a millisecond


class ReplySize:
    """One model's reply: refused before it is computed, as far as the signature tells its size."""

    def __init__(self, outputs: Specs, as_json: Collection[str], rows: int) -> None:
        self._outputs, self._as_json = outputs, as_json
        self._held = self._bytes = self._values = 0
        self._allow(
            rows * sum([spec.row_bytes for spec in outputs.values()]),
            rows * sum([outputs[name].size or 0 for name in as_json]),
        )

    def add(self, prediction: Prediction) -> None:
        for name, spec in self._outputs.items():
            array = np.asarray(prediction[name], None if spec.dtype in NUMERIC else object)
            self._bytes += size_of(array)
            if name in self._as_json:  # an empty axis leaves the lists around it to be written
                self._values += math.prod(takewhile(bool, array.shape))
        self._allow(self._bytes, self._values)

    def _allow(self, size: int, values: int) -> None:
        if values > MAX_VALUES:
            raise TooLarge(
                f"the reply has {values:,} values and the limit for JSON is {MAX_VALUES:,}; send "
                "fewer rows at a time, or ask /v2/models/MODEL/infer for binary outputs"
            )
        if (more := size + VALUE_BYTES * values - self._held) > 0:
            hold(more)
            self._held += more


def as_json(output: Any, dtype: str) -> orjson.Fragment:
    """What `values.to_json` spells, with numbers written many times as fast."""
    if dtype in NUMERIC:
        return orjson.Fragment(_numbers(np.asarray(output, order="C")))
    return orjson.Fragment(orjson.dumps(to_json(output, dtype)))


def _numbers(array: Array) -> bytes:
    if array.size > _SLICE:
        if step := _SLICE * len(array) // array.size:
            parts = [_numbers(array[at : at + step])[1:-1] for at in range(0, len(array), step)]
        else:
            parts = [_numbers(row) for row in array]
        parts[0] = b"[" + parts[0]
        parts[-1] += b"]"
        return b",".join(parts)
    text = orjson.dumps(array[()], option=orjson.OPT_SERIALIZE_NUMPY)
    if b"null" in text:  # which orjson also writes for infinities
        odd = orjson.dumps(to_json(array[~np.isfinite(array)], array.dtype.name))
        return text.replace(b"null", b"%b") % tuple(odd[1:-1].split(b","))
    return text

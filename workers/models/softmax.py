"""Whether a policy is logits or probabilities.

A graph is judged when its file is read, and its manifest keeps the verdict. A class or a function
can be edited under the weights that it runs, so it is judged by its answers, as is what the first
release stored.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.model import Predict
from workers.models.samples import is_plain, sample_batch

LEAST_PROBABILITY = 1e-30
"""Added before taking a logarithm."""
PROBED_ROWS = 4
_TOLERANCE = 1e-2


class PolicyReader:
    """Gives a search logits, whichever of the two a model's versions give."""

    def __init__(self) -> None:
        self._judged: dict[str, bool | None] = {}  # of the last such version

    def logits(
        self, entries: Array, stored: bool | None, digest: str, policies: Callable[[], Array]
    ) -> Array:
        """The legal moves' `entries` cannot prove a softmax, so in doubt it asks for `policies`."""
        softmax = stored
        if softmax is None and _could_be_probabilities(entries):
            if digest not in self._judged:
                self._judged = {digest: ends_in_softmax(policies())}
            softmax = self._judged[digest]
        return as_logits(entries) if softmax else entries


def probe_softmax(signature: Signature, predict: Predict) -> bool | None:
    """On made-up rows."""
    policy = signature.policy_output
    if policy is None:
        return None
    return ends_in_softmax(predict(sample_batch(signature.inputs, PROBED_ROWS))[policy])


def softmax_to_store(signature: Signature, predict: Predict) -> bool | None:
    """For a file, if it could play a game. It may fairly refuse made-up rows."""
    with suppress(Exception):
        if signature.value_output and is_plain(signature.inputs):
            return probe_softmax(signature, predict)
    return None


def _could_be_probabilities(entries: Array) -> bool:
    """Of any part of a policy."""
    return bool(entries.min() >= 0 and entries.max() <= 1 + _TOLERANCE)


def ends_in_softmax(policy: Array) -> bool | None:
    """Judged by some whole rows, since a softmax can be written in many ways. NaN tells nothing."""
    rows = np.asarray(policy, np.float32)
    if not _could_be_probabilities(rows):
        return None if np.isnan(rows).any() else False
    totals = (rows.reshape(len(rows), -1).sum(axis=1), rows.sum(axis=-1))
    return any(np.allclose(total, 1, atol=_TOLERANCE) for total in totals)


def as_logits(probabilities: Array) -> Array:
    logits: Array = np.log(probabilities.astype(np.float32) + LEAST_PROBABILITY)
    return logits

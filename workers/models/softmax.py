"""A policy may be logits or probabilities. The trainer and the search tell them apart alike."""

import numpy as np

from broker.wire.tensors import Array

LEAST_PROBABILITY = 1e-30
"""Added before taking a logarithm."""
PROBED_ROWS = 4
_TOLERANCE = 1e-2


def could_be_probabilities(entries: Array) -> bool:
    """Of any part of a policy."""
    return bool(entries.min() >= 0 and entries.max() <= 1 + _TOLERANCE)


def ends_in_softmax(policy: Array) -> bool:
    """Judged by some whole rows of what comes out, since a softmax can be written in many ways."""
    rows = np.asarray(policy, np.float32)
    if not could_be_probabilities(rows):
        return False
    totals = (rows.reshape(len(rows), -1).sum(axis=1), rows.sum(axis=-1))
    return any(np.allclose(total, 1, atol=_TOLERANCE) for total in totals)


def as_logits(probabilities: Array) -> Array:
    logits: Array = np.log(probabilities.astype(np.float32) + LEAST_PROBABILITY)
    return logits

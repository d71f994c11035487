"""Whether answers in a lower precision are near enough to float32's."""

from collections.abc import Mapping, Sequence

import numpy as np

from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.softmax import as_logits, ends_in_softmax

MOST_DIVERGENCE = 0.01
"""Of the policy from float32's, in nats: the mean Kullback-Leibler, over the moves asked for."""
MOST_ERROR = 0.1
"""Of any other output: the root mean square, each entry's as a share of how much it varies."""


def unfaithfulness(
    signature: Signature,
    exact: Mapping[str, Array],
    rough: Mapping[str, Array],
    moves: Sequence[Array | None],
) -> str | None:
    """How some rows' outputs are too far from the exact ones, if they are."""
    for name, wanted in exact.items():
        wanted, got = (each.reshape(len(each), -1).astype(float) for each in (wanted, rough[name]))
        softmax = name == signature.policy_output and ends_in_softmax(exact[name])
        # Any model's only wide output counts as its policy, though it may be an embedding.
        is_played = name == "policy" or any(some is not None for some in moves)
        if name == signature.policy_output and wanted.shape[1] > 1 and (softmax or is_played):
            if softmax:
                wanted, got = as_logits(wanted), as_logits(got)
            if not (gap := np.mean([*map(_divergence, wanted, got, moves)])) <= MOST_DIVERGENCE:
                return f"{name!r} diverges by {gap:.2g} nats"
        elif not (error := _relative_error(wanted, got)) <= MOST_ERROR:
            return f"{name!r} is off by {error:.2g} of its standard deviation"
    return None


def _relative_error(wanted: Array, got: Array) -> float:
    """Entry by entry, or a large one would hide the others. A constant one goes by the rest."""
    variances = wanted.var(axis=0)
    variances = np.where(variances > 0, variances, max(variances.mean(), 1e-30))
    return float(np.mean((got - wanted) ** 2 / variances) ** 0.5)


def _divergence(wanted: Array, got: Array, moves: Array | None) -> float:
    logits = np.array([wanted, got] if moves is None else [wanted[moves], got[moves]])
    if not logits.size:
        return 0.0
    logits -= logits.max(axis=1, keepdims=True)
    wanted, got = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return float(np.exp(wanted) @ (wanted - got))

"""Why a step's loss is not a number, in words that lead to the line to mend."""

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import numpy as np

from broker.wire.errors import ModelError
from workers.training.algorithm import Batch
from workers.training.learner import Learner


def blame(
    learner: Learner, batch: Batch, losses: Mapping[str, float], known: Collection[str]
) -> str:
    """losses: those of the step that failed on `batch`. known: the extras that episodes have."""
    terms = [f"{name!r} is {loss}" for name, loss in losses.items() if not math.isfinite(loss)]
    fault = f"the loss term {', '.join(terms)}" if terms else "the loss's gradient is not finite"
    if not (extras := _guilty_extras(learner, batch, by_gradient=not terms)):
        return f"{fault}; check the loss, or lower --learning-rate"
    if absent := [name for name in extras if name not in known]:
        have = f"they have {_listed(sorted(known))}" if known else "they have none"
        return f"{fault}, since the episodes lack the extra {_listed(absent)} ({have})"
    return f"{fault}, since episodes lack the extra {_listed(extras)}, or have it in another shape"


def _guilty_extras(learner: Learner, batch: Batch, by_gradient: bool) -> list[str]:
    """A missing extra is NaN, which a loss may well expect: so try the loss with each filled in."""
    missing = [name for name, extra in batch.extras.items() if np.isnan(extra).any()]

    def is_finite_without(left: str | None) -> bool:
        filled = {n: e if n == left else np.nan_to_num(e, nan=1) for n, e in batch.extras.items()}
        return math.isfinite(learner.loss_of(learner.network, batch._replace(extras=filled)))

    with suppress(ModelError):
        if missing and not by_gradient and is_finite_without(None):
            return [name for name in missing if not is_finite_without(name)] or missing
    return missing if by_gradient and learner.is_finite() else []


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))

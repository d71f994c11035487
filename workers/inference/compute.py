"""One batch through a model, and its rows back to the requests that they came from."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from broker.wire.errors import BadRequest, FleetError, ModelError
from broker.wire.tensors import Array, Sparse
from workers.inference.jobs import Part

log = logging.getLogger(__name__)

Outputs = dict[str, Array]


def compute(parts: Sequence[Part]) -> list[Outputs | FleetError]:
    """Each part's outputs. If the model raises, halves are tried until the cause stands alone."""
    try:
        return [*_scatter(parts, parts[0][0].served.model.predict(_gather(parts)))]
    except Exception as error:
        if len(parts) > 1:
            return compute(parts[: len(parts) // 2]) + compute(parts[len(parts) // 2 :])
        if isinstance(error, BadRequest | ModelError):  # the model has said it in its own words
            return [error]
        log.debug("the model raised", exc_info=True)
        return [ModelError(f"the model raised {type(error).__name__}: {error}")]


def join(pieces: Sequence[Outputs]) -> Outputs | FleetError:
    """The outputs of a request that took several batches."""
    try:
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    except ValueError:
        return ModelError("the model's outputs differ in shape between batches; send fewer rows")


def _gather(parts: Sequence[Part]) -> dict[str, Array]:
    """Always a copy: a model may write to its inputs, and a failed batch is run again."""
    job, start, end = parts[0]
    if len(parts) == 1:
        return {name: array[start:end].copy() for name, array in job.request.inputs.items()}
    return {
        name: np.concatenate([job.request.inputs[name][start:end] for job, start, end in parts])
        for name in job.request.inputs
    }


def _scatter(parts: Sequence[Part], outputs: Mapping[str, Array]) -> list[Outputs]:
    results, at = [], 0
    for job, start, end in parts:
        rows = {name: array[at : at + end - start] for name, array in outputs.items()}
        for name, wanted in job.request.select.items():
            rows[name] = _select(rows[name], wanted, start, end)
        results.append(rows)
        at += end - start
    return results


def _select(rows: Array, wanted: Sparse, start: int, end: int) -> Array:
    offsets = wanted.offsets[start : end + 1]
    row_starts = np.arange(0, rows.size, rows.size // len(rows))
    flat = row_starts.repeat(offsets[1:] - offsets[:-1]) + wanted.indices[offsets[0] : offsets[-1]]
    return rows.take(flat)

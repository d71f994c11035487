"""One batch through a model, and its rows back to the requests that they came from."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from broker.wire.errors import BadRequest, FleetError, ModelError, Split
from broker.wire.tensors import Array, Sparse
from workers.inference.jobs import Job, Part
from workers.models.runtimes.graph import Misfit

log = logging.getLogger(__name__)

Outputs = dict[str, Array]


def compute(parts: Sequence[Part]) -> list[Outputs | FleetError]:
    """Each part's outputs. If the model raises, halves are tried until the cause stands alone."""
    try:
        if (job := parts[0][0]).alone:
            return [_compute_whole(job)]
        return [*_scatter(parts, job.served.predict_batch(_gather(parts)))]
    except Exception as error:
        if len(parts) > 1:
            return compute(parts[: len(parts) // 2]) + compute(parts[len(parts) // 2 :])
        job, start, end = parts[0]
        if isinstance(error, Misfit) and end - start == job.rows:
            if job.request.merged:
                return [Split()]
            job.alone, job.taken = True, 1
            return compute(parts)
        if isinstance(error, BadRequest | ModelError):  # the model has said it in its own words
            return [error]
        log.debug("the model raised", exc_info=True)
        return [ModelError(f"the model raised {type(error).__name__}: {error}")]


def without_rows(job: Job, outputs: Outputs) -> list[str]:
    """The outputs whose first axis is not the request's rows."""
    served, rows = job.served, (job.request.rows,)
    return [
        name
        for name, spec in served.signature.outputs.items()
        if name not in job.request.select
        and (spec.whole or name in served.whole_outputs or outputs[name].shape[:1] != rows)
    ]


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


def _compute_whole(job: Job) -> Outputs:
    inputs = {name: array.copy() for name, array in job.request.inputs.items()}
    outputs, rows = dict(job.served.model.predict(inputs)), job.request.rows
    for name, wanted in job.request.select.items():
        if outputs[name].shape != (rows, *job.served.signature.outputs[name].shape):
            raise BadRequest(
                f"select.{name}: it has shape {outputs[name].shape}, and not a row for each of "
                f"the request's {rows}; ask for all of it"
            )
        outputs[name] = _select(outputs[name], wanted, 0, rows)
    return outputs


def _select(rows: Array, wanted: Sparse, start: int, end: int) -> Array:
    offsets = wanted.offsets[start : end + 1]
    row_starts = np.arange(0, rows.size, rows.size // len(rows))
    flat = row_starts.repeat(offsets[1:] - offsets[:-1]) + wanted.indices[offsets[0] : offsets[-1]]
    return rows.take(flat)

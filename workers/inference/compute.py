"""One batch through a model, and its rows back to the requests that they came from."""

import logging
from collections.abc import Sequence

import numpy as np

from broker.wire import selections
from broker.wire.codec import Tensors
from broker.wire.errors import BadRequest, FleetError, ModelError, Split
from broker.wire.tensors import Array, encode_tensor
from workers.inference.jobs import Job, Part
from workers.models.runtimes.graph import Misfit

log = logging.getLogger(__name__)


def compute(parts: Sequence[Part]) -> Sequence[Tensors | FleetError]:
    """Each part's outputs. After a failure, halves are tried until the cause stands alone."""
    job, start, end = parts[0]
    try:
        return [_compute_whole(job)] if job.alone else _compute_batch(parts)
    except Exception as error:
        if len(parts) > 1:
            return [*compute(parts[: len(parts) // 2]), *compute(parts[len(parts) // 2 :])]
        if isinstance(error, Misfit) and end - start == job.rows:
            job.alone = True
            return [Split()] if job.request.merged else compute(parts)
        if isinstance(error, BadRequest | ModelError):  # it has been said in plain words
            return [error]
        log.debug("the model raised", exc_info=True)
        return [ModelError(f"the model raised {type(error).__name__}: {error}")]


def without_rows(job: Job, outputs: Tensors) -> list[str]:
    """The outputs whose first axis is not the request's rows."""
    served, rows = job.served, (job.layout.rows,)
    return [
        name
        for name, spec in served.signature.outputs.items()
        if name not in job.select
        and (spec.whole or name in served.whole_outputs or outputs[name].shape[:1] != rows)
    ]


def join(pieces: Sequence[Tensors]) -> Tensors | FleetError:
    """The outputs of a request that took several batches."""
    try:
        return {
            name: encode_tensor(np.concatenate([piece[name].to_array(name) for piece in pieces]))
            for name in pieces[0]
        }
    except ValueError:
        return ModelError("the model's outputs differ in shape between batches; send fewer rows")


def _compute_batch(parts: Sequence[Part]) -> list[Tensors]:
    served, rows, inputs, selects = parts[0][0].served, 0, [], False
    for job, start, end in parts:
        inputs.append((job.inputs, start, end))
        rows += end - start
        selects = selects or bool(job.select)
    places = _places(parts) if selects else {}
    outputs = served.predict_batch(served.codec.join(inputs, rows))
    results: list[Tensors] = [{} for _ in parts]
    for name, output in outputs.items():
        _share_out(name, output, places.get(name), parts, results)
    return results


def _places(parts: Sequence[Part]) -> dict[str, Array]:
    """By output, where the entries that are selected will lie in it."""
    wanted: dict[str, tuple[list[selections.Part], list[int]]] = {}
    at = 0
    for job, start, end in parts:
        for name, selection in job.select.items():
            pieces, rows = wanted.get(name) or wanted.setdefault(name, ([], []))
            pieces.append((selection, start, end))
            rows += range(at, at + end - start)
        at += end - start
    specs = parts[0][0].served.signature.outputs
    return {n: selections.places_in_batch(*wanted[n], n, specs[n].size or 0) for n in wanted}


def _share_out(
    name: str, output: Array, places: Array | None, parts: Sequence[Part], results: list[Tensors]
) -> None:
    """Each part gets its rows of the output, or its share of the selected entries."""
    chosen = output if places is None else output.take(places)
    at = chosen_at = 0
    for (job, start, end), result in zip(parts, results, strict=True):
        if places is not None and name in job.select:
            offsets = job.select[name].offsets
            own = chosen[chosen_at : (chosen_at := chosen_at + offsets[end] - offsets[start])]
        else:
            own = output[at : at + end - start]
        result[name] = encode_tensor(own)
        at += end - start


def _compute_whole(job: Job) -> Tensors:
    inputs = {name: array.copy() for name, array in job.served.codec.arrays(job.inputs).items()}
    rows, places = job.layout.rows, _places([(job, 0, job.layout.rows)])
    outputs: dict[str, Array] = dict(job.served.model.predict(inputs))
    for name in job.select:
        if outputs[name].shape != (rows, *job.served.signature.outputs[name].shape):
            raise BadRequest(
                f"select.{name}: it has shape {outputs[name].shape}, and not a row for each of "
                f"the request's {rows}; ask for all of it"
            )
        outputs[name] = outputs[name].take(places[name])
    return {name: encode_tensor(output) for name, output in outputs.items()}

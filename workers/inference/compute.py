"""One batch through a model, and its rows back to the requests that they came from."""

import logging
from collections.abc import Sequence

import numpy as np

from broker.wire import selections
from broker.wire.codec import Tensors
from broker.wire.errors import BadRequest, FleetError, ModelError, Split
from broker.wire.tensors import Array, Tensor, encode_tensor
from workers.inference.jobs import Job, Part
from workers.models.runtimes.cuda_driver import lasting_error
from workers.models.runtimes.graph import Misfit

log = logging.getLogger(__name__)

Results = Sequence[Tensors | FleetError]


class Computation:
    """A batch in three steps: joined when it is made, `run`, and shared out by `results`.

    Only `run` calls the model, so the other two can happen while it runs another batch.
    """

    __slots__ = ("_batch", "_everyones", "_others", "_outputs", "_results", "parts")

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self._batch: dict[str, Array] | Exception = {}
        self._results: Results | None = None
        if not parts[0][0].alone:
            try:
                self._batch = self._join()
            except Exception as error:
                self._batch = error

    def run(self) -> None:
        job = self.parts[0][0]
        try:
            if job.alone:
                self._results = [_compute_whole(job)]
            elif isinstance(self._batch, Exception):
                raise self._batch
            else:
                self._outputs = job.served.predict(self._batch, self._everyones)
                if job.served.gives_objects:  # which may not encode, and so need halving too
                    self._results = self._share()
        except Exception as error:
            if job.served.is_offloaded and (cause := lasting_error()):
                # Every later batch would fail too. As after any crash, others take what it held.
                raise RuntimeError(f"only a new process can use the GPU again: {cause}") from error
            self._results = _isolate(self.parts, error)

    def results(self) -> Results:
        """Each part's outputs."""
        return self._results or self._share()

    def _join(self) -> dict[str, Array]:
        parts = self.parts
        codec, rows, inputs = parts[0][0].served.codec, 0, []
        selected: dict[str, list[selections.Part]] = {}
        for job, start, end in parts:
            inputs.append((job.inputs, start, end))
            for name, selection in job.select.items():
                selected.setdefault(name, []).append((selection, start, end, rows))
            rows += end - start
        # What no part wants whole need not leave the runtime.
        self._everyones: dict[str, Array] = {}
        self._others: dict[str, Array] = {}
        for name, some in selected.items():
            places = selections.places_in_batch(some, name, codec.widths[name])
            (self._everyones if len(some) == len(parts) else self._others)[name] = places
        return codec.join(inputs, rows)

    def _share(self) -> list[Tensors]:
        parts, others = self.parts, self._others
        if len(parts) == 1:
            return [{name: encode_tensor(output) for name, output in self._outputs.items()}]
        results: list[Tensors] = [{} for _ in parts]
        for name, output in self._outputs.items():
            chosen = output.take(others[name]) if name in others else output
            at = chosen_at = 0
            for (job, start, end), result in zip(parts, results, strict=True):
                if name in job.select:
                    offsets = job.select[name].offsets
                    count = offsets[end] - offsets[start]
                    own = chosen[chosen_at : (chosen_at := chosen_at + count)]
                else:
                    own = output[at : at + end - start]
                result[name] = encode_tensor(own)
                at += end - start
        return results


def _compute(parts: Sequence[Part]) -> Results:
    computation = Computation(parts)
    computation.run()
    return computation.results()


def _isolate(parts: Sequence[Part], error: Exception) -> Results:
    """After a failure, halves are tried until the cause stands alone."""
    if len(parts) > 1:
        return [*_compute(parts[: len(parts) // 2]), *_compute(parts[len(parts) // 2 :])]
    [(job, start, end)] = parts
    if isinstance(error, Misfit) and end - start == job.rows:
        job.alone = True
        return [Split()] if job.request.merged else _compute(parts)
    if isinstance(error, BadRequest | ModelError):  # it has been said in plain words
        return [error]
    log.debug("the model raised", exc_info=error)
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
    outputs = {}
    for name in pieces[0]:
        tensors = [piece[name] for piece in pieces]
        if len({tensor.shape[1:] for tensor in tensors}) > 1:
            return ModelError(
                "the model's outputs differ in shape between batches; send fewer rows"
            )
        if type((first := tensors[0]).data) is bytes:
            shape = (sum([tensor.shape[0] for tensor in tensors]), *first.shape[1:])
            outputs[name] = Tensor(first.dtype, shape, b"".join([t.data for t in tensors]))
        else:  # one piece may be of text, and the next of bytes
            outputs[name] = encode_tensor(np.concatenate([t.to_array(name) for t in tensors]))
    return outputs


def _compute_whole(job: Job) -> Tensors:
    inputs = {name: array.copy() for name, array in job.served.codec.arrays(job.inputs).items()}
    rows, widths = job.layout.rows, job.served.codec.widths
    places = {
        name: selections.places_in_batch([(selection, 0, rows, 0)], name, widths[name])
        for name, selection in job.select.items()
    }
    outputs: dict[str, Array] = dict(job.served.model.predict(inputs))
    for name in job.select:
        if outputs[name].shape != (rows, *job.served.signature.outputs[name].shape):
            raise BadRequest(
                f"select.{name}: it has shape {outputs[name].shape}, and not a row for each of "
                f"the request's {rows}; ask for all of it"
            )
        outputs[name] = outputs[name].take(places[name])
    return {name: encode_tensor(output) for name, output in outputs.items()}

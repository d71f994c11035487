"""A user's graph, which must give each request what its runtime gives for that request alone."""

import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from broker.wire.errors import BadRequest, FleetError, ModelError
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import NUMERIC, Array
from workers.models.failures import blaming, one_line
from workers.models.model import Model
from workers.models.rows.facts import Shape
from workers.models.rows.nodes import Verdict
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.padding import Padding, pad, padded_sizes
from workers.models.samples import is_plain, sample_batch

log = logging.getLogger(__name__)

GPU_MAX_BATCH = 1024
_LONG_BATCH = 0.25  # seconds: a larger one gains nothing, and costs memory
_TIMINGS = 3  # the first may set up the gather, and any may wait for another user of the GPU
_BROKEN_GPU = re.compile(  # as the runtimes say it; their kinds of error tell nothing
    r"\b(DNN|BLAS)\b|CU(DA|DNN|BLAS)\w*( failure|_STATUS|_ERROR)|libdevice|JIT compilation|OOM when"
)
_PROBED_ROWS = 3
_ROUNDING = 1e-2  # of an output's largest number: ample for float16, and far below a mix-up

Selected = tuple[tuple[int, ...], Array]
"""An output's shape, and all of it or its selected entries."""


class Misfit(ModelError):
    """A batch's result cannot be shared out by rows."""


def spec_of(name: str, dtype: str, shape: Shape, *, binary: bool = False) -> TensorSpec:
    """A first axis of any length, or of 1, is taken for the rows."""
    if dtype not in (*NUMERIC, "str"):
        raise ModelError(
            f"{name!r} is of type {dtype}, and only tensors of booleans, integers, floats and text "
            "travel; make it such a tensor in the graph, or wrap the file in a Model class"
        )
    if shape and shape[0] in (-1, 1):
        return TensorSpec(dtype, tuple(shape[1:]), binary=binary)
    return TensorSpec(dtype, tuple(shape or ()), whole=True, any_rank=shape is None, binary=binary)


class GraphModel(Model):
    """A subclass has `run`. `one_row` names the inputs whose first axis the file fixes at 1."""

    device = "cpu"
    patience = 0
    """As `Padding` has it."""

    def __init__(self, signature: Signature, verdict: Verdict, one_row: Sequence[str] = ()) -> None:
        self.signature, self.inputs, self.outputs = signature, signature.inputs, signature.outputs
        self._one_row, (why_alone, self._has_state) = one_row, verdict
        if one_row and len(one_row) < len(self.inputs):
            why_alone = f"{one_row[0]!r} takes one row at a time, and other inputs take several"
        elif one_row and not self._has_state:  # each row is then a call of its own
            varying = [name for name, spec in self.outputs.items() if spec.size is None]
            why_alone = f"the shape of {varying[0]!r} may differ by row" if varying else None
        self.why_alone = why_alone
        """Why its rows are not known to be independent, unless they are."""
        self.whole_outputs: frozenset[str] = frozenset()
        """Those whose first axis is not the rows, though it may happen to be as long."""
        self._gpu: RuntimeOptions | None = None
        self._padding: Padding | None = None

    def use_gpu(self, options: RuntimeOptions) -> None:
        """Before `setup`, which then pads its batches if that can change no answer."""
        self.device, self._gpu = "cuda", options
        self.runtime += "+cuda"

    @property
    def is_padded(self) -> bool:
        return self._padding is not None

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        """One call of the runtime, with the outputs in the signature's order."""
        raise NotImplementedError

    def run_padded(
        self, inputs: Mapping[str, Array], places: Mapping[str, Array]
    ) -> Sequence[Selected]:
        """`run` for one of a few sizes. A subclass takes `places` before they leave the GPU."""
        pairs = zip(self.outputs, self.run(inputs), strict=True)
        return [(out.shape, out.take(places[n]) if n in places else out) for n, out in pairs]

    def setup(self) -> None:
        """Warm it on made-up rows, which can refute what the graph seemed to show.

        It may fairly refuse them: a file says nothing of the values that it expects. A graph with
        state is left as it was loaded.
        """
        for batch, outputs in () if self._has_state else self._trials():
            rows = (self.signature.rows_in(batch),)
            self.whole_outputs |= {name for name, out in outputs.items() if out.shape[:1] != rows}
            self.why_alone = self.why_alone or self._refute(batch, outputs)
        self.batched = self.why_alone is None
        specs = (*self.inputs.values(), *self.outputs.values())
        has_rows = self.batched and not self._one_row and not any(spec.whole for spec in specs)
        is_regular = has_rows and is_plain(self.inputs) and is_plain(self.outputs)
        if is_regular and (options := self._gpu) and options.batching != "off":
            try:
                self.warm(options.max_batch)
            except FleetError as error:
                if _BROKEN_GPU.search(str(error.__cause__)):
                    raise
                log.warning("it is not warm, as it fails on made-up rows: %s", error)

    def warm(self, max_batch: int | None) -> None:
        """Run each size once, which no request should wait for. Some may be too large."""
        sizes, row = padded_sizes(max_batch or GPU_MAX_BATCH), sample_batch(self.inputs, 1)
        self._padding, self.max_batch = Padding(sizes, self.patience), sizes[-1]
        for at, size in enumerate(sizes):
            try:
                self._predict_padded(batch := pad(row, size), {})
                is_long = all(self.seconds_for(batch) > _LONG_BATCH for _ in range(_TIMINGS))
            except FleetError as error:
                if not at:
                    raise
                log.warning("batches stop at %d rows, as %d fail: %s", sizes[at - 1], size, error)
                break
            self.max_batch = size
            if is_long and not max_batch:
                break
        self._padding = Padding([size for size in sizes if size <= self.max_batch], self.patience)

    def seconds_for(self, batch: dict[str, Array]) -> float:
        """With next to nothing copied back."""
        began = time.monotonic()
        self.predict_selected(batch, dict.fromkeys(self.outputs, np.zeros(1, np.intp)))
        return time.monotonic() - began

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        if self._padding:
            with suppress(Misfit):
                if outputs := self._predict_padded(batch, {}):
                    return outputs
        try:
            several = any(len(batch[name]) > 1 for name in self._one_row)
            by_row = several and self.signature.rows_in(batch)
            results = self._row_by_row(batch) if by_row else self.run(batch)
        except FleetError:
            raise
        except Exception as error:
            raise ModelError(f"{self.runtime} raised {one_line(error)}") from error
        return dict(zip(self.outputs, results, strict=True))

    def predict_batch(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        """For results that will be shared out by rows. No runtime holds a file to its word."""
        outputs, rows = self.predict(batch), self.signature.rows_in(batch)
        if misfit := self._misfit([output.shape for output in outputs.values()], rows):
            raise Misfit(f"{misfit}; serve it with --batching off")
        return outputs

    def predict_selected(
        self, batch: dict[str, Array], places: Mapping[str, Array]
    ) -> Mapping[str, Array]:
        if outputs := self._predict_padded(batch, places):
            return outputs
        whole = self.predict_batch(batch)
        return {n: out.take(places[n]) if n in places else out for n, out in whole.items()}

    def _predict_padded(
        self, batch: dict[str, Array], places: Mapping[str, Array]
    ) -> dict[str, Array] | None:
        """None for a batch that cannot be padded."""
        if not (padding := self._padding) or batch.keys() != self.inputs.keys():
            return None
        if not 0 < (rows := self.signature.rows_in(batch)) <= padding.sizes[-1]:
            return None
        size = padding.size_for(rows)
        with blaming(f"{self.runtime} failed"):
            results = self.run_padded(pad(batch, size), places)
        if misfit := self._misfit([shape for shape, _ in results], size):
            raise Misfit(f"{misfit}; serve it with --batching off")
        pairs = zip(self.outputs, results, strict=True)
        return {name: out if name in places else out[:rows] for name, (_, out) in pairs}

    def _misfit(self, shapes: Sequence[tuple[int, ...]], rows: int) -> str | None:
        for (name, spec), shape in zip(self.outputs.items(), shapes, strict=True):
            if shape[:1] != (rows,) or not spec.fits(shape[1:]):
                return f"{name!r} is declared as {spec}, and {rows} rows gave shape {shape}"
        return None

    def _row_by_row(self, batch: dict[str, Array]) -> list[Array]:
        rows = range(self.signature.rows_in(batch))
        answers = [self.run(self._row(batch, row)) for row in rows]
        joined = []
        for (name, spec), parts in zip(
            self.outputs.items(), zip(*answers, strict=True), strict=True
        ):
            if spec.whole or {part.shape for part in parts} != {(1, *parts[0].shape[1:])}:
                raise BadRequest(
                    f"the model takes one row at a time, and its {name!r} for these rows cannot "
                    "be stacked; send each row as a request of its own"
                )
            joined.append(np.concatenate(parts))
        return joined

    def _row(self, batch: Mapping[str, Array], row: int) -> dict[str, Array]:
        specs = self.signature.accepted
        return {name: a if specs[name].whole else a[row : row + 1] for name, a in batch.items()}

    def _trials(self) -> Iterator[tuple[dict[str, Array], Mapping[str, Array]]]:
        varied = sample_batch(self.inputs, 1 if self._one_row else _PROBED_ROWS)
        blank = {name: a if a.dtype == object else np.zeros_like(a) for name, a in varied.items()}
        for batch in (varied, self._row(blank, 0)):
            with suppress(FleetError):
                yield batch, self.predict(batch)

    def _refute(self, batch: dict[str, Array], outputs: Mapping[str, Array]) -> str | None:
        rows = self.signature.rows_in(batch)
        if misfit := self._misfit([output.shape for output in outputs.values()], rows):
            return misfit
        for row in range(1, rows):
            try:
                alone = self.predict(self._row(batch, row))
            except FleetError:
                return "it refuses a row that it takes among others"
            for name, output in alone.items():
                if not _alike(output, outputs[name][row : row + 1]):
                    return f"a row's {name!r} changed with the rows beside it"
        return None


def _alike(one: Array, other: Array) -> bool:
    """Integers and text are left out: rounding can tip a choice between near equals."""
    if one.shape != other.shape or one.dtype.kind != "f":
        return one.shape == other.shape
    scale = np.abs(one[np.isfinite(one)]).max(initial=1)
    return np.allclose(one, other, rtol=0, atol=_ROUNDING * scale, equal_nan=True)

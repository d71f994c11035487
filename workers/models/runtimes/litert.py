"""A LiteRT model, run on interpreters of a few fixed batch sizes."""

import threading
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from broker.wire.errors import ModelError
from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.model import Model, Predict
from workers.models.runtimes.noise import without_chatter
from workers.models.samples import sample_batch

if TYPE_CHECKING:
    from workers.models.runtimes.pairs import Pairs

_LONG_CALL = 1e-3  # seconds: beside this, a call's fixed cost is nothing
_WORTH_THREADS = 4e-4  # seconds: a shorter call loses more by waking threads than it gains
_WORTH_DOUBLING = 0.85  # of the time a row
_CUT = 5e-6  # seconds: slicing a batch's inputs and outputs
_PAUSE = 5e-3  # seconds between interpreters, since making one holds the GIL for a millisecond
_TIMINGS = 3
_announced = threading.Event()  # LiteRT announces its delegate once in a process
_TOLERANCE = 1e-4
_VERIFIED_ROWS = 3


class Program(NamedTuple):
    """What an interpreter runs, and what then finishes one of its outputs."""

    content: bytes
    signature: Signature
    pairs: "Pairs | None" = None


@dataclass
class Tuning:
    """What timing has found out about a graph, which holds for all its versions.

    For each size of interpreter, a power of two: its threads, and a call's seconds on one thread.
    """

    threads: dict[int, int] = field(default_factory=dict)
    seconds: dict[int, float] = field(default_factory=dict)
    _routes: dict[int, list[int]] = field(default_factory=dict)

    @property
    def row_seconds(self) -> float:
        return max(min(seconds / rows for rows, seconds in self.seconds.items()), 1e-9)

    def route(self, rows: int) -> list[int]:
        """The sizes that run `rows` soonest. The last may be larger than what is left for it."""
        if rows not in self._routes:
            largest = max(self.seconds)
            whole, rest = divmod(rows, largest)
            self._routes[rows] = [largest] * whole + self._cheapest(rest)
        return self._routes[rows]

    def _cheapest(self, rows: int) -> list[int]:
        if not rows:
            return []
        below = 1 << rows.bit_length() - 1
        cut = [below, *self._cheapest(rows - below)]
        cost = sum(self.seconds[size] + _CUT for size in cut)
        return [2 * below] if rows > below and self.seconds[2 * below] < cost else cut


class LiteRTModel(Model):
    """Resizing an interpreter is slow, so 13 rows run as 8, 4 and 1, or as 16 if that is sooner.

    The file's inputs and outputs are in the order of `signature`. `plan` is that of an earlier
    model with the same graph, threads and `max_batch`, and saves timing them again.
    `pairs` have been cut from the file already.
    """

    runtime, device = "litert", "cpu"

    def __init__(
        self,
        content: bytes,
        signature: Signature,
        threads: int = 1,
        max_batch: int | None = None,
        *,
        plan: Tuning | None = None,
        pairs: "Pairs | None" = None,
    ) -> None:
        from workers.models.runtimes.pairs import cut_pairs  # other runtimes' workers lack LiteRT

        self.content, self.threads = content, threads
        content, pairs = (content, pairs) if pairs else cut_pairs(content)
        self.program = Program(content, signature, pairs)
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self.max_batch = max_batch or self.max_batch
        self.plan = plan or _make_plan(self.program, threads, self.max_batch)
        self._first_input = next(iter(self.inputs))
        sample = sample_batch(self.inputs, max(self.plan.threads))
        self._runners: dict[int, Runner] = {}
        for rows, count in self.plan.threads.items():
            if plan:  # so an earlier version is serving, and needs the GIL
                time.sleep(_PAUSE)
            part = {name: array[:rows] for name, array in sample.items()}
            self._runners[rows] = Runner(self.program, part, count)

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        rows = len(batch[self._first_input])
        if runner := self._runners.get(rows):
            return runner.run(batch)
        return self.predict_selected(batch, {})

    def predict_selected(
        self, batch: dict[str, Array], places: Mapping[str, Array]
    ) -> Mapping[str, Array]:
        """places: for some outputs, the only entries to copy out, as flat indices row by row."""
        rows, start = len(batch[self._first_input]), 0
        outputs: dict[str, Array] = {}
        for size in self.plan.route(rows):
            self._runners[size].run_part(batch, start, rows, places, outputs)
            start += size
        return outputs


def _make_plan(program: Program, threads: int, max_batch: int) -> Tuning:
    """Each size holds a copy of the weights, so stop doubling as soon as it stops paying."""
    plan, rows, before = Tuning(), 1, float("inf")
    while rows <= max_batch:
        runner = Runner(program, sample_batch(program.signature.inputs, rows))
        seconds = plan.seconds[rows] = runner.time()
        plan.threads[rows] = threads if seconds > _WORTH_THREADS else 1
        if seconds > _LONG_CALL * threads and seconds / rows > _WORTH_DOUBLING * before:
            break
        rows, before = rows * 2, seconds / rows
    return plan


class Runner:
    """One warm interpreter for exactly as many rows as `sample` has."""

    def __init__(self, program: Program, sample: dict[str, Array], threads: int = 1) -> None:
        from ai_edge_litert.interpreter import Interpreter

        content, signature, self._pairs = program
        self._sample, self._rows = sample, np.arange(len(next(iter(sample.values()))))
        with nullcontext() if _announced.is_set() else without_chatter():
            interpreter = Interpreter(model_content=content, num_threads=threads)
            inputs = [detail["index"] for detail in interpreter.get_input_details()]
            outputs = [detail["index"] for detail in interpreter.get_output_details()]
            self._inputs = list(zip(signature.inputs, inputs, strict=True))
            self._outputs = list(zip(signature.outputs, outputs, strict=False))
            for name, index in self._inputs:
                interpreter.resize_tensor_input(index, sample[name].shape)
            interpreter.allocate_tensors()
        _announced.set()
        self._set, self._get = interpreter.set_tensor, interpreter.get_tensor
        self._invoke = interpreter.invoke
        # The interpreter refuses to run while a view lives, so each is made where it is used.
        self._views = list(map(interpreter.tensor, outputs))
        self._paired = self._pairs and self._outputs[self._pairs.output][0]
        self.extremes(self._sample)

    def run(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        for name, index in self._inputs:
            self._set(index, batch[name])
        self._invoke()
        outputs = {}
        for name, index in self._outputs:
            outputs[name] = self._get(index)
        if self._pairs and self._paired:
            outputs[self._paired] = self._pairs.whole(outputs[self._paired], *self._features())
        return outputs

    def extremes(self, batch: Mapping[str, Array]) -> list[tuple[float, float]]:
        """For each of the graph's own outputs, the range that holds its entries and 0."""
        for name, index in self._inputs:
            self._set(index, batch[name])
        self._invoke()
        return [(view().min(initial=0), view().max(initial=0)) for view in self._views]

    def run_part(
        self,
        batch: Mapping[str, Array],
        start: int,
        rows: int,
        places: Mapping[str, Array],
        outputs: dict[str, Array],
    ) -> None:
        """Compute from row `start` of the batch's `rows` on, straight into `outputs`.

        The last row fills any spare places: another might be one that the model refuses.
        """
        end = start + len(self._rows)
        for name, index in self._inputs:
            part = batch[name][start:end]
            self._set(index, part.take(self._rows, 0, None, "clip") if end > rows else part)
        self._invoke()
        for (name, _), view in zip(self._outputs, self._views, strict=False):
            own, wanted, pairs = view(), places.get(name), name == self._paired and self._pairs
            if pairs and wanted is None:
                own = pairs.whole(own, *self._features())
            if not start:
                shape = (rows, *own.shape[1:]) if wanted is None else wanted.shape
                outputs[name] = np.empty(shape, own.dtype)
            if wanted is None:
                outputs[name][start:end] = own[: rows - start]
            else:  # they are in the order of their rows, which is all that this search needs
                first = own.size // len(own) * start
                low, high = wanted.searchsorted(first), wanted.searchsorted(first + own.size)
                here = wanted[low:high] - first
                outputs[name][low:high] = (
                    pairs.take(here, own, *self._features()) if pairs else own.take(here)
                )

    def _features(self) -> tuple[Array, Array]:
        return self._views[-2](), self._views[-1]()

    def time(self) -> float:
        """The CPU time of one call, which other work on the machine hardly disturbs."""
        timings: list[float] = []
        while len(timings) < _TIMINGS and sum(timings) < 10 * _LONG_CALL:
            start = time.thread_time()
            self._invoke()
            timings.append(time.thread_time() - start)
        return min(timings)


def verify(model: Model, reference: Predict, whose: str, what: str = "LiteRT") -> None:
    """No model is used before it has given a reference's outputs on made-up rows."""
    batch = sample_batch(model.inputs, _VERIFIED_ROWS)
    outputs = model.predict(batch)
    for name, wanted in reference(batch).items():
        got = outputs[name]
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise ModelError(f"{what} gives {name!r} as {got.dtype} {got.shape}, unlike {whose}")
        # Rounding grows with the largest number in play, and made-up inputs can make it large.
        scale = max(1.0, float(np.abs(wanted.astype(float)).max()))
        if not np.allclose(got, wanted, rtol=0, atol=_TOLERANCE * scale):
            gap = np.abs(got.astype(float) - wanted).max()
            raise ModelError(f"{what}'s {name!r} differs from {whose}'s by {gap:.2g}")

"""Answers for `approximate` requests: in int8 or float16, while that is both faster and faithful.

Each version answers in float32 until a thread has compared the two on rows of recent requests; int8
is calibrated on others. It compares again now and then, since the rows change.
"""

import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.model import Model, Predict, predict_selected
from workers.models.runtimes.faithfulness import unfaithfulness
from workers.models.runtimes.finite import WhileFinite
from workers.models.runtimes.litert import LiteRTModel, Program, Runner, Tuning
from workers.models.runtimes.padding import pad
from workers.models.runtimes.traced import TensorFlowModel

log = logging.getLogger(__name__)

_WORTH_IT = 0.85  # of float32's time
_ROWS_AT_ONCE = 16
_MOST_ROWS, _MOST_BYTES = 24 * _ROWS_AT_ONCE, 16 << 20
_CHECK_SECONDS, _CHECK_SHARE = 30.0, 0.02  # at most so often, and so much of the time
_TIMINGS = 5
_BATCH_SECONDS, _LARGEST_BATCH = 0.025, 512  # in float32

Exact = TypeVar("Exact", bound=Model)


class Approximator:
    """For the versions of one model."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calibrations: dict[str, Calibration] = {}

    def of(self, model: Model, graph: str = "") -> Model | None:
        """What answers in its place, if anything could. `graph` is equal for like versions."""
        if isinstance(model, WhileFinite):
            fast = self.of(model.fast, graph)
            return fast and WhileFinite(fast, model.exact)
        if isinstance(model, LiteRTModel):
            return Int8Model(model, self._calibration(graph, model.program.signature))
        if isinstance(model, TensorFlowModel) and model.is_padded and model.in_float16:
            return Float16Model(model, self._calibration(graph, model.signature))
        return None

    def _calibration(self, graph: str, signature: Signature) -> "Calibration":
        if graph not in self._calibrations:
            self._calibrations[graph] = Calibration(self._name, signature)
        return self._calibrations[graph]


class Row(NamedTuple):
    """moves: those of the policy that were selected, if any were."""

    inputs: dict[str, Array]
    moves: Array | None


class Calibration:
    """What the versions of one graph share: recent rows, and what timing has found."""

    def __init__(self, name: str, signature: Signature) -> None:
        self.name, self._policy = name, signature.policy_output
        self._width = (signature.outputs[self._policy].size or 0) if self._policy else 0
        fitting = _MOST_BYTES // sum(spec.row_bytes for spec in signature.inputs.values())
        self.wanted = min(_MOST_ROWS, max(3, fitting // _ROWS_AT_ONCE) * _ROWS_AT_ONCE)
        self.rows: deque[Row] = deque(maxlen=self.wanted)
        self.turn = threading.Lock()
        self.span: int | None = None
        self.plan: Tuning | None = None
        self.is_timed, self.hopeless, self.said = False, False, ""

    def note(self, batch: Mapping[str, Array], places: Mapping[str, Array]) -> None:
        """One row of each batch, whose rows are often much alike."""
        at, moves = random.randrange(len(next(iter(batch.values())))), None
        if self._policy and self._policy in places:  # which are in the order of their rows
            wanted, first = places[self._policy], at * self._width
            low, high = wanted.searchsorted(first), wanted.searchsorted(first + self._width)
            moves = wanted[low:high] - first
        self.rows.append(Row({name: array[at].copy() for name, array in batch.items()}, moves))


class ApproximateModel(Model, Generic[Exact]):
    """A subclass has a `precision`, and `_choose`."""

    precision: str

    def __init__(self, exact: Exact, calibration: Calibration) -> None:
        self.inputs, self.outputs = exact.inputs, exact.outputs
        self.max_batch, self.device = exact.max_batch, exact.device
        self._exact, self._calibration = exact, calibration
        self._answering, self.runtime = exact, exact.runtime
        self._next_check = 0.0

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        return self.predict_selected(batch, {})

    def predict_selected(
        self, batch: dict[str, Array], places: Mapping[str, Array]
    ) -> Mapping[str, Array]:
        if not (calibration := self._calibration).hopeless:
            calibration.note(batch, places)
            # Checks that queued would each keep a version alive, and hold up the exit.
            is_due = time.monotonic() >= self._next_check and not calibration.turn.locked()
            if is_due and len(calibration.rows) == calibration.wanted:
                self._next_check, rows = math.inf, list(calibration.rows)
                # No daemon, since an exit in the midst of a native call would crash.
                threading.Thread(target=self.check, args=(rows,), daemon=False).start()
        outputs = predict_selected(answering := self._answering, batch, places)
        if answering is not self._exact and self._has_overflowed(outputs):
            return predict_selected(self._exact, batch, places)
        return outputs

    def check(self, rows: Sequence[Row]) -> None:
        """Settle what answers from now on. It uses no interpreter that is serving."""
        calibration, precision = self._calibration, self.precision
        with calibration.turn, np.errstate(all="ignore"):
            began = time.monotonic()
            try:
                reason = self._choose(rows)
            except Exception as error:  # whatever the runtime makes of this graph, float32 answers
                calibration.hopeless, reason = True, f"{precision} fails: {error}"
            if reason:
                self._answering = self._exact
            self.runtime = self._exact.runtime + ("" if reason else f"+{precision}")
            outcome = reason.partition(":")[0] if reason else precision
            if outcome != calibration.said:
                calibration.said, how = outcome, f"float32; {reason}" if reason else precision
                log.info("%s: approximate requests run in %s", calibration.name, how)
            spent = time.monotonic() - began
            self._next_check = time.monotonic() + max(_CHECK_SECONDS, spent / _CHECK_SHARE)

    def _choose(self, rows: Sequence[Row]) -> str | None:
        """Take up the lower precision, or say why not."""
        raise NotImplementedError

    def _has_overflowed(self, outputs: Mapping[str, Array]) -> bool:
        return False

    def _why_too_slow(self, share: float) -> str | None:
        """share: of float32's time."""
        if share <= _WORTH_IT:
            return None
        self._calibration.hopeless = True
        return f"{self.precision} is too slow here: it takes {share:.2f} of the time"


class Float16Model(ApproximateModel[TensorFlowModel]):
    """On a GPU. It overflows at 65,504, so a batch that is not finite runs again in float32."""

    precision, is_padded = "float16", True
    _rough: TensorFlowModel | None = None

    def _has_overflowed(self, outputs: Mapping[str, Array]) -> bool:
        return not all(np.isfinite(output).all() for output in outputs.values())

    def _choose(self, rows: Sequence[Row]) -> str | None:
        exact, calibration = self._exact, self._calibration
        if not (rough := self._rough):
            assert exact.in_float16
            (rough := exact.in_float16()).warm(exact.max_batch)
            self._rough = rough
        if not calibration.is_timed:
            full = pad(next(_batches(rows)), exact.max_batch)
            usual, seconds = _least([partial(model.seconds_for, full) for model in (exact, rough)])
            if reason := self._why_too_slow(seconds / usual):
                return reason
            calibration.is_timed = True
        wanted, got = (_answers(model.predict, rows) for model in (exact, rough))
        if any((np.isfinite(wanted[name]) > np.isfinite(got[name])).any() for name in wanted):
            return "float16 overflows"
        if reason := unfaithfulness(exact.signature, wanted, got, [row.moves for row in rows]):
            return f"float16 is not faithful: {reason}"
        self._answering = rough
        return None


class Int8Model(ApproximateModel[LiteRTModel]):
    precision = "int8"

    def __init__(self, exact: LiteRTModel, calibration: Calibration) -> None:
        super().__init__(exact, calibration)
        # Cheap rows come in larger batches, whose own cost would else be as much as theirs.
        fitting = int(_BATCH_SECONDS / exact.plan.row_seconds)
        self.max_batch = max(exact.max_batch, min(fitting, _LARGEST_BATCH))

    def _choose(self, rows: Sequence[Row]) -> str | None:
        from workers.models.runtimes.int8 import Quantizer  # other runtimes' workers lack LiteRT

        exact, calibration = self._exact.program, self._calibration
        held_out = rows[::3]
        wanted = _outputs(exact, held_out)

        def why_unfaithful(program: Program) -> str | None:
            moves = [row.moves for row in held_out]
            return unfaithfulness(exact.signature, wanted, _outputs(program, held_out), moves)

        if self._answering is not self._exact and not why_unfaithful(self._answering.program):
            return None
        quantizer = Quantizer(exact.content)
        if not quantizer.activations:
            calibration.hopeless = True
            return "it has no layer that int8 would speed up"
        ranges = _ranges(Program(quantizer.observer(), exact.signature), [*rows[1::3], *rows[2::3]])
        if not np.isfinite(ranges).all():
            return "some recent rows give NaN or an infinity"

        def quantized(span: int) -> Program:
            return exact._replace(content=quantizer.write(ranges, span))

        if calibration.span is None:
            spans = quantizer.spans()
            usual, *seconds = _seconds([exact, *map(quantized, spans)], next(_batches(rows)))
            if reason := self._why_too_slow(min(seconds) / usual):
                return reason
            calibration.span = spans[seconds.index(min(seconds))]
        if reason := why_unfaithful(program := quantized(calibration.span)):
            return f"int8 is not faithful: {reason}"
        self._answering = LiteRTModel(
            *program[:2],
            self._exact.threads,
            self._exact.max_batch,
            plan=calibration.plan,
            pairs=exact.pairs,
        )
        calibration.plan = self._answering.plan
        return None


def _batches(rows: Sequence[Row]) -> Iterator[dict[str, Array]]:
    """All of one size: the last is filled from the first rows."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = [rows[at % len(rows)].inputs for at in range(start, start + _ROWS_AT_ONCE)]
        yield {name: np.array([row[name] for row in some]) for name in some[0]}


def _outputs(program: Program, rows: Sequence[Row]) -> dict[str, Array]:
    return _answers(Runner(program, next(_batches(rows))).run, rows)


def _answers(predict: Predict, rows: Sequence[Row]) -> dict[str, Array]:
    answers = list(map(predict, _batches(rows)))
    return {name: np.concatenate([a[name] for a in answers])[: len(rows)] for name in answers[0]}


def _ranges(observer: Program, rows: Sequence[Row]) -> list[tuple[float, float]]:
    seen = np.array([*map(Runner(observer, next(_batches(rows))).extremes, _batches(rows))])
    return list(zip(seen.min(axis=(0, 2)).tolist(), seen.max(axis=(0, 2)).tolist(), strict=True))


def _seconds(programs: Sequence[Program], batch: dict[str, Array]) -> list[float]:
    return _least([Runner(program, batch).time for program in programs])


def _least(timers: Sequence[Callable[[], float]]) -> list[float]:
    """In turns, so that a change in the machine's load falls on all."""
    rounds = [[timer() for timer in timers] for _ in range(_TIMINGS)]
    return list(map(min, zip(*rounds, strict=True)))

"""Answers for `approximate` requests: in int8, while that is both faster and faithful.

Each version answers in float32 until a thread has calibrated it on some rows of recent requests,
and has compared the two on others. It compares again now and then, since the rows change.
"""

import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.model import Model
from workers.models.runtimes.finite import WhileFinite
from workers.models.runtimes.litert import LiteRTModel, Program, Runner, Tuning
from workers.models.softmax import as_logits, ends_in_softmax

log = logging.getLogger(__name__)

MOST_DIVERGENCE = 0.01
"""Of the policy from float32's, in nats: the mean Kullback-Leibler, over the moves asked for."""
MOST_ERROR = 0.1
"""Of any other output: the root mean square, each entry's as a share of how much it varies."""
_WORTH_IT = 0.85  # of float32's time
_ROWS_AT_ONCE = 16
_MOST_ROWS, _MOST_BYTES = 24 * _ROWS_AT_ONCE, 16 << 20
_CHECK_SECONDS, _CHECK_SHARE = 30.0, 0.02  # at most so often, and so much of the time
_TIMINGS = 5
_BATCH_SECONDS, _LARGEST_BATCH = 0.025, 512  # in float32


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
        if not isinstance(model, LiteRTModel):
            return None
        if graph not in self._calibrations:
            self._calibrations[graph] = Calibration(self._name, model.program.signature)
        return ApproximateModel(model, self._calibrations[graph])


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
        self.hopeless, self.said = False, ""

    def note(self, batch: Mapping[str, Array], places: Mapping[str, Array]) -> None:
        """One row of each batch, whose rows are often much alike."""
        at, moves = random.randrange(len(next(iter(batch.values())))), None
        if self._policy and self._policy in places:  # which are in the order of their rows
            wanted, first = places[self._policy], at * self._width
            low, high = wanted.searchsorted(first), wanted.searchsorted(first + self._width)
            moves = wanted[low:high] - first
        self.rows.append(Row({name: array[at].copy() for name, array in batch.items()}, moves))


class ApproximateModel(Model):
    def __init__(self, exact: LiteRTModel, calibration: Calibration) -> None:
        self.inputs, self.outputs = exact.inputs, exact.outputs
        # Cheap rows come in larger batches, whose own cost would else be as much as theirs.
        fitting = int(_BATCH_SECONDS / exact.plan.row_seconds)
        self.max_batch = max(exact.max_batch, min(fitting, _LARGEST_BATCH))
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
        return self._answering.predict_selected(batch, places)

    def check(self, rows: Sequence[Row]) -> None:
        """Settle what answers from now on. It uses no interpreter that is serving."""
        calibration = self._calibration
        with calibration.turn, np.errstate(all="ignore"):
            began = time.monotonic()
            try:
                reason = self._choose(rows)
            except Exception as error:  # whatever LiteRT makes of this graph, float32 answers
                calibration.hopeless, reason = True, f"int8 fails: {error}"
            if reason:
                self._answering = self._exact
            self.runtime = self._exact.runtime + ("" if reason else "+int8")
            outcome = reason.partition(":")[0] if reason else "int8"
            if outcome != calibration.said:
                calibration.said, how = outcome, f"float32; {reason}" if reason else "int8"
                log.info("%s: approximate requests run in %s", calibration.name, how)
            spent = time.monotonic() - began
            self._next_check = time.monotonic() + max(_CHECK_SECONDS, spent / _CHECK_SHARE)

    def _choose(self, rows: Sequence[Row]) -> str | None:
        """Take up int8, or say why not."""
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
            if min(seconds) > _WORTH_IT * usual:
                calibration.hopeless = True
                return f"int8 is too slow here: it takes {min(seconds) / usual:.2f} of the time"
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


def _batches(rows: Sequence[Row]) -> Iterator[dict[str, Array]]:
    """All of one size: the last is filled from the first rows."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = [rows[at % len(rows)].inputs for at in range(start, start + _ROWS_AT_ONCE)]
        yield {name: np.array([row[name] for row in some]) for name in some[0]}


def _outputs(program: Program, rows: Sequence[Row]) -> dict[str, Array]:
    answers = list(map(Runner(program, next(_batches(rows))).run, _batches(rows)))
    return {name: np.concatenate([a[name] for a in answers])[: len(rows)] for name in answers[0]}


def _ranges(observer: Program, rows: Sequence[Row]) -> list[tuple[float, float]]:
    seen = np.array([*map(Runner(observer, next(_batches(rows))).extremes, _batches(rows))])
    return list(zip(seen.min(axis=(0, 2)).tolist(), seen.max(axis=(0, 2)).tolist(), strict=True))


def _seconds(programs: Sequence[Program], batch: dict[str, Array]) -> list[float]:
    """In turns, so that a change in the machine's load falls on all."""
    runners = [Runner(program, batch) for program in programs]
    rounds = [[runner.time() for runner in runners] for _ in range(_TIMINGS)]
    return list(map(min, zip(*rounds, strict=True)))

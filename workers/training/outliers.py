"""Which episodes would spoil training, and why.

Size alone is no fault: a rare jackpot looks just like a slip. So a number is judged beside those
of recent episodes, and by what the network can do with it.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from broker.wire.episodes import CheckedEpisode
from broker.wire.errors import ModelError
from broker.wire.tensors import Array
from workers.training.algorithm import OTHER_RETURNS, Algorithm
from workers.training.alphazero import AlphaZero
from workers.training.probe import Probe
from workers.training.reinforce import Reinforce

_RECENT = 2_000  # episodes
_USUAL = 0.9  # a size that a tenth of them reach is no outlier
# How many times the usual size a number may be.
_INPUT_RATIO = 30  # batch norm's variance follows the square
_BOUNDED_RATIO, _UNBOUNDED_RATIO = 10, 1e6
_OWN_LOSS_RATIO = 100  # a user's loss may scale its targets
_LARGEST = 1e15  # squares of more, summed, overflow float32
_LARGEST_OUTCOME = 1.001  # with room for rounding
_VALUE_TARGETS = (
    "returns",
    *(f"extras.{name}" for name in ("search_value", "lambda_return", *OTHER_RETURNS)),
)


class _Extremes(NamedTuple):
    """The least and the greatest number in one field of an episode, and their flat places."""

    field: str
    low: float
    high: float
    places: tuple[int, int]

    @classmethod
    def of(cls, field: str, array: Array) -> "_Extremes":
        low, high = int(array.argmin()), int(array.argmax())
        return cls(field, float(array.flat[low]), float(array.flat[high]), (low, high))

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    def __str__(self) -> str:
        return f"{self.field} holds {max(self.high, self.low, key=abs):.6g}"


class OutlierFilter:
    def __init__(self, algorithm: Algorithm) -> None:
        self._extras = {*algorithm.extras, *OTHER_RETURNS}
        self._known_loss = type(algorithm).loss in (AlphaZero.loss, Reinforce.loss)
        self._sizes: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._usual: dict[str, float] = {}
        self._ordinary: dict[str, dict[str, Array]] = {}  # for each input, rows of its usual size
        self._tried: dict[str, tuple[float, float]] = {}  # the range that the network has taken

    def reasons(self, episodes: Sequence[CheckedEpisode], probe: Probe) -> list[str | None]:
        """For each episode, why it must be set aside; None if it is fit to train on."""
        inputs = [[_Extremes.of(*field) for field in e.observations.items()] for e in episodes]
        targets = [list(self._targets(episode)) for episode in episodes]
        self._take_in([span for spans in inputs + targets for span in spans])
        for spans in zip(*inputs, strict=True):
            usual = self._usual[spans[0].field]
            if within := [n for n, span in enumerate(spans) if span.size <= usual]:
                best = max(within, key=[span.size for span in spans].__getitem__)
                self._ordinary[spans[0].field] = _extreme_rows(episodes[best], spans[best])

        def faults(n: int) -> Iterator[str | None]:
            yield from (self._judge_target(span, probe) for span in targets[n])
            yield from (self._judge_input(episodes[n], span, probe) for span in inputs[n])

        return [next(filter(None, faults(n)), None) for n in range(len(episodes))]

    def _targets(self, episode: CheckedEpisode) -> Iterator[_Extremes]:
        yield _Extremes.of("returns", episode.returns)
        for name, extra in episode.extras.items():
            if name in self._extras and extra.size:
                yield _Extremes.of(f"extras.{name}", extra)

    def _take_in(self, spans: Sequence[_Extremes]) -> None:
        """Outliers count too, so that a lasting change of scale soon becomes usual."""
        for span in spans:
            if span.size:  # or a sparse reward would be compared with nothing
                self._sizes[span.field].append(span.size)
        for field in {span.field for span in spans}:
            usual = np.quantile(self._sizes[field] or [0], _USUAL, method="lower")
            self._usual[field] = max(1.0, float(usual))

    def _judge_target(self, span: _Extremes, probe: Probe) -> str | None:
        usual = self._usual[span.field]
        if span.field in _VALUE_TARGETS:
            if probe.built_in and self._known_loss and span.size > _LARGEST_OUTCOME:
                return f"{span}, but the built-in network's value runs from -1 to 1"
            if span.size > _LARGEST:
                return f"{span}, which overflows the loss"
            ratio = _BOUNDED_RATIO if self._known_loss else _OWN_LOSS_RATIO
            if span.size > ratio * usual and probe.value_is_bounded:
                return f"{span}, where {usual:.3g} is usual and the network's value is at most 1"
        if span.size > _UNBOUNDED_RATIO * usual:
            return f"{span}, where {usual:.3g} is usual"
        return None

    def _judge_input(self, episode: CheckedEpisode, span: _Extremes, probe: Probe) -> str | None:
        """Only the network knows if it masks, clips or looks up a number, so it is asked."""
        usual = self._usual[span.field]
        low, high = self._tried.get(span.field, (np.inf, -np.inf))
        rare = span.size > _INPUT_RATIO * usual
        if not rare and (probe.built_in or low <= span.low <= span.high <= high):
            return None
        holding = f"input {span.field} runs from {span.low:.6g} to {span.high:.6g}"
        try:
            peak = probe.peak(_extreme_rows(episode, span))
        except ModelError as error:
            return f"{holding}, and {error}"
        if not peak <= _LARGEST:
            return f"{holding}, and the network overflows or gives NaN"
        if rare and peak > _INPUT_RATIO * max(1.0, self._ordinary_peak(span.field, probe)):
            return f"input {span}, where {usual:.3g} is usual"
        self._tried[span.field] = min(low, span.low), max(high, span.high)
        return None

    def _ordinary_peak(self, field: str, probe: Probe) -> float:
        try:
            return probe.peak(self._ordinary[field])
        except ModelError:  # those rows have a fault of their own
            return 0.0


def _extreme_rows(episode: CheckedEpisode, span: _Extremes) -> dict[str, Array]:
    """All inputs of the two steps at which one of them is least and greatest."""
    steps = [place // episode.observations[span.field][0].size for place in span.places]
    return {name: rows[steps] for name, rows in episode.observations.items()}

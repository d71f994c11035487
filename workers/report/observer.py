"""Watching a fleet over time."""

import time
from collections import defaultdict, deque
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from broker.connection.transport import Transport
from workers.report.diagnosis import Bottleneck, describe_learning, find_bottleneck, find_problems
from workers.report.rates import Rates, measure
from workers.report.snapshot import Snapshot, take_snapshot


@dataclass(frozen=True)
class Report:
    """All that is shown of one model."""

    snapshot: Snapshot
    rates: Rates
    problems: list[str]
    learning: str | None
    bottleneck: Bottleneck | None

    @classmethod
    def between(cls, earlier: Snapshot, now: Snapshot) -> "Report":
        rates = measure(earlier, now)
        problems = find_problems(earlier, now, rates)
        return cls(now, rates, problems, describe_learning(now), find_bottleneck(now, rates))

    @classmethod
    def unseen(cls, model: str, why: object) -> "Report":
        """Of a model that cannot be looked at now, of which nothing else is true for sure."""
        blank = Snapshot(model, is_seen=False)
        return cls(blank, measure(blank, blank), [str(why)], None, None)

    def to_json(self) -> dict[str, Any]:
        document = asdict(self)
        del document["snapshot"]["remedies"], document["snapshot"]["is_seen"]
        return {**document.pop("snapshot"), **document}


class Observer:
    """Reports on models, with rates over about the last `window` seconds of its looks.

    data_dir: the reader's own, if it has one.
    """

    def __init__(self, transport: Transport, window: float, data_dir: Path | None = None) -> None:
        self._transport, self._data_dir = transport, data_dir
        self._window = window
        self._history: dict[str, deque[tuple[float, Snapshot]]] = defaultdict(deque)

    def look(self, model: str) -> Report:
        history, now = self._history[model], time.monotonic()
        history.append((now, take_snapshot(self._transport, model, self._data_dir)))
        while len(history) > 2 and history[1][0] <= now - self._window:
            history.popleft()
        return Report.between(history[0][1], history[-1][1])

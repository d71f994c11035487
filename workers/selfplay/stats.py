"""What an actor has done so far, for its heartbeat and its log."""

import time
from collections.abc import Sequence

from broker.registry.stats import SelfPlayStats
from workers.process.pulse import find_hang


class ActorStats:
    """positions: the steps kept for training. waiting: why the actor holds back, if it does.

    payoffs: each side's total, where wins and draws would not tell how the games went.
    """

    def __init__(self, sides: Sequence[str], graded: bool) -> None:
        self.games = self.positions = self.simulations = 0
        self.waiting: str | None = None
        self._sides = sides
        self._results = {"first": 0, "draw": 0, "second": 0}
        self._by_mean, self._payoffs = graded or len(sides) != 2, [0.0] * len(sides)
        self._started, self._cpu_started = time.monotonic(), time.process_time()

    def count_game(self, payoffs: Sequence[float]) -> None:
        """The result is the first side's, against the best of the others, or alone against 0."""
        self.games += 1
        lead = payoffs[0] - max(payoffs[1:], default=0)
        self._results["first" if lead > 0 else "second" if lead < 0 else "draw"] += 1
        self._payoffs = [total + each for total, each in zip(self._payoffs, payoffs, strict=True)]

    def stats(self) -> SelfPlayStats:
        return SelfPlayStats(
            games=self.games,
            positions=self.positions,
            simulations=self.simulations,
            cpu_seconds=time.process_time() - self._cpu_started,
            seconds=time.monotonic() - self._started,
            results=dict(self._results),
            payoffs=tuple(self._payoffs) if self._by_mean else (),
            sides=tuple(self._sides),
            waiting=self.waiting,
            hung=find_hang(),
        )

    def __str__(self) -> str:
        stats, sides = self.stats(), self._sides
        seconds = max(stats.seconds, 1e-3)
        if self._by_mean:
            means = (total / max(self.games, 1) for total in self._payoffs)
            results = [f"{side} {mean:+.2f}" for side, mean in zip(sides, means, strict=True)]
        else:
            counts = zip((sides[0], "drawn", sides[1]), self._results.values(), strict=True)
            results = [f"{name} {count:,}" for name, count in counts]
        line = (
            f"{self.games:,} games in {seconds:,.0f} s ({', '.join(results)}); "
            f"{self.positions / seconds:,.0f} positions/s"
        )
        if self.simulations:
            line += f"; {1e6 * stats.cpu_seconds / self.simulations:.1f} us of CPU a simulation"
        return line

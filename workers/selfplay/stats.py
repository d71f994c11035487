"""What an actor has done so far, for its heartbeat and its log."""

import time
from typing import Any


class ActorStats:
    """positions: the steps kept for training. waiting: why the actor holds back, if it does."""

    def __init__(self, sides: tuple[str, str]) -> None:
        self.games = self.positions = self.simulations = 0
        self.waiting: str | None = None
        self._sides = sides
        self._outcomes = {1: 0, 0: 0, -1: 0}
        self._started, self._cpu_started = time.monotonic(), time.process_time()

    def count_game(self, outcome: int) -> None:
        self.games += 1
        self._outcomes[outcome] += 1

    def stats(self) -> dict[str, Any]:
        return {
            "games": self.games,
            "positions": self.positions,
            "simulations": self.simulations,
            "cpu_seconds": time.process_time() - self._cpu_started,
            "seconds": time.monotonic() - self._started,
            "results": dict(zip(("first", "draw", "second"), self._outcomes.values(), strict=True)),
            "sides": list(self._sides),
            "waiting": self.waiting,
        }

    def __str__(self) -> str:
        stats, (first, second), outcomes = self.stats(), self._sides, self._outcomes
        seconds = max(stats["seconds"], 1e-3)
        line = (
            f"{self.games:,} games in {seconds:,.0f} s "
            f"({first} {outcomes[1]:,}, drawn {outcomes[0]:,}, {second} {outcomes[-1]:,}); "
            f"{self.positions / seconds:,.0f} positions/s"
        )
        if self.simulations:
            line += f"; {1e6 * stats['cpu_seconds'] / self.simulations:.1f} us of CPU a simulation"
        return line

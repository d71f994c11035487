"""All that the search knows of a network: a callable from positions to logits and values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Leaves(NamedTuple):
    """`n` positions to evaluate.

    planes: (n, *board_shape), of `board_dtype`.
    offsets: (n + 1,) position `i` has the moves `actions[offsets[i]:offsets[i + 1]]`.
    actions: (moves,) the legal moves of all positions, end to end.
    """

    planes: NDArray[Any]
    offsets: NDArray[np.int32]
    actions: NDArray[np.int32]

    @staticmethod
    def join(parts: Sequence["Leaves"]) -> "Leaves":
        counts = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        planes, _, actions = map(np.concatenate, zip(*parts, strict=True))
        return Leaves(planes, np.cumsum(counts, dtype=np.int32), actions)

    def select(self, policy: NDArray[np.float32]) -> NDArray[np.float32]:
        """The legal moves' entries, (moves,), of whole policies, (n, *policy_shape)."""
        rows = np.repeat(np.arange(len(self.planes)), np.diff(self.offsets))
        return policy.reshape(len(self.planes), -1)[rows, self.actions]


class Evaluation(NamedTuple):
    """A network's opinion of some `Leaves`.

    logits: (moves,) in the order of `Leaves.actions`.
    values: (n,) or (n, 1), from -1 to 1 for the side to move.
    version: the version that answered, if the network has one.
    others: (n, sides - 1) for the sides after the mover, wrapping round, where there are more
        than two. With None, each gets -value / (sides - 1).
    digest: of that version, whose number may be given out again.
    """

    logits: NDArray[np.float32]
    values: NDArray[np.float32]
    version: int | None = None
    others: NDArray[np.float32] | None = None
    digest: str | None = None


class PendingEvaluation(Protocol):
    def result(self, timeout: float | None = None) -> Evaluation:
        """Wait for the answer; raise `TimeoutError` or a `FleetError` if there is none."""


Evaluate = Callable[[Leaves], Evaluation | PendingEvaluation]
"""Answers at once, or returns a future so that several requests can be in flight."""

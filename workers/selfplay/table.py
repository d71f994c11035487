"""One game of self-play, from its opening to its episode."""

from typing import Any

import numpy as np

from broker import Episode, Sparse
from workers.games import Game
from workers.selfplay.search import Choice


class Table:
    """A game in progress, and the steps of it that are fit to train on.

    Those are the moves that the current version chose with a full search. An opening's random
    moves and a past version's would be poor targets, and off-policy for REINFORCE.
    """

    def __init__(self, game: Game[Any], past_side: int | None = None) -> None:
        self._game = game
        self.past_side = past_side
        """The side that a past version plays, if any."""
        self.state = game.initial()
        self._moves = 0
        self._steps: list[Choice] = []
        self._movers: list[int] = []

    @property
    def past_to_move(self) -> bool:
        return self.past_side is not None and self._game.to_move(self.state) == self.past_side

    @property
    def outcome(self) -> int | None:
        """As the game's, but a draw at the move cap."""
        outcome = self._game.outcome(self.state)
        return 0 if outcome is None and self._moves >= self._game.max_moves else outcome

    def open_at_random(self, moves: int, rng: np.random.Generator) -> None:
        """Play up to `moves` random moves, stopping short of the game's end."""
        for _ in range(min(moves, self._game.max_moves - 1)):
            legal = list(self._game.legal(self.state))
            following = self._game.play(self.state, int(legal[rng.integers(len(legal))]))
            if self._game.outcome(following) is not None:
                return
            self.state, self._moves = following, self._moves + 1

    def play(self, choice: Choice, record: bool) -> None:
        if record:
            self._steps.append(choice)
            self._movers.append(self._game.to_move(self.state))
        self.state, self._moves = self._game.play(self.state, choice.action), self._moves + 1

    def forget_steps(self) -> None:
        """Let the moves so far count as an opening."""
        self._steps, self._movers = [], []

    def episode(self, board_shape: tuple[int, ...], searched: bool) -> Episode | None:
        """The finished game; None if it has no step to train on."""
        steps = self._steps
        if not steps:
            return None
        legal = Sparse(
            np.cumsum([0, *(len(step.legal) for step in steps)]),
            np.concatenate([step.legal for step in steps]),
        )
        policies = np.concatenate([step.policy for step in steps])
        values = np.array([step.value for step in steps], np.float32)
        return Episode(
            observations=np.array([step.planes for step in steps]).reshape(-1, *board_shape),
            actions=np.array([step.action for step in steps]),
            returns=(self.outcome or 0) * (1 - 2 * np.array(self._movers, np.float32)),
            policies=Sparse(legal.offsets, legal.indices, policies) if searched else None,
            legal=legal,
            version=steps[0].version,  # the oldest, since that bounds how stale it is
            extras={"search_value": values} if searched else None,
        )

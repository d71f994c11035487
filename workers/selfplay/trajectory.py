"""One game of self-play, from its opening to its episode."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from broker import Episode, Sparse
from workers.games import Game
from workers.search.search import Choice

_LAMBDA = 0.85  # a move: the searches of the next seven or so make most of a lambda return


class Trajectory:
    """A game in progress, and the steps of it that are fit to train on.

    Those are the moves that the current version chose with a full search. An opening's random
    moves and a past version's would be poor targets, and off-policy for REINFORCE.
    """

    def __init__(self, game: Game[Any], past_side: int | None = None) -> None:
        self._game = game
        self.past_side = past_side
        """The side that a past version plays, if any."""
        self.state = game.initial()
        self.moves_left = game.max_moves
        self._steps: list[Choice] = []
        self._movers: list[int] = []
        self._opinions: list[float] = []  # each chosen move's Q for the first player, kept or not
        self._places: list[int] = []  # of the steps, among the opinions

    @property
    def past_to_move(self) -> bool:
        return self.past_side is not None and self._game.to_move(self.state) == self.past_side

    @property
    def outcome(self) -> int | None:
        """As the game's, but a draw at the move cap."""
        outcome = self._game.outcome(self.state)
        return 0 if outcome is None and self.moves_left == 0 else outcome

    def open_at_random(self, moves: int, rng: np.random.Generator) -> None:
        """Play up to `moves` random moves, stopping short of the game's end."""
        for _ in range(min(moves, self.moves_left - 1)):
            legal = list(self._game.legal(self.state))
            following = self._game.play(self.state, int(legal[rng.integers(len(legal))]))
            if self._game.outcome(following) is not None:
                return
            self.state, self.moves_left = following, self.moves_left - 1

    def play(self, choice: Choice, record: bool) -> None:
        mover = self._game.to_move(self.state)
        if record:
            self._steps.append(choice)
            self._movers.append(mover)
            self._places.append(len(self._opinions))
        self._opinions.append(-choice.value if mover else choice.value)
        self.state = self._game.play(self.state, choice.action)
        self.moves_left -= 1

    def forget_steps(self) -> None:
        """Let the moves so far count as an opening."""
        self._steps, self._movers, self._opinions, self._places = [], [], [], []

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
        signs = 1 - 2 * np.array(self._movers, np.float32)
        extras = {
            "search_value": np.array([step.value for step in steps], np.float32),
            "lambda_return": self._lambda_returns()[self._places] * signs,
        }
        return Episode(
            observations=np.array([step.planes for step in steps]).reshape(-1, *board_shape),
            actions=np.array([step.action for step in steps]),
            returns=(self.outcome or 0) * signs,
            policies=Sparse(legal.offsets, legal.indices, policies) if searched else None,
            legal=legal,
            version=steps[0].version,  # the oldest, since that bounds how stale it is
            extras=extras if searched else None,
        )

    def _lambda_returns(self) -> NDArray[np.float32]:
        """TD(lambda) for the first player: each move's Q, blended with all that came after it."""
        returns, later = np.empty(len(self._opinions), np.float32), float(self.outcome or 0)
        for place in reversed(range(len(returns))):
            returns[place] = later = (1 - _LAMBDA) * self._opinions[place] + _LAMBDA * later
        return returns

"""One game of self-play, from its opening to its episode."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from broker import Episode, Sparse
from workers.games import Game
from workers.games.outcomes import payoffs, roll
from workers.search.search import Choice

_LAMBDA = 0.85  # a move: the searches of the next seven or so make most of a lambda return


class Turn(NamedTuple):
    """A chosen move, kept or not. ply: its place among all actions. The rest is `Choice`'s."""

    ply: int
    mover: int
    value: float
    others: NDArray[np.float32]
    legal: NDArray[np.int32]
    policy: NDArray[np.float32]
    simulations: int
    version: int | None


class Trajectory:
    """A game in progress, and the steps of it that are fit to train on.

    Those are the moves that the current version chose with a full search. An opening's random
    moves and a past version's would be poor targets, and off-policy for REINFORCE.
    """

    def __init__(
        self, game: Game[Any], rng: np.random.Generator, past_side: int | None = None
    ) -> None:
        self._game, self._rng = game, rng
        self.past_side = past_side
        """The side that a past version plays, if any."""
        self.state, self.moves = self._rolled(game.initial())  # dice fall at once
        self.moves_left = game.max_moves
        self.turns: list[Turn] = []
        self._steps: list[Choice] = []
        self._places: list[int] = []  # of the steps, among the turns

    @property
    def past_to_move(self) -> bool:
        return self.past_side is not None and self._game.to_move(self.state) == self.past_side

    @property
    def payoffs(self) -> tuple[float, ...] | None:
        """As the game's, but a draw at the move cap."""
        final = payoffs(self._game, self.state)
        return (0.0,) * len(self._game.sides) if final is None and not self.moves_left else final

    def open_at_random(self, moves: int) -> None:
        """Play up to `moves` random moves, stopping short of the game's end."""
        for _ in range(min(moves, self.moves_left - 1)):
            legal = list(self._game.legal(self.state))
            action = int(legal[self._rng.integers(len(legal))])
            following, dice = self._rolled(self._game.play(self.state, action))
            if self._game.outcome(following) is not None:
                return
            self.state, self.moves_left = following, self.moves_left - 1
            self.moves += action, *dice

    def play(self, choice: Choice, record: bool) -> None:
        if record:
            self._steps.append(choice)
            self._places.append(len(self.turns))
        mover = self._game.to_move(self.state)
        search = (choice.legal, choice.policy, choice.simulations, choice.version)
        self.turns.append(Turn(len(self.moves), mover, choice.value, choice.others, *search))
        self.state, dice = self._rolled(self._game.play(self.state, choice.action))
        self.moves += choice.action, *dice
        self.moves_left -= 1

    def forget_steps(self) -> None:
        """Let the moves so far count as an opening."""
        self.turns, self._steps, self._places = [], [], []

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
        final, order = np.array(self.payoffs, np.float32), self._order()[self._places]
        extras: dict[str, NDArray[Any]] = {
            "moves": np.array(self.moves, np.int32),
            "plies": np.array([self.turns[place].ply for place in self._places], np.int32),
        }
        if len(final) > 2:
            extras["other_returns"] = final[order[:, 1:]]
        if searched:
            blended = np.take_along_axis(self._lambda_returns(final)[self._places], order, 1)
            extras["search_value"] = np.array([step.value for step in steps], np.float32)
            extras["lambda_return"] = blended[:, 0]
            if len(final) > 2:
                extras["other_lambda_returns"] = blended[:, 1:]
        return Episode(
            observations=np.array([step.planes for step in steps]).reshape(-1, *board_shape),
            actions=np.array([step.action for step in steps]),
            returns=final[order[:, 0]],
            policies=Sparse(legal.offsets, legal.indices, policies) if searched else None,
            legal=legal,
            version=steps[0].version,  # the oldest, since that bounds how stale it is
            extras=extras,
        )

    def _rolled(self, state: Any) -> tuple[Any, list[int]]:
        return roll(self._game, state, self._rng) if self._game.has_chance else (state, [])

    def _order(self) -> NDArray[np.intp]:
        """(turns, sides): the mover, and the sides after it."""
        sides = len(self._game.sides)
        movers = np.array([turn.mover for turn in self.turns], np.intp)
        return (movers[:, None] + np.arange(sides)) % sides

    def _lambda_returns(self, final: NDArray[np.float32]) -> NDArray[np.float32]:
        """TD(lambda), (turns, sides): each move's Q, blended with all that came after it."""
        opinions = np.empty((len(self.turns), len(final)), np.float32)
        values = np.array([turn.value for turn in self.turns], np.float32)[:, None]
        others = np.array([turn.others for turn in self.turns]) if len(final) > 2 else -values
        np.put_along_axis(opinions, self._order(), np.hstack([values, others])[:, : len(final)], 1)
        for side, later in enumerate(final.tolist()):
            returns = opinions[:, side].tolist()
            for place in reversed(range(len(returns))):
                returns[place] = later = (1 - _LAMBDA) * returns[place] + _LAMBDA * later
            opinions[:, side] = returns
        return opinions

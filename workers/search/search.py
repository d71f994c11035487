"""A search of a fixed size, for a move in each of many positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from broker import BadRequest
from workers.games import Game
from workers.games.outcomes import roll
from workers.search import gumbel
from workers.search.evaluation import Evaluate, Evaluation, Leaves, PendingEvaluation
from workers.search.forest import Forest

_MOST_NODES = 100_000  # in the trees that grow together


@dataclass(frozen=True)
class SearchSettings:
    """How hard, and how, to search.

    simulations: for each move. With 0 the bare policy plays, with no lookahead at all.
    noise: sample moves, as self-play must. Without it the best move is played.
    considered: how many of a root's moves enter sequential halving.
    leaves: a request takes one leaf a candidate, or several if it would have fewer than this.
    in_flight: how many requests one search may have unanswered.
    thorough: let a compiled game look harder at each node, as `StateArray.observe` says.
    """

    simulations: int = 32
    noise: bool = True
    considered: int = 16
    leaves: int = 1
    in_flight: int = 1
    thorough: bool = False

    def __post_init__(self) -> None:
        if self.simulations < 0:
            raise BadRequest(f"simulations must be 0 or more, not {self.simulations}")
        if min(self.considered, self.leaves, self.in_flight) < 1:
            raise BadRequest("considered, leaves and in_flight must each be 1 or more")


class Choice(NamedTuple):
    """What the search made of one position.

    value: the chosen move's Q, for the side to move.
    planes: the position, (*board_shape).
    legal, policy: (moves,) the legal actions and the improved policy, the target for training.
    version: the network version that evaluated the position, if known.
    others: (sides - 1,) the values of the sides after the mover; empty up to two sides.
    """

    action: int
    value: float
    planes: NDArray[Any]
    legal: NDArray[np.int32]
    policy: NDArray[np.float32]
    simulations: int
    version: int | None
    others: NDArray[np.float32] = np.zeros(0, np.float32)


class Search:
    """A search in progress from unfinished `states`. It sends its first request when made.

    Call `advance` until it returns False, then `choices`. Advancing several searches in turn
    lets one compute while the others' requests are being answered.

    moves_left: for each state, how many more moves may be played before the game is called a
        draw. None where it is played without a cap.
    """

    def __init__(
        self,
        game: Game[Any],
        states: Sequence[Any],
        evaluate: Evaluate,
        settings: SearchSettings,
        rng: np.random.Generator | None = None,
        moves_left: Sequence[int] | None = None,
    ) -> None:
        self._settings, self._states = settings, states
        self._version: int | None = None
        capacity = len(states) * (settings.simulations + 1)
        thorough = settings.thorough if settings.simulations else None
        self._forest = Forest(game, states, evaluate, capacity, moves_left, thorough, rng)
        self._forest.require_movers()
        moves = len(self._forest.roots.actions)
        self._halving = gumbel.Halving(
            roots=np.zeros(len(states), gumbel.ROOT),
            root_edges=np.zeros(moves, gumbel.ROOT_EDGE),
            scratch=np.empty(game.policy_size),
        )
        if settings.noise:
            self._halving.root_edges["noise"] = (rng or np.random.default_rng()).gumbel(size=moves)
        self._left = len(states) * settings.simulations
        self._forest.ask()

    @property
    def simulations(self) -> int:
        """How many have been started, over all roots."""
        return int(self._halving.roots["spent"].sum())

    @property
    def awaited(self) -> Evaluation | PendingEvaluation | None:
        """The answer that `advance` takes next."""
        return self._forest.requests[0].answer

    def advance(self, timeout: float | None = None) -> bool:
        """Wait for the oldest request and send the next. False once the search is complete."""
        requests = self._forest.requests
        if requests:
            version = self._forest.receive(timeout).version
            self._version = version if self._version is None else self._version
        while len(requests) < self._settings.in_flight and self._simulate():
            pass
        return bool(requests)

    def choices(self) -> list[Choice]:
        """End the search, complete or not, with a legal move for each root."""
        forest, spent = self._forest, self._halving.roots["spent"].tolist()
        edges, values, policy = gumbel.conclude(
            forest.nodes, forest.edges, forest.values, self._halving
        )
        planes, legal, bounds = forest.roots.planes, forest.roots.actions, forest.roots.offsets
        moves = map(slice, bounds.tolist(), bounds[1:].tolist())
        columns = zip(legal[edges].tolist(), values.tolist(), planes, moves, spent, strict=True)
        choices = [
            Choice(action, value, board, legal[own], policy[own], count, self._version)
            for action, value, board, own, count in columns
        ]
        if len(forest.game.sides) <= 2:
            return choices
        return [
            choice._replace(others=forest.others(root, edges[root], self._states[root]))
            for root, choice in enumerate(choices)
        ]

    def _simulate(self) -> bool:
        forest, settings = self._forest, self._settings
        forest.reserve(self._left)
        added = gumbel.select_leaves(
            *(forest.nodes, forest.edges, forest.values, self._halving, forest.node_count),
            *(settings.simulations, settings.considered, settings.leaves),
        )
        self._left -= added
        forest.grow(added)
        return added > 0


def search(
    game: Game[Any],
    states: Sequence[Any],
    evaluate: Evaluate,
    settings: SearchSettings,
    rng: np.random.Generator | None = None,
    moves_left: Sequence[int] | None = None,
) -> list[Choice]:
    """A move for each of `states`, none of which may be finished."""
    if not states:
        return []
    running = Search(game, states, evaluate, settings, rng, moves_left)
    while running.advance():
        pass
    return running.choices()


def best_moves(
    game: Game[Any],
    states: Sequence[Any],
    evaluate: Evaluate,
    simulations: int,
    rng: np.random.Generator | None = None,
    moves_left: Sequence[int] | None = None,
    in_flight: int = 1,
) -> list[int]:
    """For any number of states, in bounded memory. `in_flight` searches take turns."""
    settings = SearchSettings(simulations, noise=False, thorough=True)
    width = max(1, min(_MOST_NODES // (simulations + 1), len(states) + in_flight - 1) // in_flight)
    actions = []
    for start in range(0, len(states), width * in_flight):
        parts = [slice(n, n + width) for n in range(start, len(states), width)[:in_flight]]
        running = searches = [
            Search(game, states[part], evaluate, settings, rng, moves_left and moves_left[part])
            for part in parts
        ]
        while running := [each for each in running if each.advance()]:
            pass
        actions += [choice.action for each in searches for choice in each.choices()]
    return actions


def indifferent(leaves: Leaves) -> Evaluation:
    """A network that knows nothing."""
    logits, values = (np.zeros(len(part), np.float32) for part in (leaves.actions, leaves.planes))
    return Evaluation(logits, values)


def compile_kernels(game: Game[Any]) -> None:
    """Do now what would slow the first search: seconds of loading, or far more of compiling."""
    state, _ = roll(game, game.initial(), np.random.default_rng(0))
    if game.outcome(state) is None:
        (choice,) = search(game, [state], indifferent, SearchSettings(2))
        game.play(state, choice.action)

"""The search: one move for each of many positions, or for one position against a clock."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from broker import BadRequest, FleetError, ModelError
from workers.games import Game
from workers.games.states import ONGOING, Observation, Slots
from workers.search import gumbel, tree
from workers.search.evaluation import Evaluate, Evaluation, Leaves, PendingEvaluation

_NO_CAP = 2**31 - 1


@dataclass(frozen=True)
class SearchSettings:
    """How hard, and how, to search.

    simulations: for each move. With 0 the bare policy plays, with no lookahead at all.
    noise: sample moves, as self-play must. Without it the best move is played.
    considered: how many of a root's moves enter sequential halving.
    leaves: a request takes one leaf a candidate, or several if it would have fewer than this.
    in_flight: how many requests one search may have unanswered.
    """

    simulations: int = 32
    noise: bool = True
    considered: int = 16
    leaves: int = 1
    in_flight: int = 1

    def __post_init__(self) -> None:
        if self.simulations < 0:
            raise BadRequest(f"simulations must be 0 or more, not {self.simulations}")
        if min(self.considered, self.leaves, self.in_flight) < 1:
            raise BadRequest("considered, leaves and in_flight must each be 1 or more")


# The cap on simulations keeps a Tablut tree within about 250 MB.
TIMED = SearchSettings(simulations=200_000, noise=False, considered=32, leaves=32, in_flight=2)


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
    planes: NDArray[np.uint8]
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
        self.budget = settings.simulations
        """Simulations for each root; may be changed on the way, up to `settings.simulations`."""
        self._evaluate, self._settings = evaluate, settings
        self._requests: deque[tuple[Slots, int, Evaluation | PendingEvaluation]] = deque()
        self._version: int | None = None
        capacity = len(states) * (settings.simulations + 1)
        self._states = game.state_array(states, capacity)
        slots = np.arange(len(states), dtype=np.int32)
        self._roots = roots = self._states.observe(slots)
        caps = [min(left, _NO_CAP) for left in moves_left or [_NO_CAP] * len(states)]
        if (roots.outcomes != ONGOING).any() or min(caps) < 1:
            raise BadRequest("cannot search for a move in a game that is over")
        if settings.simulations == 0:
            roots.verdicts[:] = 0
        self._forest = _plant(roots, caps, capacity, game.policy_size)
        if settings.noise:
            noise = (rng or np.random.default_rng()).gumbel(size=len(roots.actions))
            self._forest.root_edges["noise"] = noise
        self._node_count, self._edge_count = len(states), 0
        self._open(slots, roots)

    @property
    def simulations(self) -> int:
        """How many have been started, over all roots."""
        return int(self._forest.roots["spent"].sum())

    def advance(self, timeout: float | None = None) -> bool:
        """Wait for the oldest request and send the next. False once the search is complete."""
        if self._requests:
            self._receive(timeout)
        while len(self._requests) < self._settings.in_flight and self._simulate():
            pass
        return bool(self._requests)

    def choices(self) -> list[Choice]:
        """End the search, complete or not, with a legal move for each root."""
        actions, values, policy = gumbel.conclude(self._forest)
        roots, spent = self._roots, self._forest.roots["spent"].tolist()
        bounds = roots.offsets.tolist()
        moves = map(slice, bounds, bounds[1:])
        columns = zip(actions.tolist(), values.tolist(), roots.planes, moves, spent, strict=True)
        return [
            Choice(action, value, planes, roots.actions[own], policy[own], count, self._version)
            for action, value, planes, own, count in columns
        ]

    def _simulate(self) -> bool:
        settings, free = self._settings, self._node_count
        budget = min(self.budget, settings.simulations)
        parents, actions = gumbel.select_leaves(
            self._forest, free, budget, settings.considered, settings.leaves
        )
        if len(parents):
            self._node_count += len(parents)
            slots = np.arange(free, self._node_count, dtype=np.int32)
            self._states.step(parents, actions, slots)
            self._open(slots, self._states.observe(slots))
        return len(parents) > 0

    def _open(self, slots: Slots, seen: Observation) -> None:
        first_edge, edges = self._edge_count, self._forest.edges
        self._edge_count += len(seen.actions)
        if self._edge_count > len(edges):
            larger = np.empty(2 * self._edge_count, tree.EDGE)
            larger[:first_edge] = edges[:first_edge]
            self._forest = self._forest._replace(edges=larger)
        rows, offsets, actions = tree.open_nodes(
            self._forest.nodes, self._forest.edges, first_edge, slots, *seen[1:]
        )
        if len(rows):
            answer = self._evaluate(Leaves(seen.planes[rows], offsets, actions))
            self._requests.append((slots[rows], len(actions), answer))

    def _receive(self, timeout: float | None) -> None:
        slots, moves, answer = self._requests[0]
        evaluation = answer if isinstance(answer, Evaluation) else answer.result(timeout)
        self._requests.popleft()
        logits = np.array(evaluation.logits, np.float32).ravel()
        values = np.array(evaluation.values, np.float32).ravel()
        if (len(logits), len(values)) != (moves, len(slots)):
            raise ModelError(
                f"the network gave {len(logits)} logits and {len(values)} values "
                f"for {moves} moves in {len(slots)} positions"
            )
        if not (np.isfinite(logits).all() and np.isfinite(values).all()):
            raise ModelError("the network gave NaN or infinity; go back to an earlier version")
        if self._version is None:
            self._version = evaluation.version
        tree.store_evaluations(self._forest.nodes, self._forest.edges, slots, logits, values)


def _plant(roots: Observation, caps: list[int], capacity: int, policy_size: int) -> gumbel.Forest:
    count, moves = len(roots.planes), len(roots.actions)
    nodes = np.zeros(capacity, tree.NODE)
    nodes["parent"][:count], nodes["pending"][:count], nodes["moves_left"][:count] = -1, 1, caps
    return gumbel.Forest(
        nodes=nodes,
        # Generous, since memory that is never written costs nothing and growing means copying.
        edges=np.empty(capacity * min(policy_size, 2 * moves // count + 32), tree.EDGE),
        roots=np.zeros(count, gumbel.ROOT),
        root_edges=np.zeros(moves, gumbel.ROOT_EDGE),
        scratch=np.empty(policy_size),
    )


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


def compile_kernels(game: Game[Any]) -> None:
    """Do now what would slow the first search: seconds of loading, or far more of compiling."""

    def indifferent(leaves: Leaves) -> Evaluation:
        logits, values = (
            np.zeros(len(part), np.float32) for part in (leaves.actions, leaves.planes)
        )
        return Evaluation(logits, values)

    (choice,) = search(game, [game.initial()], indifferent, SearchSettings(2))
    game.play(game.initial(), choice.action)


def search_until(
    game: Game[Any],
    state: Any,
    evaluate: Evaluate,
    deadline: float,
    settings: SearchSettings = TIMED,
) -> Choice:
    """The best move found by `deadline`, a `time.monotonic()` reading; sooner if it is certain.

    An answer that is late is not waited for. If the network fails, the best move so far is
    returned, and the error is raised only when nothing has been searched yet.
    """
    running = Search(game, [state], evaluate, settings)
    started = time.monotonic()
    try:
        while (left := deadline - time.monotonic()) > 0 and running.advance(left):
            # Halving needs a budget: assume that the pace so far will hold.
            share = (deadline - started) / max(time.monotonic() - started, 1e-6)
            running.budget = int(running.simulations * share) + settings.leaves
    except (FleetError, TimeoutError):
        if running.simulations == 0 and time.monotonic() < deadline:
            raise
    return running.choices()[0]

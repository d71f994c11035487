"""Trees as they grow: new nodes are stepped, observed, sent to the network and backed up.

Which nodes to add is the caller's choice: `gumbel` has one rule for that, and `puct` another.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from broker import BadRequest, ModelError
from workers.games import Game
from workers.games.states import CHANCE, ONGOING, Observation, Slots
from workers.search import tree
from workers.search.evaluation import Evaluate, Evaluation, Leaves, PendingEvaluation

NO_CAP = 2**31 - 1


class Request(NamedTuple):
    """answer: None until the network is asked."""

    slots: Slots
    leaves: Leaves
    answer: Evaluation | PendingEvaluation | None


class Forest:
    """Nodes 0 to `len(states) - 1` are the roots, and their edges come first.

    capacity: in nodes. Only dice make a forest outgrow it.
    thorough: as for `StateArray.observe`. With None no move is judged, even at a root.
    """

    greed = 0.0
    """As for `tree.back_up`."""
    temperature = 1.0
    """Of the network's policy."""

    def __init__(
        self,
        game: Game[Any],
        states: Sequence[Any],
        evaluate: Evaluate,
        capacity: int,
        moves_left: Sequence[int] | None,
        thorough: bool | None,
        rng: np.random.Generator | None,
    ) -> None:
        self.game, self._evaluate, self._thorough = game, evaluate, thorough
        self.requests: deque[Request] = deque()
        self.states = game.state_array(states, capacity)
        count = len(states)
        slots = np.arange(count, dtype=np.int32)
        self.roots = roots = self.states.observe(slots, bool(thorough))
        caps = [min(left, NO_CAP) for left in moves_left or [NO_CAP] * count]
        if (roots.outcomes != ONGOING).any() or min(caps) < 1:
            raise BadRequest("cannot search for a move in a game that is over")
        if thorough is None:
            roots.verdicts[:] = 0
        self.nodes = np.empty(capacity, tree.NODE)
        first = self.nodes[:count]
        first.view(np.uint8)[:] = 0
        first["parent"], first["youngest"], first["pending"], first["moves_left"] = -1, -1, 1, caps
        if game.has_chance:
            first["seed"] = (rng or np.random.default_rng(0)).integers(2**32, size=count)
        self.values = np.empty((capacity, 2, len(game.sides)))
        self.edges = np.empty(self._edge_capacity(capacity), tree.EDGE)
        self.node_count, self.edge_count = count, 0
        self.grow(self._open(slots, roots), ask=False)

    def require_movers(self) -> None:
        if (self.roots.movers == CHANCE).any():
            raise BadRequest("dice decide in this state: play one of the actions of `chance` first")

    def reserve(self, nodes: int, edges: int = 0) -> None:
        """Make room for this many more."""
        self.nodes = _with_room(self.nodes, self.node_count, nodes)
        self.values = _with_room(self.values, self.node_count, nodes)
        self.edges = _with_room(self.edges, self.edge_count, edges)

    def grow(self, added: int, ask: bool = True) -> None:
        """Open the nodes that were just added after `node_count`, and what dice add below them."""
        waiting = len(self.requests)
        while added:
            start, self.node_count = self.node_count, self.node_count + added
            slots = np.arange(start, self.node_count, dtype=np.int32)
            self.states.step(*tree.last_moves(self.nodes, self.edges, start, start + added), slots)
            added = self._open(slots, self.states.observe(slots, bool(self._thorough)))
        if len(self.requests) > waiting + 1:
            parts = [self.requests.pop() for _ in range(len(self.requests) - waiting)]
            joined = np.concatenate([part.slots for part in parts])
            self.requests.append(Request(joined, Leaves.join([p.leaves for p in parts]), None))
        if ask:
            self.ask()

    def ask(self) -> None:
        for n in range(len(self.requests)):
            slots, leaves, answer = self.requests[n]
            if answer is None:
                self.requests[n] = Request(slots, leaves, self._evaluate(leaves))

    def receive(self, timeout: float | None) -> Evaluation:
        """Wait for the oldest request. It stays if that fails."""
        slots, leaves, answer = self.requests[0]
        assert answer is not None
        evaluation = answer if isinstance(answer, Evaluation) else answer.result(timeout)
        logits, estimates = _checked(evaluation, leaves, len(self.game.sides))
        if self.temperature != 1:
            logits /= self.temperature
        self.requests.popleft()
        arrays = self.nodes, self.edges, self.values
        tree.store_evaluations(*arrays, self.greed, slots, logits, estimates)
        return evaluation

    def others(self, node: int, edge: int, state: Any) -> NDArray[np.float32]:
        """What a move from `state` is worth to the sides after the mover."""
        child, after = self.edges[edge]["child"], self.values[node, tree.MEAN]
        if child >= 0 and self.nodes[child]["visits"]:
            after = self.values[child, tree.MEAN]
        elif not np.isnan(self.edges[edge]["exact"]):  # by a verdict
            final = self.game.play(state, int(self.edges[edge]["action"]))
            after = np.array(self.game.outcome(final))
        return np.array(np.roll(after, -self.nodes[node]["mover"])[1:], np.float32)

    def _edge_capacity(self, capacity: int) -> int:
        """Generous, since memory that is never written costs nothing and growing means copying."""
        usual = len(self.roots.actions) // len(self.roots.movers)
        return capacity * min(self.game.policy_size, 2 * usual + 32)

    def _open(self, slots: Slots, seen: Observation) -> int:
        """Returns how many nodes the dice have added."""
        first_edge, self.edge_count = self.edge_count, self.edge_count + len(seen.actions)
        self.edges = _with_room(self.edges, first_edge, len(seen.actions))
        outcomes = seen.outcomes.reshape(len(slots), -1)
        opened = tree.open_nodes(
            *(self.nodes, self.edges, self.values, first_edge, self.greed),
            *(slots, seen.movers, outcomes, seen.offsets, seen.actions),
            *(seen.verdicts, seen.probabilities),
        )
        self._request(slots, seen, opened)
        if rolls := len(opened.rolls):
            self.reserve(rolls)
            tree.add_children(self.nodes, self.edges, opened.rolling, opened.rolls, self.node_count)
        return rolls

    def _request(self, slots: Slots, seen: Observation, opened: tree.Opened) -> None:
        if len(opened.rows):
            leaves = Leaves(seen.planes[opened.rows], opened.offsets, opened.actions)
            self.requests.append(Request(slots[opened.rows], leaves, None))


def _with_room(array: NDArray[Any], used: int, more: int) -> NDArray[Any]:
    if used + more <= len(array):
        return array
    larger = np.empty((2 * (used + more), *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


def _checked(evaluation: Evaluation, leaves: Leaves, sides: int) -> tuple[tree.Floats, tree.Floats]:
    """The logits and the estimates for `tree.store_evaluations`, as new arrays."""
    logits = np.array(evaluation.logits, np.float32).ravel()
    values = np.array(evaluation.values, np.float32).reshape(-1, 1)
    moves, positions = len(leaves.actions), len(leaves.planes)
    if (len(logits), len(values)) != (moves, positions):
        raise ModelError(
            f"the network gave {len(logits)} logits and {len(values)} values "
            f"for {moves} moves in {positions} positions"
        )
    if evaluation.others is not None and sides > 2:
        others = np.asarray(evaluation.others, np.float32)
        if others.size != positions * (sides - 1):
            raise ModelError(
                f"the network gave {others.size} other values for {positions} positions "
                f"of a game with {sides} sides"
            )
        values = np.hstack([values, others.reshape(positions, -1)])
    if not (np.isfinite(logits).all() and np.isfinite(values).all()):
        raise ModelError("the network gave NaN or infinity; go back to an earlier version")
    return logits, np.minimum(np.maximum(values, -1), 1)  # a head with no tanh may overshoot

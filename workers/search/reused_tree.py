"""One tree that lasts for a whole game, in a fixed amount of memory."""

import math
import threading
import time
from typing import Any, NamedTuple

import numpy as np

from broker import FleetError
from workers.games import Game
from workers.games.states import CHANCE, ONGOING, Observation, PlainStateArray, Slots
from workers.search import puct, reuse, tree
from workers.search.equality import deep_equal
from workers.search.evaluation import Evaluate, Leaves
from workers.search.forest import NO_CAP, Forest, Request

_MOST_LEAVES = 128  # in a request
_EDGES_A_NODE = 64
_CANDIDATES = 64  # how many nodes that look like a state are compared with it
_LONGEST_STEP = 0.005  # seconds between looks at the clock, however slow the game's rules
# What pruning takes on a busy machine: for each node, each that stays, and each Python state.
_SCAN_SECONDS, _KEEP_SECONDS, _FREE_SECONDS = 1e-7, 2e-6, 1e-6
_ROOT = np.zeros(1, np.int32)


class Limits(NamedTuple):
    """A search ends at the first of these. deadline: a reading of `time.monotonic()`."""

    simulations: float = math.inf
    deadline: float = math.inf
    stop: threading.Event | None = None

    @property
    def is_timed(self) -> bool:
        return self.deadline < math.inf or self.stop is not None

    def seconds_left(self) -> float:
        return 0.0 if self.stop and self.stop.is_set() else self.deadline - time.monotonic()


class ReusedTree(Forest):
    """The root moves down as the game goes on. When room runs out, the least visited nodes go.

    in_flight: how many requests may be unanswered.
    bare: judge no move, and leave the network's policy as it is.
    """

    greed = 1.5

    def __init__(
        self,
        game: Game[Any],
        state: Any,
        evaluate: Evaluate,
        capacity: int,
        moves_left: int | None,
        in_flight: int,
        bare: bool = False,
    ) -> None:
        self.root, self.state, self._in_flight = 0, state, in_flight
        self.temperature = 1.0 if bare else 1.2
        self.simulations = 0
        """All that were started, whatever the root."""
        self.version: int | None = None
        self.is_outdated = False
        """Whether another version has begun to answer."""
        self._answered_by: tuple[int | None, str | None] | None = None
        self._table = np.zeros(2 * capacity + 1, np.int32)
        self._leaf_seconds = 0.0
        caps = None if moves_left is None else [moves_left]
        super().__init__(game, [state], evaluate, capacity, caps, None if bare else True, None)

    @property
    def here(self) -> Any:
        """The root's record."""
        return self.nodes[self.root]

    @property
    def moves(self) -> tree.Records:
        """The root's edges."""
        return self.edges[self.here["first"] : self.here["end"]]

    def follow(self, state: Any, moves_left: int | None) -> bool:
        """Make `state` the root, if it is below the root or is that already.

        False if a new tree must be planted for it.
        """
        seen = self.game.state_array([state], 1).observe(_ROOT, True)
        if (seen.outcomes != ONGOING).any():
            return False
        nodes = self.nodes[: self.node_count]
        alike = self.root + np.flatnonzero(nodes["key"][self.root :] == _keys(seen)[0])
        alike = alike[np.argsort(-nodes["visits"][alike], kind="stable")]
        if state is self.state:  # if it is not the root, its owner has changed it in place
            alike = alike[alike == self.root]
        for node in alike[:_CANDIDATES].tolist():
            if self._suits(node, len(seen.actions), moves_left) and self._holds(node, state):
                self.root, self.state, self.roots, nodes["parent"][node] = node, state, seen, -1
                if tree.judge(self.nodes, self.edges, node, seen.verdicts):
                    tree.solve(self.nodes, self.edges, self.values, node)
                # A short clock may leave no time to prune, and this little is soon found again.
                is_small = self.here["visits"] < len(self.nodes) // 200 and not self.here["solved"]
                return not (is_small and self._is_full(0.85))
        return False

    def resume(self, evaluate: Evaluate) -> None:
        """Ask again what was left unanswered, or else for the root, to hear of a new version."""
        self._evaluate = evaluate
        for _ in range(len(self.requests)):
            self.requests.append(self.requests.popleft()._replace(answer=None))
        if self.version is not None and not self.requests and self.here["mover"] != CHANCE:
            leaves = Leaves(self.roots.planes, self.roots.offsets, self.roots.actions)
            self.requests.append(Request(_ROOT[:0], leaves, None))

    def step(self, limits: Limits, simulations: float) -> bool:
        """Start some of these simulations, or hear an answer. False if there is no more to do."""
        here, seconds = self.here, limits.seconds_left()
        if seconds <= 0 or (here["solved"] and (here["evaluated"] or limits.is_timed)):
            return False
        self.ask()
        leaves, is_full = int(min(simulations, self._width(limits))), self._is_full()
        if leaves and not is_full and len(self.requests) < self._in_flight:
            began = time.monotonic()
            arrays = self.nodes, self.edges, self.values
            if added := puct.select_leaves(*arrays, self.root, self.node_count, leaves):
                self.simulations += added
                self.grow(added)
                self._leaf_seconds = (time.monotonic() - began) / added
                return True
        if self.requests:
            self._hear(_LONGEST_STEP if limits.stop else seconds)
        elif leaves and is_full and seconds > self._pruning_seconds():
            self.prune()
        else:
            return False
        return True

    def prune(self) -> None:
        arrays = self.nodes, self.edges, self.values, self._table
        slots, self.edge_count = reuse.prune(*arrays, self.root, self.node_count)
        self.root, self.node_count = 0, len(slots)
        self.states = self.states.keep(self.state, slots, self.nodes["parent"][: len(slots)])
        self.reserve(self.node_count + _MOST_LEAVES, self.edge_count)  # if the root alone is huge

    def _hear(self, seconds: float) -> None:
        try:
            answer = self.receive(seconds if seconds < math.inf else None)
        except FleetError:
            self.requests[0] = self.requests[0]._replace(answer=None)
            raise
        except TimeoutError:
            if seconds == math.inf:  # so the network raised it
                raise
            return
        self._answered_by = self._answered_by or (answer.version, answer.digest)
        self.is_outdated |= self._answered_by != (answer.version, answer.digest)
        self.version = answer.version

    def _width(self, limits: Limits) -> int:
        """Simulations that run together know nothing of each other: a small tree gets few."""
        together = math.sqrt(self.here["visits"]) * (2.25 if limits.is_timed else 0.75)
        width = min(together / self._in_flight, _MOST_LEAVES)
        if limits.is_timed and self._leaf_seconds:
            width = min(width, _LONGEST_STEP / self._leaf_seconds)
        return max(1, int(width))

    def _is_full(self, share: float = 0.9) -> bool:
        nodes, edges = self.node_count + _MOST_LEAVES, self.edge_count
        return nodes > share * len(self.nodes) or edges > share * len(self.edges)

    def _pruning_seconds(self) -> float:
        each = _SCAN_SECONDS + _FREE_SECONDS * isinstance(self.states, PlainStateArray)
        staying: int = min(self.here["visits"], len(self.nodes) // 3)
        return each * self.node_count + _KEEP_SECONDS * staying

    def _suits(self, slot: int, moves: int, moves_left: int | None) -> bool:
        """Whether a node has its edges, and was searched under this cap or needs none."""
        node, cap = self.nodes[slot], NO_CAP if moves_left is None else moves_left
        is_proven = node["solved"] and 1 < abs(node["floor"]) < math.inf and node["plies"] <= cap
        same_cap = node["moves_left"] == cap or min(node["moves_left"], cap) > NO_CAP // 2
        return bool(node["end"] - node["first"] == moves and (same_cap or is_proven))

    def _holds(self, node: int, state: Any) -> bool:
        actions = []
        while node > self.root:
            actions.append(int(self.edges[self.nodes[node]["via"]]["action"]))
            node = self.nodes[node]["parent"]
        if node != self.root:
            return False
        reached = self.state
        for action in reversed(actions):
            reached = self.game.play(reached, action)
        return deep_equal(reached, state)

    def _edge_capacity(self, capacity: int) -> int:
        return capacity * _EDGES_A_NODE + len(self.roots.actions) * 4

    def _request(self, slots: Slots, seen: Observation, opened: tree.Opened) -> None:
        self.nodes["key"][slots] = _keys(seen)
        arrays = self.nodes, self.edges, self.values
        unknown = reuse.recall(*arrays, self.greed, self._table, slots[opened.rows])
        if not unknown.all():
            counts = np.diff(opened.offsets)
            opened = opened._replace(
                rows=opened.rows[unknown],
                offsets=np.append(0, np.cumsum(counts[unknown])).astype(np.int32),
                actions=opened.actions[np.repeat(unknown, counts)],
            )
        super()._request(slots, seen, opened)


def _keys(seen: Observation) -> reuse.Keys:
    planes = seen.planes.reshape(len(seen.planes), -1).view(np.uint8)
    return reuse.hash_positions(planes, seen.movers, seen.offsets, seen.actions)

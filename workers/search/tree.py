"""Search trees in flat arrays, and the kernels that grow them and carry values up.

Nodes 0 to roots - 1 are the roots, and their edges come first. A node's number is also its
slot in the game's `StateArray`. Nothing here knows a game.

Beside averages, a tree keeps exact values: an edge is solved when it ends the game or leads to
a solved node, and a node when one edge wins or all are solved. The move cap ends a game too.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.games.jit import jit
from workers.games.states import ONGOING, Slots

Records = NDArray[Any]
Floats = NDArray[np.float32]
Offsets = NDArray[np.int32]

NODE = np.dtype(
    [
        ("parent", "i4"),  # -1 at a root
        ("via", "i4"),  # the edge from the parent
        ("first", "i4"),  # its edges are first to end - 1
        ("end", "i4"),
        ("visits", "i4"),
        ("pending", "i4"),  # visits that still wait for the network
        ("moves_left", "i4"),  # before the move cap
        ("value", "f4"),  # the network's, for this node's mover
        ("mover", "i1"),
        ("evaluated", "?"),
        ("can_draw", "?"),  # one of its edges is a solved draw
        ("total", "f8"),  # of the values of all visits, for the parent's mover
    ],
    align=True,
)
EDGE = np.dtype(
    [
        ("action", "i4"),
        ("child", "i4"),  # -1 until first visited
        ("prior", "f4"),
        ("exact", "f4"),  # for the side that makes the move; NaN unless solved
    ],
    align=True,
)

# An exact value fades with each ply, so that a quick win or a slow loss is preferred.
_FADE = 0.999
_SMALLEST_PRIOR = 1e-30


class Opened(NamedTuple):
    """The rows of an observation that need the network, and their moves."""

    rows: NDArray[np.intp]
    offsets: Offsets
    actions: NDArray[np.int32]


@jit
def exact_value(nodes: Records, edges: Records, node: int) -> float:
    """The node's value for its mover if it is solved, else NaN."""
    best, unsolved = -1.0, False
    for edge in range(nodes[node].first, nodes[node].end):
        if np.isnan(edges[edge].exact):
            unsolved = True
        else:
            best = max(best, edges[edge].exact)
    return np.nan if unsolved and best <= 0 else best


@jit
def add_pending_visit(nodes: Records, node: int) -> None:
    while node >= 0:
        nodes[node].pending += 1
        node = nodes[node].parent


@jit
def back_up(nodes: Records, edges: Records, node: int, value: float, exact: bool) -> None:
    """Complete a pending visit to `node`, whose mover expects `value`."""
    while True:
        here = nodes[node]
        here.pending -= 1
        here.visits += 1
        if here.parent < 0:
            return
        if nodes[here.parent].mover != here.mover:
            value = -value
        here.total += value
        node = here.parent
        if exact:
            edges[here.via].exact = value
            nodes[node].can_draw |= value == 0
            solved = exact_value(nodes, edges, node)
            exact = not np.isnan(solved)
            if exact:
                value = solved * _FADE
        if nodes[node].can_draw:
            # A solved draw is never visited again, so this is how it counts in the averages.
            value = max(value, 0.0)


@jit
def open_nodes(
    nodes: Records,
    edges: Records,
    first_edge: int,
    slots: Slots,
    movers: NDArray[np.int8],
    outcomes: NDArray[np.int8],
    offsets: Offsets,
    actions: NDArray[np.int32],
    verdicts: NDArray[np.int8],
) -> Opened:
    """Give new nodes their edges, from `first_edge` on, and back up those already solved."""
    rows, kept = np.empty(len(slots), np.intp), 0
    kept_offsets, kept_actions = np.zeros(len(slots) + 1, np.int32), np.empty_like(actions)
    for row in range(len(slots)):
        node, start, count = nodes[slots[row]], offsets[row], offsets[row + 1] - offsets[row]
        node.first, node.end = first_edge + start, first_edge + start + count
        node.mover = movers[row]
        if node.parent >= 0:
            node.moves_left = nodes[node.parent].moves_left - 1
        for move in range(start, start + count):
            edge = edges[first_edge + move]
            edge.action, edge.child, edge.prior = actions[move], -1, 1 / count
            # A move may be judged lost for a reply that the cap leaves no time for.
            known = verdicts[move] > 0 or (verdicts[move] < 0 and node.moves_left > 1)
            edge.exact = verdicts[move] if known else np.nan
            kept_actions[kept_offsets[kept] + move - start] = actions[move]
        if outcomes[row] != ONGOING:
            value = float(outcomes[row] * (1 - 2 * movers[row]))
        elif node.moves_left == 0:
            value = 0.0
        else:
            value = exact_value(nodes, edges, slots[row]) * _FADE
        if np.isnan(value) or node.parent < 0:
            rows[kept], kept_offsets[kept + 1] = row, kept_offsets[kept] + count
            kept += 1
        else:
            node.evaluated = True
            back_up(nodes, edges, slots[row], value, True)
    return Opened(rows[:kept], kept_offsets[: kept + 1], kept_actions[: kept_offsets[kept]])


@jit
def store_evaluations(
    nodes: Records, edges: Records, slots: Slots, logits: Floats, values: Floats
) -> None:
    start = 0
    for row in range(len(slots)):
        node = nodes[slots[row]]
        count, highest, total = node.end - node.first, logits[start], 0.0
        for move in range(count):
            highest = max(highest, logits[start + move])
        for move in range(count):
            weight = np.exp(logits[start + move] - highest)
            edges[node.first + move].prior = weight
            total += weight
        for edge in range(node.first, node.end):
            edges[edge].prior = max(edges[edge].prior / total, _SMALLEST_PRIOR)
        start += count
        node.value, node.evaluated = values[row], True
        back_up(nodes, edges, slots[row], float(values[row]), False)

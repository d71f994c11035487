"""The kernels of a tree that is kept: finding a position again, and making room."""

import numpy as np
from numpy.typing import NDArray

from workers.games.jit import jit, wide
from workers.games.states import Slots
from workers.search.tree import MEAN, OWN, STALE, Offsets, Records, Values, back_up

Keys = NDArray[np.uint64]
_PRIME = np.uint64(0x100000001B3)


@jit
def hash_positions(
    planes: NDArray[np.uint8], movers: NDArray[np.int8], offsets: Offsets, actions: Offsets
) -> Keys:
    """FNV-1a of all that a network is shown. planes: (n, bytes)."""
    keys = np.empty(len(planes), np.uint64)
    for row in range(len(planes)):
        key = np.uint64(0xCBF29CE484222325) + np.uint64(movers[row] + 1)
        for index in range(planes.shape[1]):
            key = (key ^ np.uint64(planes[row, index])) * _PRIME
        for move in range(offsets[row], offsets[row + 1]):
            key = (key ^ np.uint64(actions[move])) * _PRIME
        keys[row] = key ^ key >> np.uint64(32)
    return keys


@jit
def recall(
    nodes: Records, edges: Records, values: Values, greed: float, table: Slots, slots: Slots
) -> NDArray[np.bool_]:
    """Evaluate new nodes from their twins, which other orders of moves led to. True for the rest.

    table: for each remainder of a key, a node that had it, or 0.
    """
    unknown = np.ones(len(slots), np.bool_)
    for row in range(len(slots)):
        slot = wide(slots[row])
        node = nodes[slot]
        place, count = node.key % np.uint64(len(table)), node.end - node.first
        other = table[place]
        twin = nodes[other]
        if twin.key != node.key or twin.end - twin.first != count or not twin.evaluated:
            table[place] = slot
            continue
        for move in range(count):
            edges[node.first + move].prior = edges[twin.first + move].prior
        # What was found below the twin holds here too, but for a draw by the twin's history.
        known = OWN if abs(twin.floor) <= 1 else MEAN
        for side in range(values.shape[2]):
            values[slot, OWN, side] = values[other, known, side]
        node.evaluated, unknown[row] = True, False
        back_up(nodes, edges, values, slot, greed)
    return unknown


@jit
def _threshold(nodes: Records, root: int, count: int, most_nodes: int, most_edges: int) -> int:
    """The visits that a node below the root must have to stay: a power of two."""
    node_counts, edge_counts = np.zeros(32, np.int64), np.zeros(32, np.int64)
    ranks = np.full(count, -1, np.int8)
    ranks[root] = 31
    for slot in range(root + 1, count):
        node = nodes[slot]
        if node.parent >= 0 and ranks[node.parent] >= 0:
            rank = 0
            while node.visits >> rank + 1:
                rank += 1
            ranks[slot] = rank
            node_counts[ranks[node.parent] if node.solved else rank] += 1
            edge_counts[rank] += node.end - node.first
    for rank in range(31, -1, -1):
        most_nodes, most_edges = most_nodes - node_counts[rank], most_edges - edge_counts[rank]
        if most_nodes < 0 or most_edges < 0:
            return 2 << rank
    return 1


@jit
def prune(
    nodes: Records, edges: Records, values: Values, table: Slots, root: int, count: int
) -> tuple[Slots, int]:
    """Move the most visited nodes below `root` to the front, up to a third of the room.

    What a node has learnt from children that go becomes its own estimate. A solved child that
    would go stays without its edges, so no proof is lost. No visit may be pending. Returns the old
    numbers of the nodes that stay, and how many edges they have.
    """
    places, kept = np.full(count, -1, np.int32), np.empty(count, np.int32)
    least = _threshold(nodes, root, count, len(nodes) // 3, len(edges) // 3)
    table[:] = 0
    node_count = edge_count = 0
    for slot in range(root, count):
        old = nodes[slot]
        parent = places[old.parent] if slot > root and old.parent >= 0 else -1
        if slot > root:
            if parent < 0 or nodes[parent].first == nodes[parent].end:
                continue
            # The parent has moved, and this is how far: `untried` keeps where its edges were.
            old.via += nodes[parent].first - nodes[parent].untried
            if old.visits < least and not old.solved:
                edges[old.via].child = -1
                for side in range(values.shape[2]):
                    values[parent, OWN, side] = values[parent, MEAN, side]
                continue
            old.sibling, nodes[parent].youngest = nodes[parent].youngest, node_count
            edges[old.via].child = node_count
        moves = old.end - old.first if old.visits >= least or slot == root else 0
        for move in range(moves):
            edges[edge_count + move] = edges[old.first + move]
        old.parent, old.youngest, old.untried = parent, -1, old.first
        old.first, old.end = edge_count, edge_count + moves
        if moves and not old.solved:
            table[old.key % np.uint64(len(table))] = node_count
        nodes[node_count] = old
        for side in range(values.shape[2]):
            values[node_count, OWN, side] = values[slot, OWN, side]
            values[node_count, MEAN, side] = values[slot, MEAN, side]
        places[slot], kept[node_count] = node_count, slot
        node_count, edge_count = node_count + 1, edge_count + moves
    for slot in range(node_count):
        nodes[slot].untried = STALE
    return kept[:node_count], edge_count

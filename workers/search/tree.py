"""Search trees in flat arrays, and the kernels that grow them and carry values up.

A node's number is also its slot in the game's `StateArray`, and is above its parent's. Nothing
here knows a game.

A node has a value for each side: the average over its visits or, where dice decide, the
expectation over their outcomes. Beside averages, a tree keeps exact values: an edge is solved when
it ends the game or leads to a solved node, and a node when one move wins or all edges are solved.
The move cap ends a game too.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.games.jit import jit, lean, wide
from workers.games.states import ALLOWS_WIN, CHANCE, DRAWS, LOSES, ONGOING, WINS, Slots

Records = NDArray[Any]
Floats = NDArray[np.float32]
Offsets = NDArray[np.int32]
Values = NDArray[np.float64]
"""(nodes, 2, sides): each node's OWN estimate, which is the network's, and its MEAN."""
OWN, MEAN = 0, 1

NODE = np.dtype(
    [
        ("q", "f8"),  # its mean, for the parent's mover
        ("weight", "f8"),  # in the parent's mean
        ("visits", "i4"),
        ("pending", "i4"),  # visits that still wait for the network
        ("via", "i4"),  # the edge from the parent
        ("sibling", "i4"),  # the parent's next older child, or -1
        ("youngest", "i4"),  # of its children, or -1
        ("parent", "i4"),  # -1 at a root
        ("mover", "i1"),  # or CHANCE
        ("evaluated", "?"),
        ("solved", "?"),
        ("first", "i4"),  # its edges are first to end - 1
        ("end", "i4"),
        ("floor", "f4"),  # the best exact value among its moves, or -inf
        ("plies", "i4"),  # to the end of the game, once it is solved
        ("moves_left", "i4"),  # before the move cap
        ("untried", "i4"),  # its likeliest open edge with no child: -1 if none, or STALE
        ("untried_prior", "f4"),  # of all such edges together
        ("seed", "u4"),  # of the next dice; the moves of a node meet the same ones
        ("key", "u8"),  # a hash of its planes and moves, in a tree that is kept
    ],
    align=True,
)
EDGE = np.dtype(
    [
        ("action", "i4"),
        ("child", "i4"),  # -1 until first visited
        ("prior", "f4"),  # or the probability, where dice decide
        ("exact", "f4"),  # for the side that makes the move; NaN unless solved
    ],
    align=True,
)

WON = float(2**20)
"""As an exact value, a win in `n` plies is WON - n and a loss n - WON, so that a quick win and a
slow loss come first. Any other outcome is itself."""
STALE = -2
_SMALLEST_PRIOR = 1e-30
_GOLDEN = 0.6180339887498949


class Opened(NamedTuple):
    """What became of the rows of an observation.

    rows, offsets, actions: those that need the network, and their moves.
    rolling, rolls: the nodes where dice decide, and the edge by which each visit goes on.
    """

    rows: NDArray[np.intp]
    offsets: Offsets
    actions: NDArray[np.int32]
    rolling: Slots
    rolls: NDArray[np.int32]


@lean
def outcome_of(exact: float) -> float:
    return min(max(float(exact), -1.0), 1.0)


@lean
def add_pending(nodes: Records, node: int, visits: int) -> None:
    """To a node and all above it."""
    while node >= 0:
        nodes[node].pending += visits
        node = nodes[node].parent


@lean
def add_child(nodes: Records, edges: Records, node: int, edge: int, free: int) -> None:
    """Make node `free`, which a visit that is pending at `node` goes on to."""
    parent, child = nodes[node], nodes[free]
    child.parent, child.via, child.sibling, child.youngest = node, edge, parent.youngest, -1
    child.visits, child.pending, child.evaluated, child.solved = 0, 1, False, False
    child.moves_left, child.seed = parent.moves_left - 1, parent.seed
    if parent.mover == CHANCE:
        child.moves_left = parent.moves_left
        child.seed = (parent.seed * 69069 + (edge - parent.first + 1) * 0x6A09E667) & 0xFFFFFFFF
    edges[edge].child, parent.youngest, parent.untried = free, free, STALE


@lean
def roll(nodes: Records, edges: Records, node: int) -> int:
    """The unsolved outcome of the dice that the next visit takes; -1 if all wait.

    Visits step round the probabilities by the golden ratio, from a random start, and pass over an
    outcome that has had its share. So few visits are a fair sample, however many the outcomes.
    """
    here = nodes[node]
    made, count, start = here.visits + here.pending, here.end - here.first, 0
    point = (here.seed / 2.0**32 + made * _GOLDEN) % 1.0
    while start < count - 1 and point >= edges[here.first + start].prior:
        point -= edges[here.first + start].prior
        start += 1
    best, best_share = -1, np.inf
    for step in range(count):
        edge = here.first + (start + step) % count
        child = edges[edge].child
        if child < 0:
            return int(edge)
        if nodes[child].evaluated and not nodes[child].solved:
            share = (nodes[child].visits + nodes[child].pending) / edges[edge].prior
            if share <= made:
                return int(edge)
            if share < best_share:
                best, best_share = edge, share
    return best


@lean
def _take_best_exact(nodes: Records, edges: Records, values: Values, node: int) -> None:
    """Make the mean that of its best solved moves. Which of equals it would take is not known."""
    here, sides, equals, plies = nodes[node], values.shape[2], 0, 0
    best = outcome_of(here.floor)
    for side in range(sides):
        values[node, MEAN, side] = 0.0
    for edge in range(here.first, here.end):
        child = edges[edge].child
        if not np.isnan(edges[edge].exact) and outcome_of(edges[edge].exact) == best:
            equals += 1
            searched = child >= 0 and nodes[child].solved
            plies = max(plies, nodes[child].plies if searched else 0)
            for side in range(sides):
                other = values[child, MEAN, side] if searched else -best / max(sides - 1, 1)
                values[node, MEAN, side] += other
    for side in range(sides):
        values[node, MEAN, side] /= equals
    values[node, MEAN, here.mover] = best
    here.plies = int(WON - abs(here.floor)) if abs(here.floor) > 1 else plies + 1


@lean
def solve(nodes: Records, edges: Records, values: Values, node: int) -> None:
    """Take note of a node's solved edges."""
    here, best, unsolved = nodes[node], -np.inf, False
    for edge in range(here.first, here.end):
        if np.isnan(edges[edge].exact):
            unsolved = True
        else:
            best = max(best, edges[edge].exact)
    if here.mover == CHANCE:
        here.solved = not unsolved
        return
    here.floor, here.solved = best, best > 1 or not unsolved
    if here.solved:
        _take_best_exact(nodes, edges, values, node)


@lean
def _expect(nodes: Records, edges: Records, values: Values, node: int) -> None:
    """Outcomes count by their probabilities. Those that were lucky to be drawn, being the most
    like the ones that were not, also stand in for these."""
    here, child, seen, luck, outcomes = nodes[node], nodes[node].youngest, 0.0, 1e-300, 0
    while child >= 0:
        if nodes[child].visits:
            probability = float(edges[nodes[child].via].prior)
            seen, outcomes = seen + probability, outcomes + 1
            luck += np.exp(-here.visits * probability)
        child = nodes[child].sibling
    unseen = 0.0 if outcomes == here.end - here.first else max(1 - seen, 0.0)
    child, total, here.plies = here.youngest, 0.0, 0
    for side in range(values.shape[2]):
        values[node, MEAN, side] = 0.0
    while child >= 0:
        if nodes[child].visits:
            weight = float(edges[nodes[child].via].prior)
            weight += unseen * np.exp(-here.visits * weight) / luck
            total, here.plies = total + weight, max(here.plies, nodes[child].plies)
            for side in range(values.shape[2]):
                values[node, MEAN, side] += weight * values[child, MEAN, side]
        child = nodes[child].sibling
    for side in range(values.shape[2]):
        values[node, MEAN, side] /= total


@lean
def _average(nodes: Records, edges: Records, values: Values, node: int, greed: float) -> None:
    here, sides = nodes[node], values.shape[2]
    for side in range(sides):
        values[node, MEAN, side] = 0.0
    child, total, own = here.youngest, 0.0, here.visits
    while child >= 0:
        below = nodes[child]
        if below.visits:
            own, total = own - below.visits, total + below.weight
            for side in range(sides):
                values[node, MEAN, side] += below.weight * values[child, MEAN, side]
        child = below.sibling
    weight = max(own, 1) * (np.exp(greed * values[node, OWN, here.mover]) if greed else 1.0)
    for side in range(sides):
        values[node, MEAN, side] += weight * values[node, OWN, side]
        values[node, MEAN, side] /= total + weight
    # A solved move is never visited again, so this is how it counts.
    if here.floor > values[node, MEAN, here.mover]:
        _take_best_exact(nodes, edges, values, node)


@lean
def back_up(nodes: Records, edges: Records, values: Values, node: int, greed: float) -> None:
    """Complete a pending visit to a node that is evaluated or solved.

    With `greed`, a move weighs exp(greed * Q) for each visit, and one that is solved nothing.
    """
    while True:
        here = nodes[node]
        here.pending -= 1
        here.visits += 1
        if here.mover == CHANCE:
            _expect(nodes, edges, values, node)
        elif not here.solved:
            _average(nodes, edges, values, node, greed)
        if here.parent < 0:
            return
        q = here.q = values[node, MEAN, max(nodes[here.parent].mover, 0)]
        here.weight = here.visits
        if greed:
            here.weight *= 0.0 if here.solved else np.exp(greed * q)
        node = here.parent
        if here.solved:
            edges[here.via].exact = np.sign(q) * (WON - here.plies - 1) if abs(q) >= 1 else q
            solve(nodes, edges, values, node)


@lean
def judge(nodes: Records, edges: Records, node: int, verdicts: NDArray[np.int8]) -> bool:
    """Solve the moves that have verdicts. False if there are none."""
    here, found = nodes[node], False
    for move in range(len(verdicts)):
        edge, verdict = edges[here.first + move], verdicts[move]
        # A move may be judged lost for a reply that the cap leaves no time for.
        if verdict == 0 or (verdict == ALLOWS_WIN and here.moves_left == 1):
            continue
        found, here.untried = True, STALE
        if verdict in (WINS, LOSES):
            edge.exact = np.sign(verdict) * (WON - 1)
        else:
            edge.exact = 0.0 if verdict == DRAWS else 2 - WON
    return found


@jit
def open_nodes(
    nodes: Records,
    edges: Records,
    values: Values,
    first_edge: int,
    greed: float,
    slots: Slots,
    movers: NDArray[np.int8],
    outcomes: Floats,
    offsets: Offsets,
    actions: NDArray[np.int32],
    verdicts: NDArray[np.int8],
    probabilities: Floats,
) -> Opened:
    """Give new nodes their edges, from `first_edge` on, and back up those already solved."""
    rows, kept, rolled = np.empty(len(slots), np.intp), 0, 0
    kept_offsets, kept_actions = np.zeros(len(slots) + 1, np.int32), np.empty_like(actions)
    rolling, rolls = np.empty_like(slots), np.empty_like(slots)
    for row in range(len(slots)):
        slot, start, count = wide(slots[row]), offsets[row], offsets[row + 1] - offsets[row]
        node = nodes[slot]
        node.first, node.end = first_edge + start, first_edge + start + count
        node.mover, node.floor, node.plies, node.untried = movers[row], -np.inf, 0, STALE
        for move in range(start, start + count):
            edge = edges[first_edge + move]
            edge.action, edge.child, edge.exact = actions[move], -1, np.nan
            edge.prior = probabilities[move] if node.mover == CHANCE else 1 / count
            kept_actions[kept_offsets[kept] + move - start] = actions[move]
        for side in range(values.shape[2]):
            values[slot, OWN, side] = values[slot, MEAN, side] = 0.0
        if node.mover == CHANCE:
            node.evaluated = True
            rolling[rolled], rolls[rolled] = slot, roll(nodes, edges, slot)
            rolled += 1
            continue
        if outcomes[row, 0] != ONGOING:
            node.solved = True
            for side in range(values.shape[2]):
                given = side < outcomes.shape[1]
                values[slot, MEAN, side] = outcomes[row, side] if given else -outcomes[row, 0]
        elif node.moves_left == 0:
            node.solved, node.end = True, node.first
        elif judge(nodes, edges, slot, verdicts[start : start + count]):
            solve(nodes, edges, values, slot)
        if node.solved and node.parent >= 0:
            node.evaluated = True
            back_up(nodes, edges, values, slot, greed)
        else:
            rows[kept], kept_offsets[kept + 1] = row, kept_offsets[kept] + count
            kept += 1
    kept_offsets, kept_actions = kept_offsets[: kept + 1], kept_actions[: kept_offsets[kept]]
    return Opened(rows[:kept], kept_offsets, kept_actions, rolling[:rolled], rolls[:rolled])


@lean
def add_children(
    nodes: Records, edges: Records, parents: Slots, chosen: NDArray[np.int32], free: int
) -> None:
    for n in range(len(parents)):
        add_child(nodes, edges, wide(parents[n]), wide(chosen[n]), free + n)


@jit
def last_moves(
    nodes: Records, edges: Records, start: int, end: int
) -> tuple[Slots, NDArray[np.int32]]:
    """The parents of a range of nodes, and the actions that lead to them."""
    parents, actions = np.empty(end - start, np.int32), np.empty(end - start, np.int32)
    for n in range(end - start):
        parents[n], actions[n] = nodes[start + n].parent, edges[nodes[start + n].via].action
    return parents, actions


@lean
def store_evaluations(
    nodes: Records,
    edges: Records,
    values: Values,
    greed: float,
    slots: Slots,
    logits: Floats,
    estimates: Floats,
) -> None:
    """estimates: (n, 1) for the mover alone, or (n, sides) from the mover on."""
    start, sides = 0, values.shape[2]
    for row in range(len(slots)):
        slot = wide(slots[row])
        node = nodes[slot]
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
        for after in range(sides):
            given = after < estimates.shape[1]
            value = estimates[row, after] if given else -estimates[row, 0] / (sides - 1)
            values[slot, OWN, (node.mover + after) % sides] = value
        node.evaluated = True
        back_up(nodes, edges, values, slot, greed)

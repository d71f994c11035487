"""Which move to try next in a tree that is kept: PUCT, which needs no budget known beforehand."""

import numpy as np

from workers.games.jit import jit, lean, wide
from workers.games.states import CHANCE
from workers.search.tree import MEAN, STALE, Records, Values, add_child, add_pending, roll

# Exploration grows with the logarithm of a node's visits, as in KataGo.
_EXPLORATION, _GROWTH, _GROWTH_VISITS = 1.1, 0.4, 500.0
_FIRST_PLAY = 0.25  # an untried move is taken to be this much worse, once the likely ones are tried
_EVEN_SHARE = 0.03  # of the prior, so that no move is ignored for ever
_VIRTUAL_LOSS = 0.25  # for each visit that still waits


@lean
def _find_untried(nodes: Records, edges: Records, node: int) -> None:
    here, best, total = nodes[node], -1, 0.0
    for edge in range(here.first, here.end):
        if edges[edge].child < 0 and np.isnan(edges[edge].exact):
            total += edges[edge].prior
            if best < 0 or edges[edge].prior > edges[best].prior:
                best = edge
    here.untried, here.untried_prior = best, total


@lean
def _next_edge(nodes: Records, edges: Records, values: Values, node: int) -> int:
    """The priors are shared among the unsolved moves alone."""
    here = nodes[node]
    if here.untried == STALE:
        _find_untried(nodes, edges, node)
    child, tried = here.youngest, 0.0
    while child >= 0:
        if np.isnan(edges[nodes[child].via].exact):
            tried += edges[nodes[child].via].prior
        child = nodes[child].sibling
    prior, visits = tried + here.untried_prior, here.visits + here.pending
    mean = values[node, MEAN, here.mover]
    spread = np.sqrt(max(1 - mean * mean, 0.15))  # near a win or a loss, values lie closer
    scale = (_EXPLORATION + _GROWTH * np.log1p(visits / _GROWTH_VISITS)) * np.sqrt(visits) * spread
    even = _EVEN_SHARE / (here.end - here.first)
    unknown = mean - _FIRST_PLAY * spread * np.sqrt(tried / prior)
    best, best_score, child = wide(here.untried), -np.inf, here.youngest
    if best >= 0:
        best_score = unknown + scale * (edges[best].prior / prior + even)
    while child >= 0:
        below = nodes[child]
        edge = edges[below.via]
        if np.isnan(edge.exact):
            q = unknown
            if below.visits:
                waiting = _VIRTUAL_LOSS * below.pending
                q = (below.q * below.visits - waiting) / (below.visits + waiting)
            score = q + scale * (edge.prior / prior + even) / (1 + below.visits + below.pending)
            if score > best_score:
                best, best_score = below.via, score
        child = below.sibling
    return int(best)


@jit
def select_leaves(
    nodes: Records, edges: Records, values: Values, root: int, free: int, leaves: int
) -> int:
    """Start up to `leaves` simulations, and return how many. Their nodes count from `free`.

    A walk that meets a node which waits for the network adds nothing, but counts as pending until
    the end. So later walks turn elsewhere only as more visits would have.
    """
    collided, collisions, added = np.empty(2 * leaves, np.int64), 0, 0
    while added < leaves and collisions < len(collided):
        node, edge = root, -1
        while nodes[node].evaluated:
            if nodes[node].mover == CHANCE:
                edge = roll(nodes, edges, node)
            else:
                edge = _next_edge(nodes, edges, values, node)
            if edge < 0 or edges[edge].child < 0:
                break
            node, edge = wide(edges[edge].child), -1
        add_pending(nodes, node, wide(1))
        if edge >= 0:
            add_child(nodes, edges, node, edge, free + added)
            added += 1
        else:
            collided[collisions] = node
            collisions += 1
    for n in range(collisions):
        add_pending(nodes, collided[n], wide(-1))
    return added

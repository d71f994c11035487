"""Which move to try next, and which to play: the kernels of Gumbel AlphaZero search.

The method is from "Policy improvement by planning with Gumbel" (Danihelka et al., 2022). At a
root, sequential halving shares the simulations among moves sampled without replacement. Below
it, visits follow the improved policy, softmax(logits + sigma(completed Q)). Each candidate has
its own subtree, so one leaf for each can be evaluated together without changing the result.

No simulation enters a solved move, so each adds a node, and a tree with fewer nodes than there are
simulations is solved. The best solved moves, such as draws, still compete for the final choice and
the policy target, unless they lose.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.games.jit import flag, jit, lean, wide
from workers.games.states import CHANCE
from workers.search.tree import (
    OWN,
    Floats,
    Records,
    Values,
    add_child,
    add_pending,
    outcome_of,
    roll,
)

Scores = NDArray[np.float64]

C_VISIT, C_SCALE = 50.0, 0.1
_INCUMBENCY = 1e9  # ranks every remaining candidate above every other move

ROOT = np.dtype(
    [
        ("width", "i4"),  # candidates in this phase; 0 before the first
        ("phases", "i4"),
        ("spent", "i4"),  # simulations started
        ("phase_start", "i4"),  # `spent` when this phase began
    ]
)
ROOT_EDGE = np.dtype([("noise", "f8"), ("candidate", "?")], align=True)


class Halving(NamedTuple):
    """What each root keeps beside its tree. scratch: (the most moves that any node can have,)."""

    roots: Records
    root_edges: Records
    scratch: Scores


@lean
def _sigmas(
    nodes: Records, edges: Records, values: Values, node: int, solved: bool, sigmas: Scores
) -> None:
    """Write sigma(completed Q) of each move, less its maximum; -inf for a move ruled out.

    Solved moves are ruled out, but with `solved` not the best of them, unless those lose.
    """
    here = nodes[node]
    first, count = here.first, here.end - here.first
    if here.solved:
        for move in range(count):
            sigmas[move] = 0.0 if edges[first + move].exact == here.floor else -np.inf
        return
    least = max(here.floor, -1.0) if solved else np.inf
    visits, most, weight, weighted, low, high, unvisited = 0, 0, 0.0, 0.0, np.inf, -np.inf, False
    for move in range(count):
        edge = edges[first + move]
        made = nodes[edge.child].visits if edge.child >= 0 else 0
        if edge.exact < least:
            sigmas[move] = -np.inf
        elif made == 0 and np.isnan(edge.exact):
            sigmas[move], unvisited = np.nan, True
        else:
            q = sigmas[move] = nodes[edge.child].q if np.isnan(edge.exact) else edge.exact
            visits, most = visits + made, max(most, made)
            weight, weighted = weight + edge.prior, weighted + edge.prior * q
            low, high = min(low, q), max(high, q)
    own = values[node, OWN, here.mover]
    mixed = (own + (visits * weighted / weight if visits else 0.0)) / (1 + visits)
    if unvisited:
        low, high = min(low, mixed), max(high, mixed)
    scale = (C_VISIT + most) * C_SCALE / max(high - low, 1e-6)
    for move in range(count):
        sigmas[move] = ((mixed if np.isnan(sigmas[move]) else sigmas[move]) - high) * scale


@lean
def _improved_policy(
    nodes: Records, edges: Records, values: Values, node: int, solved: bool, policy: Scores
) -> None:
    first, count = nodes[node].first, nodes[node].end - nodes[node].first
    _sigmas(nodes, edges, values, node, solved, policy)
    total, sigma, factor = 0.0, 0.0, 1.0
    for move in range(count):
        if policy[move] != sigma:  # the unvisited share one sigma, which saves most exponentials
            sigma, factor = policy[move], np.exp(policy[move])
        policy[move] = edges[first + move].prior * factor
        total += policy[move]
    for move in range(count):
        policy[move] /= total


@lean
def _next_edge(nodes: Records, edges: Records, values: Values, node: int, policy: Scores) -> int:
    """The unsolved edge whose visits lag furthest behind the improved policy; -1 if all wait."""
    if nodes[node].mover == CHANCE:
        return roll(nodes, edges, node)
    _improved_policy(nodes, edges, values, node, flag(False), policy)
    first, total = nodes[node].first, nodes[node].visits + nodes[node].pending
    best, best_lag = -1, -np.inf
    for edge in range(first, nodes[node].end):
        child, lag = edges[edge].child, policy[edge - first]
        if not np.isnan(edges[edge].exact) or (child >= 0 and not nodes[child].evaluated):
            continue
        if child >= 0:
            lag -= (nodes[child].visits + nodes[child].pending) / total
        if lag > best_lag:
            best, best_lag = edge, lag
    return best


@lean
def _simulate(
    nodes: Records, edges: Records, values: Values, node: int, edge: int, free: int, scratch: Scores
) -> bool:
    """Walk down from an edge to a new node, numbered `free`. False if the way is blocked."""
    while edge >= 0:
        child = wide(edges[edge].child)
        if child < 0:
            add_child(nodes, edges, node, edge, free)
            add_pending(nodes, node, wide(1))
            return True
        if not nodes[child].evaluated:
            break
        node, edge = child, _next_edge(nodes, edges, values, child, scratch)
    return False


@jit
def _keep_best(
    nodes: Records,
    edges: Records,
    values: Values,
    halving: Halving,
    root: int,
    width: int,
    solved: bool,
) -> NDArray[np.int64]:
    """Make the `width` best moves the candidates, and return their edges, best first.

    Other moves come in only to replace candidates that were solved. With `solved`, the best
    solved moves count as candidates.
    """
    _, root_edges, scores = halving
    first, count = nodes[root].first, nodes[root].end - nodes[root].first
    _sigmas(nodes, edges, values, root, solved, scores)
    for move in range(count):
        extra = root_edges[first + move]
        scores[move] += extra.noise + np.log(edges[first + move].prior)
        scores[move] += _INCUMBENCY * (extra.candidate or abs(edges[first + move].exact) <= 1)
        extra.candidate = False
    chosen = np.empty(width, np.int64)
    for place in range(width):
        best = 0
        for move in range(count):
            if scores[move] > scores[best]:
                best = move
        if scores[best] == -np.inf:
            return chosen[:place]
        chosen[place], scores[best] = first + best, -np.inf
        root_edges[first + best].candidate = True
    return chosen


@lean
def _allowance(
    nodes: Records, edges: Records, roots: Records, root: int, budget: int, considered: int
) -> int:
    """How many simulations a root may start now. Begins the next phase when one is complete."""
    node, plan, playable = nodes[root], roots[root], 0
    if not node.evaluated or node.solved:
        return 0
    for edge in range(node.first, node.end):
        playable += not edges[edge].exact < -1
    left = (min(budget, 1) if playable == 1 else budget) - plan.spent  # a forced move needs only Q
    if left <= 0:
        return 0
    if plan.width == 0:
        plan.width = min(considered, playable, budget)
        plan.phases = max(1, int(np.ceil(np.log2(plan.width))))
    while plan.width > 2:
        quota = plan.width * max(1, budget // (plan.phases * plan.width))
        if plan.spent - plan.phase_start < quota:
            return int(min(left, plan.phase_start + quota - plan.spent))
        if node.pending:
            return 0
        plan.width, plan.phase_start = max(2, plan.width // 2), plan.spent
    return int(left)


@jit
def select_leaves(
    nodes: Records,
    edges: Records,
    values: Values,
    halving: Halving,
    free: int,
    budget: int,
    considered: int,
    leaves: int,
) -> int:
    """Start one simulation for each candidate of each root, or more to make `leaves` in all.

    Returns how many nodes that adds, numbered from `free`.
    """
    roots, first_new = halving.roots, free
    allowances, searching = np.empty(len(roots), np.int32), 0
    for root in range(len(roots)):
        allowances[root] = _allowance(nodes, edges, roots, root, budget, considered)
        searching += allowances[root] > 0
    for root in range(len(roots)):
        if allowances[root] <= 0:
            continue
        plan = roots[root]
        width = wide(plan.width)
        candidates = _keep_best(nodes, edges, values, halving, root, width, flag(False))
        rounds = max(1, leaves // (searching * len(candidates)))
        for turn in range(min(allowances[root], rounds * len(candidates))):
            edge = candidates[turn % len(candidates)]
            if _simulate(nodes, edges, values, root, edge, free, halving.scratch):
                plan.spent += 1
                free += 1
    return free - first_new


@jit
def conclude(
    nodes: Records, edges: Records, values: Values, halving: Halving
) -> tuple[NDArray[np.int64], Floats, Floats]:
    """Each root's edge and its Q, (roots,), and the improved policy over all root edges."""
    roots, one, yes, no = len(halving.roots), wide(1), flag(True), flag(False)
    chosen, qs = np.empty(roots, np.int64), np.empty(roots, np.float32)
    policy = np.empty(len(halving.root_edges), np.float32)
    for root in range(roots):
        here = nodes[root]
        if abs(here.floor) <= 1:  # keep the best unsolved move, to set against the solved
            _keep_best(nodes, edges, values, halving, root, one, no)
        chosen[root] = _keep_best(nodes, edges, values, halving, root, one, yes)[0]
        edge, qs[root] = edges[chosen[root]], values[root, OWN, here.mover]
        if not np.isnan(edge.exact):
            qs[root] = outcome_of(edge.exact)
        elif edge.child >= 0 and nodes[edge.child].visits:
            qs[root] = nodes[edge.child].q
        _improved_policy(nodes, edges, values, root, yes, halving.scratch)
        for move in range(here.end - here.first):
            policy[here.first + move] = halving.scratch[move]
    return chosen, qs, policy

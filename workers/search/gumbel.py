"""Which move to try next, and which to play: the kernels of Gumbel AlphaZero search.

The method is from "Policy improvement by planning with Gumbel" (Danihelka et al., 2022). At a
root, sequential halving shares the simulations among moves sampled without replacement. Below
it, visits follow the improved policy, softmax(logits + sigma(completed Q)). Each candidate has
its own subtree, so one leaf for each can be evaluated together without changing the result.

No simulation enters a solved move, so each adds a node, and a tree with fewer nodes than there are
simulations is solved. A solved draw still competes for the final choice and the policy target.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.games.jit import jit
from workers.games.states import Slots
from workers.search.tree import Floats, Records, add_pending_visit, exact_value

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


class Forest(NamedTuple):
    """One tree for each root. scratch: (the most moves that any node can have,)."""

    nodes: Records
    edges: Records
    roots: Records
    root_edges: Records
    scratch: Scores


@jit
def _q(nodes: Records, edges: Records, edge: int) -> float:
    """A move's value for the side that makes it; NaN if nothing is known."""
    exact, child = float(edges[edge].exact), edges[edge].child
    if not np.isnan(exact) or child < 0 or nodes[child].visits == 0:
        return exact
    return float(nodes[child].total / nodes[child].visits)


@jit
def _sigmas(nodes: Records, edges: Records, node: int, draws: bool, sigmas: Scores) -> None:
    """Write sigma(completed Q) of each move, less its maximum; -inf for a move ruled out.

    Solved losses are ruled out, and without `draws` so are solved draws.
    """
    first, count = nodes[node].first, nodes[node].end - nodes[node].first
    solved = exact_value(nodes, edges, node)
    if not np.isnan(solved):
        for move in range(count):
            sigmas[move] = 0.0 if edges[first + move].exact == solved else -np.inf
        return
    visits, most, weight, weighted, low, high, unvisited = 0, 0, 0.0, 0.0, np.inf, -np.inf, False
    for move in range(count):
        edge = edges[first + move]
        if edge.exact < 0 or (edge.exact == 0 and not draws):
            sigmas[move] = -np.inf
        elif edge.child < 0 or nodes[edge.child].visits == 0:
            sigmas[move], unvisited = np.nan, True
        else:
            child = nodes[edge.child]
            q = sigmas[move] = 0.0 if edge.exact == 0 else child.total / child.visits
            visits, most = visits + child.visits, max(most, child.visits)
            weight, weighted = weight + edge.prior, weighted + edge.prior * q
            low, high = min(low, q), max(high, q)
    mixed = (nodes[node].value + (visits * weighted / weight if visits else 0.0)) / (1 + visits)
    if unvisited:
        low, high = min(low, mixed), max(high, mixed)
    scale = (C_VISIT + most) * C_SCALE / max(high - low, 1e-6)
    for move in range(count):
        sigmas[move] = ((mixed if np.isnan(sigmas[move]) else sigmas[move]) - high) * scale


@jit
def _improved_policy(
    nodes: Records, edges: Records, node: int, draws: bool, policy: Scores
) -> None:
    first, count = nodes[node].first, nodes[node].end - nodes[node].first
    _sigmas(nodes, edges, node, draws, policy)
    total, sigma, factor = 0.0, 0.0, 1.0
    for move in range(count):
        if policy[move] != sigma:  # the unvisited share one sigma, which saves most exponentials
            sigma, factor = policy[move], np.exp(policy[move])
        policy[move] = edges[first + move].prior * factor
        total += policy[move]
    for move in range(count):
        policy[move] /= total


@jit
def _next_edge(nodes: Records, edges: Records, node: int, policy: Scores) -> int:
    """The unsolved edge whose visits lag furthest behind the improved policy; -1 if all wait."""
    _improved_policy(nodes, edges, node, False, policy)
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


@jit
def _simulate(
    nodes: Records, edges: Records, node: int, edge: int, free: int, scratch: Scores
) -> bool:
    """Walk down from an edge to a new node, numbered `free`. False if the way is blocked."""
    while edge >= 0:
        child = int(edges[edge].child)
        if child < 0:
            edges[edge].child, nodes[free].parent, nodes[free].via = free, node, edge
            add_pending_visit(nodes, free)
            return True
        if not nodes[child].evaluated:
            break
        node, edge = child, _next_edge(nodes, edges, child, scratch)
    return False


@jit
def _keep_best(forest: Forest, root: int, width: int, draws: bool) -> NDArray[np.int64]:
    """Make the `width` best moves the candidates, and return their edges, best first.

    Other moves come in only to replace candidates that were solved. With `draws`, every solved
    draw counts as a candidate.
    """
    nodes, edges, _, root_edges, scores = forest
    first, count = nodes[root].first, nodes[root].end - nodes[root].first
    _sigmas(nodes, edges, root, draws, scores)
    for move in range(count):
        extra = root_edges[first + move]
        scores[move] += extra.noise + np.log(edges[first + move].prior)
        scores[move] += _INCUMBENCY * (extra.candidate or edges[first + move].exact == 0)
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


@jit
def _allowance(forest: Forest, root: int, budget: int, considered: int) -> int:
    """How many simulations a root may start now. Begins the next phase when one is complete."""
    node, plan, playable = forest.nodes[root], forest.roots[root], 0
    if not node.evaluated or not np.isnan(exact_value(forest.nodes, forest.edges, root)):
        return 0
    for edge in range(node.first, node.end):
        playable += not forest.edges[edge].exact < 0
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
    forest: Forest, free: int, budget: int, considered: int, leaves: int
) -> tuple[Slots, NDArray[np.int32]]:
    """Start one simulation for each candidate of each root, or more to make `leaves` in all.

    New nodes are numbered from `free`. Returns their parents, and the actions that lead to them.
    """
    nodes, edges, first_new = forest.nodes, forest.edges, free
    allowances, searching = np.empty(len(forest.roots), np.int32), 0
    for root in range(len(forest.roots)):
        allowances[root] = _allowance(forest, root, budget, considered)
        searching += allowances[root] > 0
    for root in range(len(forest.roots)):
        if allowances[root] <= 0:
            continue
        plan = forest.roots[root]
        candidates = _keep_best(forest, root, plan.width, False)
        rounds = max(1, leaves // (searching * len(candidates)))
        for turn in range(min(allowances[root], rounds * len(candidates))):
            edge = candidates[turn % len(candidates)]
            if _simulate(nodes, edges, root, edge, free, forest.scratch):
                plan.spent += 1
                free += 1
    parents, actions = np.empty(free - first_new, np.int32), np.empty(free - first_new, np.int32)
    for n in range(free - first_new):
        parents[n], actions[n] = nodes[first_new + n].parent, edges[nodes[first_new + n].via].action
    return parents, actions


@jit
def conclude(forest: Forest) -> tuple[NDArray[np.int32], Floats, Floats]:
    """Each root's move and its Q, (roots,), and the improved policy over all root edges."""
    nodes, edges, roots = forest.nodes, forest.edges, len(forest.roots)
    actions, values = np.empty(roots, np.int32), np.empty(roots, np.float32)
    policy = np.empty(len(forest.root_edges), np.float32)
    for root in range(roots):
        if nodes[root].can_draw:  # keep the best unsolved move, to set against the draws
            _keep_best(forest, root, 1, False)
        edge = _keep_best(forest, root, 1, True)[0]
        q = _q(nodes, edges, edge)
        if not np.isnan(edges[edge].exact):
            q = np.sign(q)
        actions[root], values[root] = edges[edge].action, nodes[root].value if np.isnan(q) else q
        _improved_policy(nodes, edges, root, True, forest.scratch)
        for move in range(nodes[root].end - nodes[root].first):
            policy[nodes[root].first + move] = forest.scratch[move]
    return actions, values, policy

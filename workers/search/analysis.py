"""What a reused tree makes of its root: the moves, best first."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.games import Game
from workers.search.reused_tree import ReusedTree
from workers.search.tree import OWN, WON

_CONTENDER = 0.2  # of the most visits, which a move must have to be chosen for its value
_DOUBT = 1.0  # taken from a value, over the root of its visits


class Move(NamedTuple):
    """probability: its share of the search; with no simulations, of the network's policy.

    value: from -1 to 1, for the side that makes it. Without visits, the position's own.
    plies: where it is proven to win or lose, how many moves the game then has, this one included.
    """

    action: int
    probability: float
    value: float
    visits: int
    plies: int | None = None


class Analysis(NamedTuple):
    """value: the best move's, for the side to move.

    moves: every legal move, best first.
    others: with more than two sides, the values of those after the mover, in turn.
    proven: whether `value` is exact.
    simulations: those of this call. The moves' visits include earlier calls'.
    version: of the network in the fleet that answered.
    """

    value: float
    moves: list[Move]
    others: tuple[float, ...]
    proven: bool
    simulations: int
    version: int | None


def side_values(game: Game[Any], state: Any, analysis: Analysis) -> list[float]:
    """What an analysis of `state` expects for each side, in the order of `sides`."""
    sides, mover = len(game.sides), game.to_move(state)
    in_turn = [analysis.value, *(analysis.others or [0.0 - analysis.value])]
    return [in_turn[(side - mover) % sides] for side in range(sides)]


def analyse(reused: ReusedTree, simulations: int) -> Analysis:
    here, edges = reused.here, reused.moves
    exact, children = edges["exact"].astype(float), reused.nodes[np.maximum(edges["child"], 0)]
    visits = np.where(edges["child"] >= 0, children["visits"], 0)
    values = np.where(visits > 0, children["q"], reused.values[reused.root, OWN, here["mover"]])
    values = np.where(np.isnan(exact), values, exact)
    if here["solved"]:
        shares = (exact == here["floor"]) * 1.0
    else:
        shares = _shares(np.isnan(exact), values, visits, edges["prior"], here["floor"])
    order = np.lexsort((-edges["prior"], -values, -shares)).tolist()
    plies = [int(WON - abs(value)) if abs(value) > 1 else None for value in exact]
    columns = (edges["action"], shares / shares.sum(), values.clip(-1, 1), visits)
    moves = list(map(Move, *(column.tolist() for column in columns), plies))
    many, best = len(reused.game.sides) > 2, order[0]
    others = reused.others(reused.root, here["first"] + best, reused.state).tolist() if many else ()
    return Analysis(
        *(moves[best].value, [moves[n] for n in order], tuple(others)),
        *(bool(here["solved"]), simulations, reused.version),
    )


def _shares(
    unsolved: NDArray[np.bool_],
    values: NDArray[np.float64],
    visits: NDArray[np.int32],
    priors: NDArray[np.float32],
    floor: float,
) -> NDArray[np.float64]:
    """By visits, but the move to play gets the most: that whose value is the surest to be high."""
    shares = visits * unsolved * 1.0
    if shares.any():
        surest = values - _DOUBT / np.sqrt(np.maximum(visits, 1))
        best = np.where(shares >= _CONTENDER * shares.max(), surest, -np.inf).argmax()
        if best != shares.argmax() or (shares == shares[best]).sum() > 1:
            shares[best] = shares.max() + 1
    else:
        shares = priors * unsolved * 1.0
    if floor >= max(values[shares.argmax()], -1):
        shares[(~unsolved & (values == floor)).argmax()] = 2 * shares.sum()
    return shares.astype(float)

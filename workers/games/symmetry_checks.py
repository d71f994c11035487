"""Whether a game's symmetries are true. A false one trains the network on wrong moves.

Nothing makes a state from turned planes, so a turned position has to be reached by play.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np

from broker import BadRequest
from workers.games.effort import effort
from workers.games.game import Game
from workers.games.notation import quote
from workers.games.symmetry import Symmetry
from workers.games.trials import Reading, Trial, read
from workers.games.walks import first_position

_MOST_PRODUCTS = _MOST_TWINS = 256
# Planes may hide part of a state, such as a ko, so a few positions that differ prove nothing.
_ENOUGH_MISMATCHES = 8

Named = dict[str, Symmetry]
Positions = dict[tuple[bytes, int | None], tuple[Any, Reading]]
"""A state and its reading, by its planes and the side to move."""


def check_symmetries(game: Game[Any], trials: Sequence[Trial], seconds: float) -> None:
    deadline = effort() + seconds
    declared, start = _declared(game), read(game, first_position(game))
    moving = {n: s for n, s in declared.items() if _turn(start, s).planes != start.planes}
    fixing = {n: s for n, s in declared.items() if n not in moving} | _products(moving, start)
    seen = _positions(trials)
    if false := _play_turned(game, trials, fixing, deadline):
        name, complaint = false
        # An illegal move is the plainest proof, where the trials hold one.
        raise BadRequest(next(_mismatches(seen, name, fixing[name]), complaint))
    deadline += seconds / 2
    for name, symmetry in moving.items():
        found = list(islice(_mismatches(seen, name, symmetry), _ENOUGH_MISMATCHES))
        if len(found) == _ENOUGH_MISMATCHES:
            raise BadRequest(found[0])
        if effort() > deadline:
            return


def _declared(game: Game[Any]) -> Named:
    """All but the identity."""
    symmetries = [Symmetry(*map(np.asarray, symmetry)) for symmetry in game.symmetries()]
    identity = np.arange(prod(game.board_shape)), np.arange(game.policy_size)
    if not (symmetries and all(map(np.array_equal, symmetries[0], identity))):
        raise BadRequest("symmetries() must begin with the identity")
    for number, symmetry in enumerate(symmetries):
        integers = all(part.dtype.kind in "iu" for part in symmetry)
        if not (integers and all(map(np.array_equal, map(np.sort, symmetry), identity))):
            raise BadRequest(
                f"symmetries()[{number}] must be a permutation of the {len(identity[0])} cells of "
                f"the planes and of the {game.policy_size} actions"
            )
    return {f"symmetries()[{n}]": symmetry for n, symmetry in enumerate(symmetries) if n}


def _products(moving: Named, start: Reading) -> Named:
    """Two turns that each move the first position, as in Reversi, may together restore it."""
    found = {}
    for first, second in islice(product(moving, repeat=2), _MOST_PRODUCTS):
        one, other = moving[first], moving[second]
        both = Symmetry(one.board[other.board], other.actions[one.actions])
        if _turn(start, both).planes == start.planes:
            found[both.board.tobytes(), both.actions.tobytes()] = f"{first} then {second}", both
    return dict(found.values())


def _turn(reading: Reading, symmetry: Symmetry) -> Reading:
    if reading.chance:
        return reading
    cells = np.frombuffer(reading.planes, np.uint8).reshape(len(symmetry.board), -1)
    planes = cells[symmetry.board]
    legal = sorted(symmetry.actions[reading.legal].tolist())
    return reading._replace(planes=planes.tobytes(), legal=legal)


def _play_turned(
    game: Game[Any], trials: Sequence[Trial], symmetries: Named, deadline: float
) -> tuple[str, str] | None:
    """Play each trial with its actions turned. Gives the first false symmetry, and why it is."""
    for trial in trials:
        twins = {name: [trial.states[0]] for name in symmetries}
        for moves, reading in enumerate(trial.readings):
            for name, states in list(twins.items()):
                if effort() > deadline:
                    return None
                symmetry = symmetries[name]
                if moves and trial.readings[moves - 1].chance:
                    states = _after_dice(game, states)
                elif moves:
                    action = int(symmetry.actions[trial.actions[moves - 1]])
                    states = [game.play(state, action) for state in states]
                if len(states) > _MOST_TWINS:
                    del twins[name]
                    continue
                wanted = _turn(reading, symmetry)
                faults = [_difference(wanted, read(game, state)) for state in states]
                twins[name] = [s for s, fault in zip(states, faults, strict=True) if not fault]
                if twins[name]:
                    continue
                if all(earlier.chance for earlier in trial.readings[:moves]):
                    del twins[name]  # dice may deal a start whose image is never dealt
                    continue
                return name, (
                    f"{name} is false: the actions {quote(trial.actions[:moves])} lead to the "
                    f"position {quote(trial.states[moves])} and their images to "
                    f"{quote(states[0])}, for which {faults[0]}() does not correspond"
                )
    return None


def _after_dice(game: Game[Any], states: Sequence[Any]) -> list[Any]:
    """A symmetry does not say what becomes of chance's actions, so any may be the image."""
    rolls = ((state, game.chance(state) or ((), ())) for state in states)
    following = (game.play(state, action) for state, (actions, _) in rolls for action in actions)
    return list(islice(following, _MOST_TWINS + 1))


def _difference(wanted: Reading, got: Reading) -> str | None:
    """The first method by which two readings differ."""
    methods = ("to_move", "outcome", "planes", "legal")
    return next((name for name in methods if getattr(wanted, name) != getattr(got, name)), None)


def _positions(trials: Sequence[Trial]) -> Positions:
    """The unfinished, those with few moves first; none if the planes do not decide the moves."""
    pairs = [pair for trial in trials for pair in zip(trial.states, trial.readings, strict=True)]
    seen: Positions = {}
    for state, reading in sorted(pairs, key=lambda pair: len(pair[1].legal)):
        if reading.legal:
            _, earlier = seen.setdefault((reading.planes, reading.to_move), (state, reading))
            if earlier.legal != reading.legal:
                return {}
    return seen


def _mismatches(seen: Positions, name: str, symmetry: Symmetry) -> Iterator[str]:
    """Where the trials happened on a turned position, the legal moves must correspond."""
    for state, reading in seen.values():
        turned = _turn(reading, symmetry)
        if (twin := seen.get((turned.planes, turned.to_move))) and twin[1].legal != turned.legal:
            yield (
                f"{name} is false: it turns the position {quote(state)} into {quote(twin[0])}, and "
                f"its legal moves {quote(reading.legal)} into {quote(turned.legal)}, but "
                f"legal() gives {quote(twin[1].legal)} there"
            )

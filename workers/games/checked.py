"""A user's game, with each answer checked as it is read."""

import inspect
import math
import operator
import traceback
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from broker import BadRequest
from workers.games.game import Game, Outcome
from workers.games.notation import IllegalMove, quote
from workers.games.states import StateArray
from workers.games.symmetry import Symmetry
from workers.games.walks import first_position, narrowest_dtype
from workers.plugins import describe

_SEARCHED = ("to_move", "legal", "play", "outcome", "planes", "chance")
_SLACK = 1e-5  # for probabilities and outcomes that were worked out in float32


def has_built_in_rules(game: Game[Any], *others: str) -> bool:
    """Whether the compiled kernels still stand for a game, which may be a built-in's subclass."""
    modules = (getattr(getattr(game, name), "__module__", "") for name in (*_SEARCHED, *others))
    return all(str(module).startswith("workers.games.") for module in modules)


class CheckedGame(Game[Any]):
    """Raises `BadRequest` where a method fails, or gives an answer that `Game` does not allow.

    Answers come as plain numbers and new arrays, so the rules may reuse their own.
    """

    def __init__(self, rules: Game[Any]) -> None:
        self._rules = rules
        self.name, self.sides, self.max_moves = rules.name, rules.sides, rules.max_moves
        self.policy_shape, self.graded = rules.policy_shape, rules.graded is True
        self.actions_per_square, self.slides = rules.actions_per_square, rules.slides
        self.has_chance = rules.has_chance
        shape = np.shape(self._ask("planes", first_position(self)))
        if len(shape) != 3:
            raise BadRequest(
                f"planes() must have the shape (planes, rows, columns), not {shape}; "
                "that of a vector is (n, 1, 1)"
            )
        self.board_shape = rules.board_shape
        if isinstance(inspect.getattr_static(rules, "board_dtype"), cached_property):
            rules.board_dtype = narrowest_dtype(self, partial(self._ask, "planes"))
        self.board_dtype = np.dtype(rules.board_dtype).name

    def __getattr__(self, name: str) -> Any:
        """Whatever else the user's class has."""
        return getattr(object.__getattribute__(self, "_rules"), name)

    def to_move(self, state: Any) -> int:
        side = self._ask("to_move", state)
        if not _among(side, range(len(self.sides))):
            wanted = " or ".join(map(str, range(len(self.sides))))
            raise self._fault("to_move", state, side, f"{wanted}, a place in `sides`")
        return int(side)

    def chance(self, state: Any) -> tuple[list[int], list[float]] | None:
        if not self.has_chance or (dice := self._ask("chance", state)) is None:
            return None
        try:
            listed, shares = dice
            actions, probabilities = list(map(operator.index, listed)), list(map(float, shares))
        except (TypeError, ValueError):
            wanted = (
                "None, or a list of integers and a list of their probabilities; "
                "if it is not about dice, give it another name"
            )
            raise self._fault("chance", state, dice, wanted) from None
        total = sum(probabilities)
        if not actions or len(actions) != len(probabilities):
            wanted = "None, or at least one action and a probability for each"
        elif len(set(actions)) < len(actions) or min(actions) < 0 or max(actions) >= 2**31:
            wanted = "different actions, from 0 to 2**31 - 1"
        elif min(probabilities) < 0:
            wanted = "no probability below 0"
        elif not abs(total - 1) <= _SLACK:
            wanted = f"probabilities that sum to 1, not to {total:.6g}"
        else:
            possible = [action for action, p in zip(actions, probabilities, strict=True) if p]
            return possible, [p / total for p in probabilities if p]
        raise self._fault("chance", state, dice, wanted)

    def legal(self, state: Any) -> list[int]:
        listed = self._ask("legal", state)
        try:
            moves = list(map(operator.index, listed))
        except TypeError:
            raise self._fault("legal", state, listed, "a list of integers") from None
        if not moves:
            if self.outcome(state) is None:
                wanted = (
                    "a move: this state has no outcome and no legal move; end it, or add a pass"
                )
                raise self._fault("legal", state, moves, wanted)
        elif min(moves) < 0 or max(moves) >= self.policy_size or len(set(moves)) < len(moves):
            wanted = f"different integers from 0 to {self.policy_size - 1}"
            raise self._fault("legal", state, moves, wanted)
        return moves

    def outcome(self, state: Any) -> Outcome | None:
        outcome = self._ask("outcome", state)
        if outcome is None:
            return None
        sides, each = len(self.sides), "a number from -1 to 1" if self.graded else "1, 0 or -1"
        if sides <= 2:
            if (score := self._score(outcome)) is not None:
                return score
            wanted = f"None, {each}, for the first player"
        else:
            scores = tuple(map(self._score, outcome)) if _is_list(outcome) else ()
            if len(scores) == sides and None not in scores:
                return scores
            wanted = f"None, or for each of the {sides} sides {each}"
        if not self.graded and _has_fractions(outcome):
            wanted += ", unless the game declares graded = True"
        raise self._fault("outcome", state, outcome, wanted)

    def planes(self, state: Any) -> NDArray[Any]:
        given = self._ask("planes", state)
        try:
            planes = np.asarray(given)
        except ValueError:  # rows of different lengths
            raise self._fault("planes", state, given, f"the shape {self.board_shape}") from None
        if planes.shape != self.board_shape:
            raise self._fault("planes", state, planes.shape, f"the shape {self.board_shape}")
        if planes.dtype.char in "B?":  # uint8 or bool
            return planes.astype(self.board_dtype)
        if planes.dtype.kind not in "iuf":
            raise self._fault("planes", state, planes.dtype, "numbers")
        with np.errstate(invalid="ignore", over="ignore"):
            cells = planes.astype(self.board_dtype)
        if self.board_dtype == "float32":
            unfit, wanted = ~np.isfinite(cells), "finite numbers"
        else:
            unfit = cells != planes
            wanted = 'whole numbers from 0 to 255, unless the game declares board_dtype = "float32"'
        if unfit.any():
            raise self._fault("planes", state, planes[unfit][0], wanted)
        return cells

    def material(self, state: Any) -> float:
        lead = self._ask("material", state)
        if not (hasattr(lead, "__float__") and math.isfinite(lead)):
            raise self._fault("material", state, lead, "a finite number")
        return float(lead)

    def initial(self) -> Any:
        return self._rules.initial()

    def play(self, state: Any, action: int) -> Any:
        return self._ask("play", state, action)

    def copy_state(self, state: Any) -> Any:
        return self._ask("copy_state", state)

    def terrain(self) -> NDArray[np.uint8]:
        return self._rules.terrain()

    def symmetries(self) -> Sequence[Symmetry]:
        return self._rules.symmetries()

    def format_move(self, state: Any, action: int) -> str:
        return self._text("format_move", state, action)

    def explain_move(self, state: Any, action: int) -> str:
        return self._text("explain_move", state, action)

    def parse_move(self, state: Any, text: str) -> int:
        action = self._ask("parse_move", state, text)
        dice = self.chance(state) if self.outcome(state) is None else None
        if not _among(action, dice[0] if dice else self.legal(state)):
            raise IllegalMove(f"{text.strip()[:40]!r} is not a legal move")
        return int(action)

    def render(self, state: Any) -> str:
        return self._text("render", state)

    def state_array(self, roots: Sequence[Any], capacity: int) -> StateArray:
        if has_built_in_rules(self._rules):
            return self._rules.state_array(roots, capacity)
        return super().state_array(roots, capacity)

    def _score(self, value: Any) -> float | None:
        """One side's outcome, or None if `value` cannot be that."""
        if isinstance(value, bool | np.bool_):  # "did it win?" would make a draw of each loss
            return None
        if not self.graded:
            return int(value) if _among(value, (1, 0, -1)) else None
        if _is_number(value) and abs(value) <= 1 + _SLACK:
            return max(-1.0, min(1.0, float(value)))
        return None

    def _ask(self, method: str, state: Any, *arguments: Any) -> Any:
        try:
            return getattr(self._rules, method)(state, *arguments)
        except BadRequest:
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            given = "".join(f" for {quote(argument)}" for argument in arguments)
            raise BadRequest(
                f"{method}() of {self.name} failed{given} at the position {quote(state)}, in line "
                f"{frame.lineno} of {Path(frame.filename).name}: {describe(error)}"
            ) from error

    def _text(self, method: str, state: Any, *arguments: Any) -> str:
        text = self._ask(method, state, *arguments)
        if not isinstance(text, str):
            raise self._fault(method, state, text, "a string")
        return text

    def _fault(self, method: str, state: Any, value: Any, wanted: str) -> BadRequest:
        return BadRequest(
            f"{method}() of {self.name} gave {quote(value)} at the position {quote(state)}; "
            f"it must give {wanted}"
        )


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1


def _has_fractions(outcome: Any) -> bool:
    parts = outcome if _is_list(outcome) else [outcome]
    return any(_is_number(part) and 0 < abs(part) < 1 for part in parts)


def _among(value: Any, allowed: Sequence[int]) -> bool:
    return (type(value) is int or getattr(value, "ndim", 0) == 0) and value in allowed

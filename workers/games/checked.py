"""A user's game, with each answer checked as it is read."""

import math
import operator
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from broker import BadRequest
from workers.games.game import Game
from workers.games.notation import IllegalMove
from workers.games.states import StateArray
from workers.games.symmetry import Symmetry
from workers.plugins import describe

_LONGEST_QUOTE = 200
_SEARCHED = ("to_move", "legal", "play", "outcome", "planes")


def quote(value: Any) -> str:
    """A state or an answer, on one short line."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif repr(value) == object.__repr__(value):  # which shows only an address
        value = getattr(value, "__dict__", value)
    text = " ".join(repr(value).split())
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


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
        self.policy_shape, self.board_shape = rules.policy_shape, rules.board_shape
        self.actions_per_square, self.slides = rules.actions_per_square, rules.slides

    def __getattr__(self, name: str) -> Any:
        """Whatever else the user's class has."""
        return getattr(object.__getattribute__(self, "_rules"), name)

    def to_move(self, state: Any) -> int:
        side = self._ask("to_move", state)
        if not _among(side, (0, 1)):
            raise self._fault("to_move", state, side, "0 or 1")
        return int(side)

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

    def outcome(self, state: Any) -> int | None:
        outcome = self._ask("outcome", state)
        if outcome is None:
            return None
        # "Did the first player win?" would make a draw of each loss.
        if isinstance(outcome, bool | np.bool_) or not _among(outcome, (1, 0, -1)):
            raise self._fault("outcome", state, outcome, "None, 1, 0 or -1, for the first player")
        return int(outcome)

    def planes(self, state: Any) -> NDArray[np.uint8]:
        given = self._ask("planes", state)
        try:
            planes = np.asarray(given)
        except ValueError:  # rows of different lengths
            raise self._fault("planes", state, given, f"the shape {self.board_shape}") from None
        if planes.shape != self.board_shape:
            raise self._fault("planes", state, planes.shape, f"the shape {self.board_shape}")
        if planes.dtype.char in "B?":  # uint8 or bool
            return planes.astype(np.uint8)
        if planes.dtype.kind not in "iuf":
            raise self._fault("planes", state, planes.dtype, "numbers")
        with np.errstate(invalid="ignore"):
            cells = planes.astype(np.uint8)
        if (changed := cells != planes).any():
            raise self._fault("planes", state, planes[changed][0], "whole numbers from 0 to 255")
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

    def terrain(self) -> NDArray[np.uint8]:
        return self._rules.terrain()

    def symmetries(self) -> Sequence[Symmetry]:
        return self._rules.symmetries()

    def format_move(self, state: Any, action: int) -> str:
        return self._text("format_move", state, action)

    def parse_move(self, state: Any, text: str) -> int:
        action = self._ask("parse_move", state, text)
        if not _among(action, self.legal(state)):
            raise IllegalMove(f"{text.strip()[:40]!r} is not a legal move")
        return int(action)

    def render(self, state: Any) -> str:
        return self._text("render", state)

    def state_array(self, roots: Sequence[Any], capacity: int) -> StateArray:
        if has_built_in_rules(self._rules):
            return self._rules.state_array(roots, capacity)
        return super().state_array(roots, capacity)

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


def _among(value: Any, allowed: Sequence[int]) -> bool:
    return (type(value) is int or getattr(value, "ndim", 0) == 0) and value in allowed

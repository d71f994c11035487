"""The interface of a game of perfect information, whose sides move in turn."""

import inspect
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from workers.games.notation import IllegalMove, draw_board, quote
from workers.games.states import PlainStateArray, StateArray
from workers.games.symmetry import Symmetry, numbered
from workers.games.walks import first_position, narrowest_dtype

State = TypeVar("State")
Outcome = Any
"""A number; with more than two sides, a sequence of them."""


class Game(ABC, Generic[State]):
    """The rules of a game, as pure functions of an immutable state.

    A subclass declares `policy_shape` and `max_moves` and writes the six abstract methods.
    Everything else has a default. An action is a flat index into the policy.
    """

    policy_shape: tuple[int, ...]
    max_moves: int
    """A game that is unfinished after this many moves, not counting chance's, is a draw."""
    name: str
    """Defaults to the class's name in lower case."""
    sides: tuple[str, ...] = ("first", "second")
    """A name for each: one for a puzzle, or two, or more."""
    graded: bool = False
    """Set it if an outcome may be any number from -1 to 1."""
    actions_per_square: int | None = None
    """Set it if action = square * actions_per_square + kind; None if the policy is not spatial."""
    slides: bool = False
    """Set it if, on a square board of side n, kind = direction * (n - 1) + distance - 1, with the
    directions up, right, down and left. The network then also looks at where a move ends."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    @abstractmethod
    def initial(self) -> State:
        """The state before the first move."""

    @abstractmethod
    def to_move(self, state: State) -> int:
        """The index in `sides` of the side to move. A side may move twice in a row."""

    @abstractmethod
    def legal(self, state: State) -> Sequence[int]:
        """The actions allowed: at least one, unless the game is over."""

    @abstractmethod
    def play(self, state: State, action: int) -> State:
        """The state after a legal action. `state` itself stays as it is."""

    @abstractmethod
    def outcome(self, state: State) -> Outcome | None:
        """None while the game goes on, then 1, 0 or -1 for the first side.

        With more than two sides, a sequence with one for each.
        """

    @abstractmethod
    def planes(self, state: State) -> NDArray[Any]:
        """What the network sees: (planes, rows, columns), of uint8 or float32."""

    def chance(self, state: State) -> tuple[Sequence[int], Sequence[float]] | None:
        """Where dice decide, the actions and their probabilities. `play` takes these too."""
        return None

    @cached_property
    def has_chance(self) -> bool:
        """False also where `chance` is something else of the game's own, such as a number."""
        try:
            inspect.signature(self.chance).bind(None)
        except TypeError:
            return False
        return getattr(self.chance, "__func__", None) is not Game.chance

    @cached_property
    def board_shape(self) -> tuple[int, int, int]:
        planes, rows, columns = np.shape(self.planes(first_position(self)))
        return planes, rows, columns

    @cached_property
    def board_dtype(self) -> str:
        """Either "uint8" or "float32". Declare the latter if random games may not show it."""
        return narrowest_dtype(self, self.planes)

    @cached_property
    def policy_size(self) -> int:
        return prod(self.policy_shape)

    def terrain(self) -> NDArray[np.uint8]:
        """Constant planes (k, rows, columns) that the network adds to its input itself."""
        return np.zeros((0, *self.board_shape[1:]), np.uint8)

    def symmetries(self) -> Sequence[Symmetry]:
        """The turns of the board that leave the rules unchanged, identity first."""
        return [Symmetry(np.arange(prod(self.board_shape)), np.arange(self.policy_size))]

    def with_mirror(self, mirror_action: Callable[[int], int]) -> Sequence[Symmetry]:
        """The identity and the left-right mirror, for `symmetries` to return."""
        board, actions = numbered(self.board_shape), np.arange(self.policy_size)
        mirrored = np.array([mirror_action(action) for action in actions.tolist()])
        return [Symmetry(board.ravel(), actions), Symmetry(board[:, :, ::-1].ravel(), mirrored)]

    def material(self, state: State) -> float:
        """The first side's lead, which the alpha-beta anchors play for."""
        return 0

    def format_move(self, state: State, action: int) -> str:
        """A move, or an action of chance, as people write it."""
        return str(action)

    def explain_move(self, state: State, action: int) -> str:
        """What a move or a roll does that people could miss, such as "white has no move and
        passes", or why it ends the game. Where it says nothing, the dashboard says what it sees."""
        return ""

    def parse_move(self, state: State, text: str) -> int:
        """The move or roll that `text` names. Raises `IllegalMove`, saying why, if none."""
        self._require_unfinished(state)
        dice = self.chance(state) if self.has_chance else None
        actions = self.legal(state) if dice is None else dice[0]
        moves = {self.format_move(state, action): int(action) for action in actions}
        if text.strip() in moves:  # in chess, bxc3 is not Bxc3
            return moves[text.strip()]
        for name, action in moves.items():
            if name.lower() == text.strip().lower():
                return action
        choices = textwrap.shorten(", ".join(moves), 120, placeholder=" ...")
        raise IllegalMove(f"{text.strip()[:40]!r} is not a legal move; choose from {choices}")

    def render(self, state: State) -> str:
        """The board as text. By default a square shows the number of its first set plane.

        Where that would say little, as of fractions or a flat board, it is the state itself.
        """
        in_the_air = self.has_chance and self.outcome(state) is None and self.chance(state)
        if in_the_air or self.board_dtype != "uint8" or self.board_shape[1:] == (1, 1):
            return quote(state)
        planes = np.asarray(self.planes(state)) != 0
        symbols = np.where(planes.any(axis=0), (planes.argmax(axis=0) + 1).astype(str), ".")
        return draw_board(symbols.tolist())

    def copy_state(self, state: State) -> State:
        """A state for a player to keep: a copy, if the program that gave it may change it."""
        return state

    def state_array(self, roots: Sequence[State], capacity: int) -> StateArray:
        """Slots for `capacity` states, `roots` first. For the built-in games to override."""
        return PlainStateArray(self, roots)

    def _require_unfinished(self, state: State) -> None:
        if self.outcome(state) is not None:
            raise IllegalMove("the game is over")

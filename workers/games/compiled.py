"""What the built-in games share: a `Game` whose methods call the compiled rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from broker import BadRequest
from workers.games.game import Game
from workers.games.notation import IllegalMove, draw_board, parse_square, quote, square_name
from workers.games.rules import arrays, kernels
from workers.games.rules.cells import EMPTY, MAX_LEGAL, MOVER, OUTCOME, Actions, Cells
from workers.games.states import ONGOING, Observation, Slots, StateArray
from workers.games.symmetry import Symmetry, square_symmetries


class Position(NamedTuple):
    """A built-in game's state.

    cells: one byte a square, then the side to move and the outcome.
    earlier: the int64 keys of the earlier positions that could still be repeated.
    """

    cells: bytes
    earlier: bytes = b""

    def array(self) -> Cells:
        """A copy of the cells, as the kernels take them."""
        return np.frombuffer(bytearray(self.cells), np.int8)

    def earlier_keys(self) -> NDArray[np.int64]:
        return np.frombuffer(bytearray(self.earlier), np.int64)


class CompiledGame(Game[Position]):
    """A game on a square board. Unless a subclass says otherwise, an action is a square."""

    rules: int
    """Picks this game in `workers.games.rules.kernels`."""
    symbols: str
    """How each content of a square is drawn, the empty square first."""
    start: tuple[str, ...]
    """The first position, as rows of symbols."""
    plane_count = 2
    board_dtype = "uint8"
    actions_per_square: int | None = 1

    def __init__(self) -> None:
        self.size = len(self.start)
        self.board_shape = (self.plane_count, self.size, self.size)

    def initial(self) -> Position:
        return self._position(self.start, 0)

    def to_move(self, state: Position) -> int:
        return state.cells[MOVER]

    def legal(self, state: Position) -> list[int]:
        actions = np.empty(MAX_LEGAL, np.int32)
        moves: list[int] = actions[: kernels.legal(self.rules, state.array(), actions)].tolist()
        return moves

    def play(self, state: Position, action: int) -> Position:
        if action not in self.legal(state):  # the kernels check no bounds
            raise IllegalMove(f"action {action} is not legal in this position")
        following = state.array()
        kernels.play(self.rules, state.array(), np.int32(action), following)  # type: ignore[arg-type]
        return Position(following.tobytes())

    def outcome(self, state: Position) -> int | None:
        byte = state.cells[OUTCOME]
        return None if byte == ONGOING else -1 if byte == 0xFF else byte

    def planes(self, state: Position) -> NDArray[np.uint8]:
        planes = np.empty(self.board_shape, np.uint8)
        kernels.write_planes(self.rules, state.array(), planes.ravel())
        return planes

    def material(self, state: Position) -> int:
        return kernels.material(self.rules, state.array())

    def symmetries(self) -> Sequence[Symmetry]:
        return square_symmetries(self.board_shape)

    def format_move(self, state: Position, action: int) -> str:
        return square_name(action, self.size)

    def parse_move(self, state: Position, text: str) -> int:
        self._require_unfinished(state)
        square = parse_square(text, self.size)
        if state.cells[square] != EMPTY:
            raise IllegalMove(f"{square_name(square, self.size)} is taken")
        return square

    def rows(self, state: Position) -> list[str]:
        """The board as one string of `symbols` a row, row 1 first."""
        squares = "".join(self.symbols[content] for content in state.cells[:MOVER])
        return [squares[n : n + self.size] for n in range(0, len(squares), self.size)]

    def render(self, state: Position) -> str:
        return draw_board(self.rows(state))

    def state_array(self, roots: Sequence[Position], capacity: int) -> StateArray:
        cells = self.size**2 + 2
        for root in roots:
            if not isinstance(root, Position) or len(root.cells) != cells:
                raise BadRequest(
                    f"{quote(root)} is not a state of {self.name}; "
                    "make one with the game's initial() and play()"
                )
        return _CompiledStateArray(self, roots, capacity)

    def _position(self, rows: Sequence[str], mover: int) -> Position:
        return Position(bytes([*map(self.symbols.index, "".join(rows)), mover, ONGOING]))


class _CompiledStateArray:
    def __init__(self, game: CompiledGame, roots: Sequence[Position], capacity: int) -> None:
        self._game, self._roots = game, len(roots)
        cells = np.empty((capacity, game.size**2 + 2), np.int8)
        packed = np.frombuffer(b"".join([root.cells for root in roots]), np.int8)
        cells[: len(roots)] = packed.reshape(-1, cells.shape[1])
        earlier = np.frombuffer(b"".join([root.earlier for root in roots]), np.int64)
        keys = np.concatenate([np.empty(capacity, np.int64), earlier])
        self._positions = arrays.Positions(cells, keys, np.empty(len(keys), np.int32))
        lengths = np.array([len(root.earlier) // 8 for root in roots], np.int64)
        arrays.link_roots(self._positions, lengths)

    def step(self, parents: Slots, actions: Actions, children: Slots) -> None:
        arrays.step(self._game.rules, self._positions, parents, actions, children)

    def observe(self, slots: Slots, thorough: bool = False) -> Observation:
        rules, cells = self._game.rules, self._positions.cells
        planes = np.empty((len(slots), *self._game.board_shape), np.uint8)
        arrays.write_planes(rules, cells, slots, planes.reshape(len(slots), -1))
        offsets, actions = arrays.list_moves(rules, cells, slots)
        verdicts = arrays.judge_moves(
            rules, self._positions, self._roots, thorough, slots, offsets, actions
        )
        movers, outcomes = cells[slots, MOVER], cells[slots, OUTCOME].astype(np.float32)
        return Observation(planes, movers, outcomes, offsets, actions, verdicts)

    def keep(self, root: Position, slots: Slots, parents: Slots) -> StateArray:
        kept = _CompiledStateArray(self._game, [root], len(self._positions.cells))
        (cells, keys, links), below = kept._positions, slice(1, len(slots))
        cells[below] = self._positions.cells.take(slots[1:], axis=0)
        keys[below], links[below] = self._positions.keys[slots[1:]], parents[1:]
        return kept

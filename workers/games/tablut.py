"""Ashton Tablut, as the referee of the Bologna tournament enforces it."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from broker import BadRequest
from workers.games.compiled import CompiledGame, Position
from workers.games.notation import IllegalMove, draw_board, parse_square, square_name
from workers.games.rules import kernels
from workers.games.rules.cells import EMPTY, OUTCOME
from workers.games.rules.tablut import BLACK, CAMPS, KING, ROOM, STEPS, THRONE, can_move
from workers.games.states import ONGOING
from workers.games.symmetry import Indices, Symmetry, square_symmetries


class Tablut(CompiledGame):
    rules = kernels.TABLUT
    policy_shape = (2592,)
    actions_per_square = 32
    plane_count = 4
    max_moves = 160
    slides = True
    sides = ("white", "black")
    symbols = ".WBK"
    start = (
        "...BBB...",
        "....B....",
        "....W....",
        "B...W...B",
        "BBWWKWWBB",
        "B...W...B",
        "....W....",
        "....B....",
        "...BBB...",
    )

    def from_board(
        self, rows: Sequence[str], to_move: int, earlier: Iterable[Position] = ()
    ) -> Position:
        """The state with this board: nine strings of `.WBK`, row 1 first.

        `earlier` holds the game's previous states, so that repeating one counts as a draw.
        """
        squares = "".join(rows)
        if [len(row) for row in rows] != [9] * 9 or not set(squares) <= set(self.symbols):
            raise BadRequest(f"a Tablut board is nine rows of nine of {self.symbols!r}")
        if squares.count("K") != 1 or squares.count("W") > 8 or squares.count("B") > 16:
            raise BadRequest("a Tablut board has one king, up to 8 white and 16 black soldiers")
        if to_move not in (0, 1):
            raise BadRequest("the side to move is 0 for white or 1 for black")
        state = self._position(rows, to_move)
        if ROOM[squares.index("K")].min() == 0:
            return _ended(state, 1)
        if not can_move(state.array()):
            return _ended(state, 1 if to_move else -1)
        return _with_history(state, b"".join(map(_key, earlier)))

    def play(self, state: Position, action: int) -> Position:
        following = super().play(state, action)
        captured = following.cells.count(EMPTY, 0, 81) != state.cells.count(EMPTY, 0, 81)
        # No position from before a capture can come back.
        return following if captured else _with_history(following, state.earlier + _key(state))

    def terrain(self) -> NDArray[np.uint8]:
        return np.array([CAMPS > 0, np.arange(81) == THRONE], np.uint8).reshape(2, 9, 9)

    def symmetries(self) -> Sequence[Symmetry]:
        return square_symmetries(self.board_shape, _turn_actions)

    def format_move(self, state: Position, action: int) -> str:
        return f"{square_name(action // 32, 9)}-{square_name(_path(action)[-1], 9)}"

    def explain_move(self, state: Position, action: int) -> str:
        after, arrival = self.play(state, action), _path(action)[-1]
        notes = [
            f"{square_name(square, 9)} is captured {_trap(arrival, square)}"
            for square in range(81)
            if state.cells[square] != EMPTY == after.cells[square] and square != action // 32
        ]
        if self.outcome(after) is not None:
            notes.append(self._ending(after, arrival))
        return "; ".join(notes)

    def _ending(self, state: Position, arrival: int) -> str:
        king = state.cells.index(KING)
        if self.outcome(state) == 0:
            return "the position repeats, which is a draw"
        if ROOM[king].min() == 0:
            return "the king escapes to the edge"
        if self.outcome(state) == 1 or king - arrival not in STEPS:
            return f"{self.sides[self.to_move(state)]} has no move left"
        if king == THRONE or king - THRONE in STEPS:
            return (
                f"the king is captured, enclosed {'on' if king == THRONE else 'beside'} the throne"
            )
        return f"the king is captured {_trap(arrival, king)}"

    def parse_move(self, state: Position, text: str) -> int:
        self._require_unfinished(state)
        match = re.fullmatch(r"([a-z]\d+)[- ]*([a-z]\d+)", text.strip().lower())
        if not match:
            raise IllegalMove(f"{text.strip()[:40]!r} is not a move; write two squares, as e3-f3")
        origin, mover = parse_square(match[1], 9), self.to_move(state)
        if state.cells[origin] == EMPTY or (state.cells[origin] == BLACK) != bool(mover):
            raise IllegalMove(f"there is no {self.sides[mover]} piece on {match[1]}")
        action = _slide(origin, parse_square(match[2], 9))
        for square in _path(action):
            name = square_name(square, 9)
            if state.cells[square] != EMPTY:
                raise IllegalMove(f"the piece on {name} is in the way")
            if square == THRONE:
                raise IllegalMove("no piece may stop on or cross the throne, e5")
            if CAMPS[square] not in (0, CAMPS[origin]):
                raise IllegalMove(f"{name} is in a camp, which no piece may enter from outside")
        return action

    def render(self, state: Position) -> str:
        """Empty camp squares show as `:` and the empty throne as `+`."""
        ground = np.where(CAMPS > 0, ":", ".")
        ground[THRONE] = "+"
        pieces = np.array(list("".join(self.rows(state))))
        return draw_board(np.where(pieces == ".", ground, pieces).reshape(9, 9).tolist())


def _key(state: Position) -> bytes:
    return np.int64(kernels.position_key(state.array())).tobytes()


def _with_history(state: Position, earlier: bytes) -> Position:
    """`state`, reached after the positions with these keys: drawn if it is one of them."""
    state = Position(state.cells, earlier)
    repeated = kernels.position_key(state.array()) in memoryview(earlier).cast("q")
    return _ended(state, 0) if repeated and state.cells[OUTCOME] == ONGOING else state


def _ended(state: Position, outcome: int) -> Position:
    return Position(state.cells[:OUTCOME] + outcome.to_bytes(signed=True), state.earlier)


def _trap(arrival: int, victim: int) -> str:
    far = 2 * victim - arrival
    name = square_name(far, 9)
    wall = "the throne" if far == THRONE else f"the camp at {name}" if CAMPS[far] else name
    return f"between {square_name(arrival, 9)} and {wall}"


def _path(action: int) -> list[int]:
    """The squares that a move enters, in order."""
    origin, step = action // 32, int(STEPS[action // 8 % 4])
    return [origin + step * distance for distance in range(1, action % 8 + 2)]


def _slide(origin: int, arrival: int) -> int:
    down, right = arrival // 9 - origin // 9, arrival % 9 - origin % 9
    if bool(down) == bool(right):
        raise IllegalMove("a piece moves one or more squares along a row or a column")
    direction = 0 if down < 0 else 1 if right > 0 else 2 if down > 0 else 3
    return origin * 32 + direction * 8 + abs(down + right) - 1


def _turn_actions(squares: Indices) -> Indices:
    # The throne stays put, so its neighbours show where each direction goes.
    directions = np.array([STEPS.tolist().index(s) for s in squares[THRONE + STEPS] - THRONE])
    turned: Indices = squares[:, None, None] * 32 + directions[:, None] * 8 + np.arange(8)
    return turned.ravel()

"""A position as squares, for any game: read from its `render`, with no notation of its own."""

from typing import Any

import numpy as np

from workers.games import Game

_EMPTY = "."
_GROUND = ":+"  # how an empty square may be drawn where the game has terrain


class Diagram:
    """Squares are numbered row by row. An empty one holds ""."""

    def __init__(self, game: Game[Any]) -> None:
        self._game = game
        _, self.rows, self.columns = game.board_shape
        terrain = np.asarray(game.terrain()).reshape(-1, self.rows * self.columns)
        self.ground: list[int] = np.vstack([~terrain.any(axis=0), terrain != 0]).argmax(0).tolist()
        """For each square 0, or the number of its first terrain plane."""

    def squares(self, state: Any) -> list[str] | None:
        """None unless the text ends in a symbol for each square, with spaces between."""
        lines = [line.split() for line in self._game.render(state).strip().splitlines()]
        symbols = [symbol for line in lines[-self.rows :] for symbol in line[-self.columns :]]
        if len(symbols) != len(self.ground) or any(len(symbol) > 1 for symbol in symbols):
            return None
        return [
            "" if symbol == _EMPTY or (ground and symbol in _GROUND) else symbol
            for symbol, ground in zip(symbols, self.ground, strict=True)
        ]

    def locate(self, before: list[str] | None, state: Any) -> tuple[int | None, int | None]:
        """Where the move from the squares `before` to `state` starts and ends, if that shows."""
        if before is None or (after := self.squares(state)) is None:
            return None, None
        changed = [n for n, symbol in enumerate(after) if symbol != before[n]]
        entered = [n for n in changed if after[n]]
        end = _only([n for n in entered if not before[n]] or entered)
        if end is None:
            return None, None
        return _only([n for n in changed if not after[n] and before[n] == after[end]]), end


def _only(squares: list[int]) -> int | None:
    return squares[0] if len(squares) == 1 else None

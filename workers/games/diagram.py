"""Any game's squares, read from its `render`, and what a move changes on them."""

import re
from collections import Counter
from itertools import pairwise
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np

from workers.games.game import Game

_EMPTY = "."
_OTHER_EMPTIES = "-+_"  # where the first position is mostly that
_GROUND = ":+"  # how an empty square may be drawn where the game has terrain

Squares = list[str]
"""A symbol for each, row by row. An empty one holds ""."""


class Difference(NamedTuple):
    """Where a move starts and ends, and the other pieces that it removes and turns."""

    start: int | None = None
    end: int | None = None
    taken: tuple[int, ...] = ()
    turned: tuple[int, ...] = ()


class Diagram:
    """files, ranks: the names of the columns and rows, which are the text's own if it has any.

    ground: for each square 0, or the number of its first terrain plane.
    """

    def __init__(self, game: Game[Any]) -> None:
        self.game = game
        _, self._rows, self._columns = game.board_shape
        terrain = np.asarray(game.terrain()).reshape(-1, self._rows * self._columns)
        self.ground: list[int] = np.vstack([~terrain.any(axis=0), terrain != 0]).argmax(0).tolist()
        more = self._columns - 1
        cells = rf"\S(?: +\S){{{more}}}|\S{{{self._columns}}}"
        self._row = re.compile(rf"\s*(?P<rank>\d+)??\s*(?P<cells>{cells})\s*(?P=rank)?\s*")
        first = game.render(game.initial())
        headings, rows = self._find_rows(first)
        ranks = [row["rank"] for row in rows]
        self.ranks = ranks if ranks and all(ranks) else [str(n + 1) for n in range(self._rows)]
        lettered = [ascii_lowercase[n % 26] * (1 + n // 26) for n in range(self._columns)]
        self.files = [name.lower() for name in _symbols(headings[0])] if headings else lettered
        commonest = Counter(self._read(first) or _EMPTY).most_common(1)[0][0]
        self._empty = _EMPTY + commonest * (commonest in _OTHER_EMPTIES)

    def name(self, square: int) -> str:
        row, column = divmod(square, self._columns)
        return self.files[column] + self.ranks[row]

    def squares(self, text: str) -> Squares | None:
        """None if what `render` gave is no grid of the planes' size."""
        if (symbols := self._read(text)) is None:
            return None
        return [
            "" if symbol in self._empty or (ground and symbol in _GROUND) else symbol
            for symbol, ground in zip(symbols, self.ground, strict=True)
        ]

    def _read(self, text: str) -> list[str] | None:
        if len(self.ground) == 1:  # a flat board, which any text would fit
            return None
        if rows := self._find_rows(text)[1]:
            return [symbol for row in rows for symbol in _symbols(row)]
        lines = [line.split() for line in text.strip().splitlines()]
        symbols = [symbol for line in lines[-self._rows :] for symbol in line[-self._columns :]]
        fits = len(symbols) == len(self.ground) and all(len(symbol) == 1 for symbol in symbols)
        return symbols if fits else None

    def _find_rows(self, text: str) -> tuple[list[re.Match[str]], list[re.Match[str]]]:
        """The lines that letter the columns, and the rows; nothing unless those are all there."""
        lines = list(filter(None, map(self._row.fullmatch, text.splitlines())))
        headings = list(filter(_is_heading, lines)) if len(lines) > self._rows else []
        rows = [line for line in lines if line not in headings]
        return (headings, rows) if len(rows) == self._rows else ([], [])


def compare(before: Squares | None, after: Squares | None) -> Difference:
    """Nothing, unless the move puts a piece on one square."""
    if before is None or after is None:
        return Difference()
    changed = [n for n, symbol in enumerate(after) if symbol != before[n]]
    entered = [n for n in changed if after[n]]
    end = _only([n for n in entered if not before[n]] or entered)
    if end is None:
        return Difference()
    left = [n for n in changed if not after[n]]
    start = _only([n for n in left if before[n] == after[end]])
    turned = [n for n in entered if n != end]
    if turned and len(entered) == sum(map(bool, after)):  # it is drawn from the mover's side
        return Difference(start, end)
    replaced = [end] if before[end] and start is not None else []
    return Difference(start, end, (*replaced, *(n for n in left if n != start)), tuple(turned))


def _symbols(line: re.Match[str]) -> str:
    return line["cells"].replace(" ", "")


def _is_heading(line: re.Match[str]) -> bool:
    letters = _symbols(line).lower()
    return not line["rank"] and letters[0] == "a" and all(a < b for a, b in pairwise(letters))


def _only(squares: list[int]) -> int | None:
    return squares[0] if len(squares) == 1 else None

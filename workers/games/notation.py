"""Squares and boards as people write them: columns a, b, c... and rows from 1, top down."""

import re
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np

from broker import BadRequest

_LONGEST_QUOTE = 200


class IllegalMove(BadRequest):
    """A move that is mistyped or against the rules. The message says why."""


def quote(value: Any) -> str:
    """A state or an answer, on one short line."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif repr(value) == object.__repr__(value):  # which shows only an address
        value = getattr(value, "__dict__", value)
    text = " ".join(repr(value).split())
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def square_name(square: int, size: int) -> str:
    row, column = divmod(square, size)
    return f"{ascii_lowercase[column]}{row + 1}"


def parse_square(text: str, size: int) -> int:
    """The row-major index of a square such as "c2" on a `size` by `size` board."""
    match = re.fullmatch(r"([a-z])([1-9])", text.strip().lower())
    if match:
        row, column = int(match[2]) - 1, ascii_lowercase.index(match[1])
        if row < size and column < size:
            return row * size + column
    last = square_name(size * size - 1, size)
    raise IllegalMove(f"{text.strip()[:40]!r} is not a square; they run from a1 to {last}")


def draw_board(rows: Sequence[Sequence[str]]) -> str:
    """One symbol a square, under column letters and beside row numbers."""
    header = "   " + " ".join(ascii_lowercase[: len(rows[0])])
    return "\n".join([header, *(f"{n:>2} {' '.join(row)}" for n, row in enumerate(rows, 1))])

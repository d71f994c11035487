"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable

from broker.wire.errors import BadRequest, brief

_WORDS = {
    "true": 1,
    "false": 0,
    **dict.fromkeys(("nan", "-nan", "na", "<na>", "n/a", "#n/a", "null", "none"), math.nan),
    **{word: float(word) for end in ("inf", "infinity") for word in (end, f"+{end}", f"-{end}")},
}
_SPELLINGS = str.maketrans({"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'"})
_NAMES = {".": "point", ",": "comma"}


def _grammar(mark: str, grouper: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouper} '][0-9]{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def looks_numeric(cell: str) -> bool:
    """Whether this is a number, or stands where one is missing."""
    text = _tidy(cell)
    return text in _WORDS or bool(_marks(text))


class Numbers:
    """Reads one file's numbers, which all have the same decimal mark.

    `usual` is the mark assumed for 1.234 or 1,234 while no other number has shown it.
    """

    def __init__(self, mark: str | None = None, usual: str | None = ".") -> None:
        self._mark, self._usual = mark, usual

    def learn(self, cells: Iterable[str]) -> None:
        for cell in cells:
            if self._mark:
                return
            if len(marks := _marks(_tidy(cell))) == 1:
                self._mark = marks[0]

    def read(self, cell: str) -> int | float:
        if len(cell) < 19 and cell.isdecimal():
            return int(cell)
        text = _tidy(cell)
        if not text or text in _WORDS:
            return _WORDS.get(text, math.nan)
        mark = self._mark_of(text, cell)
        grouper = "," if mark == "." else "."
        text = text.replace(grouper, "").replace(" ", "").replace("'", "").replace(",", ".")
        if math.isinf(number := float(text)):
            raise BadRequest(f"{brief(cell)} does not fit in any number")
        return int(text) if len(text) <= 20 and text.lstrip("+-").isdigit() else number

    def _mark_of(self, text: str, cell: str) -> str:
        if self._mark and _GRAMMARS[self._mark].fullmatch(text):
            return self._mark
        marks = _marks(text)
        if not marks:
            raise BadRequest(f"expected a number, got {brief(cell)}")
        if self._mark:
            raise BadRequest(
                f"{brief(cell)} has a decimal {_NAMES[marks[0]]}, but the file's decimal mark is "
                f"a {_NAMES[self._mark]}; use one of them throughout"
            )
        if len(marks) == 1:
            self._mark = marks[0]
        elif doubtful := next((mark for mark in _NAMES if mark in text), None):
            if doubtful != self._usual:
                raise BadRequest(
                    f"{brief(cell)} is ambiguous: its {_NAMES[doubtful]} may mark decimals or "
                    "thousands; say --decimal point or --decimal comma"
                )
            self._mark = doubtful
        return self._mark or "."


def _tidy(cell: str) -> str:
    text = cell.strip().lower()
    return text if text.isascii() else text.translate(_SPELLINGS)


def _marks(text: str) -> list[str]:
    """The decimal marks under which this is a number."""
    return [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(text)]

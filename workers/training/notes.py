"""What a user's loop says of a version: plain JSON, in which some numbers are losses."""

import json
import math
from collections.abc import Mapping
from typing import Any

from broker.wire.errors import BadRequest, brief

_LONGEST = 4_000  # characters; every version's notes are read with the catalog
_COUNTED = ("episodes", "positions", "settings")


def plain_notes(notes: Mapping[str, Any] | None) -> dict[str, Any]:
    """Any framework's numbers and arrays become Python's, and NaN and infinity become None."""
    try:
        text = json.dumps(dict(notes or {}), default=lambda value: value.tolist())
    except (AttributeError, TypeError, ValueError):
        raise BadRequest(f"notes: expected a dict of numbers and text: {brief(notes)}") from None
    if len(text) > _LONGEST:
        raise BadRequest(f"notes: {len(text):,} characters of JSON, and at most {_LONGEST:,} fit")
    plain: dict[str, Any] = json.loads(text, parse_constant=lambda _: None)
    if taken := [name for name in _COUNTED if name in plain]:
        raise BadRequest(f"notes: {taken[0]!r} is noted by the trainer; choose another name")
    if type(steps := plain.get("steps", 0)) is not int or steps < 0:
        raise BadRequest(f"notes: 'steps' counts all training steps so far; got {brief(steps)}")
    if not isinstance(plain.get("losses", {}), dict):
        raise BadRequest(f"notes: 'losses' is a dict of numbers; got {brief(plain['losses'])}")
    return plain


def split_numbers(notes: Mapping[str, Any]) -> tuple[dict[str, float], dict[str, float]]:
    """The losses and the rest. Losses are under `losses`; else named so; else all numbers are."""
    numbers = {name: n for name, n in _numbers(notes).items() if name != "steps"}
    named = {name: n for name, n in numbers.items() if "loss" in name.lower()}
    losses = _numbers(notes.get("losses", {})) or named or numbers
    return losses, {name: n for name, n in numbers.items() if name not in losses}


def lost_losses(notes: Mapping[str, Any] | None, plain: Mapping[str, Any]) -> list[str]:
    """The names of those that were NaN or infinite, before `plain_notes` made them None."""

    def marked(given: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        lost = (name for name, n in own.items() if n is None and given.get(name) is not None)
        return {**own, **dict.fromkeys(lost, math.nan)}

    given = dict(notes or {})
    inner = marked(given.get("losses", {}), plain.get("losses", {}))
    losses, _ = split_numbers(marked(given, plain) | {"losses": inner})
    return [name for name, loss in losses.items() if math.isnan(loss)]


def _numbers(notes: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(n) for name, n in notes.items() if type(n) in (int, float)}

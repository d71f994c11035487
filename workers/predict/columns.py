"""Which of a table's columns, or of an object's keys, hold which input."""

import logging
import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from broker.wire.errors import BadRequest, brief
from broker.wire.signature import Signature, Specs, TensorSpec
from workers.predict.records import size_of

log = logging.getLogger(__name__)

Columns = dict[str, list[int]]
"""For each input, the positions of its columns: one for all of it, or one for each item."""

_is_row_label = re.compile(r"|id|index|row|unnamed:\d+").fullmatch
_is_subscript = re.compile(r"(?:[\s_.\[(-]*\d+(?![0-9])[\])]?)+").fullmatch


@lru_cache(maxsize=1 << 14)
def plain(name: str) -> str:
    """A name without what people vary: case, spacing, and numpy's `#` before a header."""
    return re.sub(r"[\s_-]+", "", name.strip().lstrip("#").casefold())


def named_columns(names: Sequence[str], inputs: Specs) -> Columns:
    """The inputs that are named, as `x` or as `x0`, `x_1`, `x[2]` and so on."""
    whole = {name: called(name, names) for name in inputs}
    taken = {at for positions in whole.values() for at in positions}
    found = {name: whole[name] or _numbered(name, names, taken) for name in inputs}
    return {name: positions for name, positions in found.items() if positions}


def kept_columns(names: Sequence[str], keep: Sequence[str]) -> dict[str, int]:
    """Where each column of `--keep` is."""
    found = {name: called(name, names) for name in keep}
    for name, positions in found.items():
        if len(positions) != 1:
            fault = "several columns have" if positions else "no column has"
            raise BadRequest(f"--keep {name}: {fault} that name; got {_listed(names)}")
    return {name: at for name, (at,) in found.items()}


def find_columns(names: Sequence[str], signature: Signature, kept: Collection[int] = ()) -> Columns:
    """Every input's columns. A model's only input takes them in order if none has its name,
    and the `kept` ones only if it needs them."""
    inputs, found = signature.inputs, named_columns(names, signature.accepted)
    came = _listed(names)
    if len(inputs) == 1 and found.keys().isdisjoint(inputs):
        [(name, spec)] = inputs.items()
        size = size_of(spec)
        rest = [at for at in _others(names, found) if not _is_row_label(plain(names[at]))]
        if len(rest) not in (1, size):
            rest = [at for at in rest if at not in kept] or rest
        if len(rest) in (1, size) or (rest and size is None):
            return {name: rest} | found
        hint = f"{name!r}" if size == 1 else f"{name}_0, {name}_1 and so on"
        raise BadRequest(
            f"expected {size or 'some'} column(s) for {name!r}, got {len(rest)} ({came}); "
            f"name the right ones {hint}"
        )
    if missing := [name for name in inputs if name not in found]:
        raise BadRequest(f"expected {', '.join(map(repr, missing))}; got {came}")
    owners: dict[int, str] = {}
    for name, positions in found.items():
        for at in positions:
            if owners.setdefault(at, name) != name:
                raise BadRequest(
                    f"{brief(names[at])} may belong to {owners[at]!r} or to {name!r}; give each "
                    "input one column, which holds a JSON list"
                )
        _check_columns([names[at] for at in positions], name, signature.accepted[name])
    return found


def report_unsent(names: Sequence[str], columns: Columns) -> list[int]:
    unsent = _others(names, columns)
    if listed := [brief(names[at]) for at in unsent[:20] if names[at]]:
        log.info("columns that are not sent: %s", ", ".join(listed))
    return unsent


def _others(names: Sequence[str], columns: Columns) -> list[int]:
    return sorted(set(range(len(names))).difference(*columns.values()))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(brief, names[:8])) + (", ..." if len(names) > 8 else "") or "nothing"


def called(name: str, names: Sequence[str]) -> list[int]:
    exact = [at for at, column in enumerate(names) if column == name]
    return exact or [at for at, column in enumerate(names) if plain(column) == plain(name)]


def _numbered(name: str, names: Sequence[str], taken: set[int]) -> list[int]:
    stem = re.compile(r"[#\s]*" + r"[\s_-]*".join(map(re.escape, plain(name))), re.IGNORECASE)
    subscripts = {}
    for at, column in enumerate(names):
        match = stem.match(column)
        if match and at not in taken and _is_subscript(rest := column[match.end() :].strip()):
            subscripts[at] = [int(digits[:18]) for digits in re.findall(r"\d+", rest)]
    return sorted(subscripts, key=subscripts.__getitem__)


def _check_columns(names: list[str], name: str, spec: TensorSpec) -> None:
    seen = set()
    for column in names:
        if (key := tuple(re.findall(r"\d+", column))) in seen:
            raise BadRequest(f"{brief(column)} is there twice; remove or rename one")
        seen.add(key)
    if (size := size_of(spec)) and len(names) not in (1, size):
        raise BadRequest(f"expected {size} column(s) for {name!r}, got {len(names)}")

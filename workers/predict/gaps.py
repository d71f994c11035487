"""Empty rows, which may hold missing values or only make room. A guess would shift the answers."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from broker.wire.errors import BadRequest

log = logging.getLogger(__name__)

Numbered = TypeVar("Numbered", bound=tuple[Any, ...])


def settle_gaps(
    lines: Iterable[Numbered], is_empty: Callable[[Numbered], bool], keep: bool | None
) -> Iterator[Numbered]:
    """The lines that are rows. Each begins with its number."""
    gap = 0
    for line in lines:
        if not keep and is_empty(line):
            gap = gap or line[0]
        elif gap and keep is None:
            raise BadRequest(
                f"line {gap}: this empty row may hold missing values, or be a gap between rows; "
                "say --empty-rows keep or --empty-rows skip"
            )
        else:
            yield line
    if gap and keep is None:
        log.info("the empty rows at the end, from line %d, are not sent (see --empty-rows)", gap)

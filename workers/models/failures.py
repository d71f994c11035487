"""Whatever a model or its runtime raises, as one line of the fleet's own."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from broker.wire.errors import FleetError, ModelError
from workers.extras import what_to_install

_COLOUR = re.compile(r"\x1b\[\d+m")
_LONGEST = 400


def one_line(error: BaseException) -> str:
    if advice := what_to_install(error):
        return advice
    text = " ".join(_COLOUR.sub("", str(error)).split())
    if not isinstance(error, FleetError):
        text = f"{type(error).__name__}: {text}"
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


@contextmanager
def blaming(what: str, kind: type[FleetError] = ModelError) -> Iterator[None]:
    """Raise any failure inside as a `kind` that begins with `what`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise kind(f"{what}: {one_line(error)}") from error

"""Importing large libraries in less time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_quickly(*hidden: str) -> Iterator[None]:
    """What imports make lasts as long as the process, so the collector need never walk it.

    That is a fifth of a command's start. hidden: modules that meanwhile seem not to be installed,
    to every thread.
    """
    absent = [name for name in hidden if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
        gc.freeze()
        if was_collecting:
            gc.enable()

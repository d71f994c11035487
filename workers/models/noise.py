"""Keeping native libraries' start-up chatter out of the logs."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_CHATTER = re.compile(
    rb"[IWE]\d{4} \d\d:\d\d|INFO: |WARNING: All log messages before|To enable the following"
)
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def without_chatter() -> Iterator[None]:
    """Hold back standard error, then pass on whatever else was written to it meanwhile.

    These lines come from C++ before any setting is read, so only the descriptor can catch them.
    """
    with _ONE_AT_A_TIME, tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as real:
        sys.stderr.flush()
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.writelines(line for line in held if not _CHATTER.match(line))

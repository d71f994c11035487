"""Keeping native libraries' start-up chatter out of the logs."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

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


def quieten_tensorflow() -> None:
    """Whoever imports it from now on, such as a user's own model, does so without chatter."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.meta_path.insert(0, _QuietFinder())


class _QuietFinder:
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "tensorflow" else None
        if not (spec and spec.loader):
            return None
        execute = spec.loader.exec_module

        def execute_quietly(module: ModuleType) -> None:
            # Waiting could deadlock: the thread that is holding back may wait for this import.
            if not _ONE_AT_A_TIME.acquire(blocking=False):
                return execute(module)
            try:
                with without_chatter():
                    return execute(module)
            finally:
                _ONE_AT_A_TIME.release()

        spec.loader.exec_module = execute_quietly  # type: ignore[method-assign]
        return spec

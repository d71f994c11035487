"""One `up` at a time for each data folder."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from broker.connection.backoff import UntilDeadline
from broker.wire.errors import BadRequest

log = logging.getLogger(__name__)

_WAIT_SECONDS = 20  # longer than the watchdog gives the children of an `up` that was killed


@contextmanager
def lock_folder(folder: Path) -> Iterator[int]:
    """Yields a descriptor. The lock lasts as long as any process keeps that open."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / "_up.lock").open("a+")
    except OSError as error:
        raise BadRequest(f"cannot use {folder} as the data folder: {error.strerror}") from None
    with file:
        if not _try_lock(file):
            _outwait_orphans(file, folder)
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        yield file.fileno()


def _outwait_orphans(file: IO[str], folder: Path) -> None:
    file.seek(0)
    holder = file.read().strip()
    if holder.isdigit() and not _is_alive(int(holder)):
        log.info("waiting for the processes of the last `up` to end")
        backoff = UntilDeadline(time.monotonic() + _WAIT_SECONDS)
        while backoff.wait():
            if _try_lock(file):
                return
    raise BadRequest(
        f"another `plyfleet up` (pid {holder or 'unknown'}) is using {folder}; "
        "stop it, or choose another --data-dir"
    )


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True

"""Files that a crash cannot leave half-written, and locks that a crash releases."""

import errno
import fcntl
import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

from broker.connection.backoff import UntilDeadline
from broker.wire.errors import BadRequest, Overloaded

log = logging.getLogger(__name__)

_WAIT_SECONDS = 20  # longer than the watchdog gives the children of an `up` that was killed
_TROUBLE_LASTS = 5.0  # seconds; a role that waits for the disk tries again sooner
_trouble = "", -math.inf


class DiskTrouble(Overloaded):
    """The disk is full or failing. Like a full Redis, that is something to wait out."""


@contextmanager
def using_disk(folder: Path) -> Iterator[None]:
    global _trouble
    try:
        yield
    except OSError as error:
        if error.errno not in (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
            raise BadRequest(f"cannot use {folder} as the model's folder: {error}") from error
        _trouble = f"cannot write to {folder} (is the disk full?): {error}", time.monotonic()
        raise DiskTrouble(_trouble[0]) from error


def find_disk_trouble() -> str | None:
    """What any thread of this process has just failed to write, for its heartbeat."""
    message, when = _trouble
    return message if time.monotonic() - when < _TROUBLE_LASTS else None


def write_atomically(path: Path, data: bytes) -> None:
    with writing_atomically(path) as file:
        file.write(data)


@contextmanager
def writing_atomically(path: Path) -> Iterator[BinaryIO]:
    """Readers, and the disk after a power cut, have all the old bytes or all the new.

    The caller must be the file's only writer. The draft's name is fixed, so crashes leave one.
    """
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Whether the lock is ours. It excludes other threads as well as other processes."""
    with path.open("ab") as file:
        yield _lock(file, wait)


@contextmanager
def lock_folder(folder: Path) -> Iterator[int]:
    """One `up` at a time. The lock lasts while any process keeps the yielded descriptor open."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / "_up.lock").open("a+")
    except OSError as error:
        raise BadRequest(f"cannot use {folder} as the data folder: {error.strerror}") from None
    with file:
        if not _lock(file):
            _outwait_orphans(file, folder)
        with using_disk(folder):
            file.truncate(0)
            os.write(file.fileno(), b"%d\n" % os.getpid())
        yield file.fileno()


def _outwait_orphans(file: IO[str], folder: Path) -> None:
    file.seek(0)
    holder = file.read().strip()
    if holder.isdigit() and not _is_alive(int(holder)):
        log.info("waiting for the processes of the last `up` to end")
        backoff = UntilDeadline(time.monotonic() + _WAIT_SECONDS)
        while backoff.wait():
            if _lock(file):
                return
    raise BadRequest(
        f"another `plyfleet up` (pid {holder or 'unknown'}) is using {folder}; "
        "stop it, or choose another --data-dir"
    )


def _lock(file: IO[Any], wait: bool = False) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True

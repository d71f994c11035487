"""Files that a crash cannot leave half-written, and locks that a crash releases."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from broker.wire.errors import BadRequest, Overloaded


class DiskTrouble(Overloaded):
    """The disk is full or failing. Like a full Redis, that is something to wait out."""


@contextmanager
def using_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
            raise BadRequest(f"cannot use {folder} as the model's folder: {error}") from error
        raise DiskTrouble(f"cannot write to {folder} (is the disk full?): {error}") from error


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
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            held = False
        yield held

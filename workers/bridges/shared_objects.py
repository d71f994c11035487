"""An engine's POSIX semaphore and segment. They are the engine's: never made or unlinked here."""

import mmap
import os
import threading
import time
from contextlib import ExitStack
from typing import Self

import posix_ipc

from broker.connection.backoff import UntilDeadline
from broker.wire.errors import BadRequest

# macOS has no timed wait, and an endless one would never notice that the engine has gone.
_BLOCK_SECONDS = 0.2 if posix_ipc.SEMAPHORE_TIMEOUT_SUPPORTED else 0


class NotThere(BadRequest):
    """The engine has not made an object yet, or has removed it."""


class Engine:
    def __init__(self, semaphore: str, segment: str) -> None:
        self._names = semaphore, segment
        self._holding = False
        with ExitStack() as stack:
            self._semaphore = _open(posix_ipc.Semaphore, semaphore, "semaphore")
            stack.callback(lambda: self._semaphore.close())
            shared = _open(posix_ipc.SharedMemory, segment, "segment")
            stack.callback(shared.close_fd)
            if not shared.size:
                raise NotThere(f"the segment {segment!r} is too small: it has 0 bytes")
            self.memory = stack.enter_context(mmap.mmap(shared.fd, shared.size))
            self._inode = os.fstat(shared.fd).st_ino
            self._closing = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def acquire(self, seconds: float = _BLOCK_SECONDS) -> bool:
        """Whether the semaphore came free within a moment."""
        try:
            self._semaphore.acquire(seconds)
        except (posix_ipc.BusyError, posix_ipc.SignalError):
            return False
        self._holding = True
        return True

    def release(self) -> None:
        self._holding = False
        self._semaphore.release()

    def is_gone(self) -> bool:
        """Whether an object was unlinked, even if another engine has taken the names since.

        An engine that starts again with the same segment is not gone, and its semaphore is used.
        """
        try:
            with Engine(*self._names) as named:
                if self._differs_from(named):
                    return True
                if not self._holding:
                    self._semaphore, named._semaphore = named._semaphore, self._semaphore
                return False
        except NotThere:
            return True

    def _differs_from(self, named: "Engine") -> bool:
        """macOS gives every segment inode 0. There, a write to ours shows whether it is `named`.

        That needs the semaphore, so a new engine is noticed once it first releases its own.
        """
        if self._inode:
            return named._inode != self._inode
        if not named.acquire(0):
            return False
        kept = self.memory[-1]
        try:
            self.memory[-1] = mark = named.memory[-1] ^ 0xFF
            return named.memory[-1] != mark
        finally:
            self.memory[-1] = kept
            named.release()


def attach(semaphore: str, segment: str, seconds: float, stop: threading.Event) -> Engine | None:
    """The engine's objects, which it has `seconds` to make; None if `stop` is set meanwhile."""
    backoff = UntilDeadline(time.monotonic() + seconds)
    return backoff.retry(lambda: None if stop.is_set() else Engine(semaphore, segment), (NotThere,))


def _open(kind: type, name: str, what: str) -> posix_ipc.Semaphore | posix_ipc.SharedMemory:
    try:
        return kind(name)
    except posix_ipc.ExistentialError:
        raise NotThere(
            f"there is no {what} called {name!r}; start the engine first, and name its semaphore "
            "and then its segment"
        ) from None
    except (posix_ipc.Error, ValueError, OSError) as error:
        raise BadRequest(f"the {what} {name!r} cannot be opened: {error}") from None

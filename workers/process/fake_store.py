"""What fakeredis lacks as a store: a cap on its memory, and a file that outlasts it.

The file is Redis's append-only file, so that either kind of server goes on from the other's.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from fakeredis import FakeRedisConnection, FakeServer
from fakeredis._helpers import SimpleError
from fakeredis.model import get_command_info

from broker.connection.commands import frame
from workers.process.append_only import read_commands
from workers.process.durable import writing_atomically

# Roles make their groups again, and what an earlier group had read but not settled is still there.
_ABOUT_GROUPS = {b"XACK", b"XCLAIM", b"XGROUP", b"XNACK", b"XSETID"}
_NEVER = b"%d" % 2**42  # in milliseconds
_WEIGHINGS = 16  # on the way from empty to full
_FULL_SECONDS = 0.2


class Store:
    """maxmemory: in bytes of keys and values; 0 for no cap."""

    def __init__(self, server: FakeServer, maxmemory: int) -> None:
        self.maxmemory, self._server = maxmemory, server
        self._own_connection, self._own = _open(server)
        self._weight = self._added = 0
        self._weighed_at = 0.0
        self._script_has_written = False

    @contextmanager
    def connect(self) -> Iterator[Any]:
        """A fake socket, whose commands are held to the cap."""
        connection, fake = _open(self._server)
        if self.maxmemory:
            fake._run_command = partial(self._run_within_cap, fake._run_command)
        try:
            yield fake
        finally:
            connection.disconnect()

    def load(self, file: Path) -> None:
        """Keys that expire are dropped, but only at the end: a later command may keep one."""
        try:
            for name, *words in read_commands(file):
                if name.upper() not in _ABOUT_GROUPS:
                    words = [words[0], _NEVER] if name.upper() == b"PEXPIREAT" else words
                    self._own._process_command([name, *words])
                    self._own.responses.get()
        except ValueError:
            sys.exit(f"error: fakeredis cannot read {file}")
        self._own._process_command([b"DISCARD"])  # a transaction that a crash cut short
        for key in self._ask("keys", b"*"):
            if self._ask("pttl", key) != -1:
                self._ask("del", key)
        self._added = self.maxmemory  # so that it is weighed

    def close(self, file: Path) -> None:
        """The lock is kept, so that nothing is accepted which the file lacks."""
        self._server.lock.acquire()
        with writing_atomically(file) as saved:
            for key in self._ask("keys", b"*"):
                if self._ask("pttl", key) == -1:
                    saved.write(frame(self._making(key)))

    def _run_within_cap(
        self, run: Callable[..., Any], function: Any, signature: Any, words: Any, in_script: bool
    ) -> Any:
        """As in Redis, a script that has written may go on: that is how a full server drains."""
        flags = (get_command_info(signature.name.encode()) or [(), (), ()])[2]
        self._script_has_written &= in_script
        if b"denyoom" in flags:
            size = sum(map(len, words))
            if not self._script_has_written and not self._has_room(size):
                return SimpleError("OOM command not allowed when used memory > 'maxmemory'.")
            self._added += size
        self._script_has_written |= in_script and b"write" in flags
        return run(function, signature, words, in_script)

    def _has_room(self, size: int) -> bool:
        """Weighing reads everything, so between weighings only what is added is counted."""
        seems_full = self._weight + self._added + size > self.maxmemory
        is_old = time.monotonic() - self._weighed_at > _FULL_SECONDS
        if seems_full and (is_old or self._added > self.maxmemory / _WEIGHINGS):
            commands = (command for key in self._ask("keys", b"*") for command in self._making(key))
            self._weight = sum(len(word) for command in commands for word in command)
            self._added, self._weighed_at = 0, time.monotonic()
        return self._weight + self._added + size <= self.maxmemory

    def _making(self, key: bytes) -> list[tuple[bytes, ...]]:
        """The commands that make `key` as it is now."""
        match self._ask("type", key).value:
            case b"string":
                return [(b"SET", key, self._ask("get", key))]
            case b"list":
                return [(b"RPUSH", key, *self._ask("lrange", key, b"0", b"-1"))]
            case b"set":
                return [(b"SADD", key, *self._ask("smembers", key))]
            case b"hash":
                return [(b"HSET", key, *self._ask("hgetall", key))]
            case b"zset":
                members = self._ask("zrange", key, b"0", b"-1")
                return [(b"ZADD", key, self._ask("zscore", key, m), m) for m in members]
            case b"stream":
                entries = self._ask("xrange", key, b"-", b"+")
                return [(b"XADD", key, id, *fields) for id, fields in entries]
        return []

    def _ask(self, name: str, *words: bytes) -> Any:
        """For the holder of the server's lock."""
        return self._own._run_command(*self._own._name_to_func(name), list(words), False)


def _open(server: FakeServer) -> tuple[Any, Any]:
    """A connection, and its fake socket, which lasts only as long."""
    connection = FakeRedisConnection(server=server, protocol=2)
    return connection, connection.get_socket()

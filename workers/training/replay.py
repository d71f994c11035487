"""The durable replay store: the newest episodes as they came, and the ids of many more."""

import logging
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from broker.registry.catalog import check_format
from broker.wire.errors import Unavailable

log = logging.getLogger(__name__)

REPLAY_FORMAT = 1
_MOST_FREE = 0.25  # of the file, which new episodes then fill
_PAGES_AT_ONCE = 1024  # moved through the log, which needs room on a disk that may be nearly full

# `positions` and `bytes` are running totals, so that eviction is one range to delete.
_SCHEMA = f"""
BEGIN;
CREATE TABLE ids (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
CREATE TABLE episodes (
    positions INTEGER PRIMARY KEY,
    bytes INTEGER NOT NULL UNIQUE,
    steps INTEGER NOT NULL,
    body BLOB NOT NULL
);
PRAGMA user_version = {REPLAY_FORMAT};
COMMIT;
"""
_TOTALS = """
SELECT
    (SELECT max(number) FROM ids), positions, bytes,
    positions - (SELECT positions - steps FROM episodes ORDER BY positions LIMIT 1)
FROM episodes ORDER BY positions DESC LIMIT 1
"""
_READ = """
SELECT positions, body FROM episodes WHERE positions > ? AND positions <= ?
ORDER BY positions LIMIT 64
"""


@dataclass(frozen=True)
class ReplayLimits:
    """Past `positions` or `bytes` the oldest episodes go; their ids stay until past `ids`."""

    positions: int = 250_000
    bytes: int = 1 << 30
    ids: int = 1_000_000


UNLIMITED = ReplayLimits(1 << 62, 1 << 62, 1 << 62)


class Arrival(NamedTuple):
    id: str
    steps: int
    body: bytes


class Totals(NamedTuple):
    """All that was ever stored, evicted or not; and the positions still held."""

    episodes: int = 0
    positions: int = 0
    bytes: int = 0
    held: int = 0


class ReplayStore:
    """Safe across threads. A full or failing disk raises OSError, and changes nothing."""

    def __init__(self, path: Path, limits: ReplayLimits) -> None:
        self._path = path
        self._limits = limits
        self._lock = threading.Lock()
        with self._using():
            self._db = sqlite3.connect(path, check_same_thread=False)
            try:
                self._prepare()
                self.totals = self._count()
            except BaseException:
                self._db.close()
                raise
        try:
            self.add(())  # the limits may be smaller than at the last start
            self._shrink()
        except OSError as error:
            log.warning("the replay's file could not be made smaller: %s", error)

    def add(self, arrivals: Iterable[Arrival]) -> None:
        """Store those whose ids are new, all or none. They are on disk when this returns."""
        with self._using():
            with self._db:
                episodes, positions, size, _ = self._count()
                for id, steps, body in arrivals:
                    remember = "INSERT OR IGNORE INTO ids VALUES (?, ?)"
                    if self._db.execute(remember, (episodes + 1, id)).rowcount:
                        episodes, positions = episodes + 1, positions + steps
                        size += len(body)
                        row = (positions, size, steps, body)
                        self._db.execute("INSERT INTO episodes VALUES (?, ?, ?, ?)", row)
                self._evict(episodes, positions, size)
            self.totals = self._count()

    def bodies(self, after: int, until: int) -> Iterator[bytes]:
        """The held episodes that end after one running total of positions, up to another."""
        while True:
            with self._using():  # a few at a time, so that storing is never held up
                rows = self._db.execute(_READ, (after, until)).fetchall()
            if not rows:
                return
            yield from (body for _, body in rows)
            after = rows[-1][0]

    def close(self) -> None:
        with self._using():
            self._db.close()

    def _prepare(self) -> None:
        found = self._pragma("user_version")
        check_format(found, str(self._path), REPLAY_FORMAT)
        self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")  # from the first table or VACUUM on
        self._db.execute("PRAGMA secure_delete = OFF")  # or evicting rewrites all that it frees
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute(f"PRAGMA journal_size_limit = {8 << 20}")
        if not found:
            self._db.executescript(_SCHEMA)

    def _count(self) -> Totals:
        return Totals(*self._db.execute(_TOTALS).fetchone() or ())

    def _evict(self, episodes: int, positions: int, size: int) -> None:
        limits, execute = self._limits, self._db.execute
        execute("DELETE FROM episodes WHERE positions <= ?", (positions - limits.positions,))
        execute("DELETE FROM episodes WHERE bytes <= ?", (size - limits.bytes,))
        execute("DELETE FROM ids WHERE number <= ?", (episodes - limits.ids,))

    def _shrink(self) -> None:
        """Give free pages back to the disk, if there are more than ordinary eviction leaves."""
        with self._using():
            if self._pragma("freelist_count") <= _MOST_FREE * self._pragma("page_count"):
                return
            if not self._pragma("auto_vacuum"):  # a file made without it must be copied, once
                self._db.execute("VACUUM")
            while self._pragma("freelist_count"):
                self._db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    @contextmanager
    def _using(self) -> Iterator[None]:
        with _blaming(self._path), self._lock:
            yield


class ReplaySnapshot:
    """A store at one moment, for reading beside its trainer. With no file, it is empty.

    count: the episodes that it holds.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path = path if path and path.exists() else None
        with _blaming(path):
            self._db = sqlite3.connect(path or ":memory:", isolation_level=None)
            self._db.execute("BEGIN")
            if found := self._db.execute("PRAGMA user_version").fetchone()[0]:
                check_format(found, str(path), REPLAY_FORMAT)
            else:
                self._db.close()
                self._db = sqlite3.connect(":memory:")
                self._db.executescript(_SCHEMA)
            self.totals = Totals(*self._db.execute(_TOTALS).fetchone() or ())
            self.count: int = self._db.execute("SELECT count(*) FROM episodes").fetchone()[0]

    def has_had(self, id: str) -> bool:
        with _blaming(self._path):
            return bool(self._db.execute("SELECT 1 FROM ids WHERE id = ?", (id,)).fetchone())

    def bodies(self, newest: int) -> Iterator[bytes]:
        """So many, oldest first."""
        read = "SELECT body FROM episodes ORDER BY positions LIMIT -1 OFFSET ?"
        with _blaming(self._path):
            for (body,) in self._db.execute(read, (max(0, self.count - newest),)):
                yield body

    def close(self) -> None:
        self._db.close()


@contextmanager
def _blaming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(f"{path}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise Unavailable(
            f"{path} is damaged ({error}); move it away to go on with an empty replay"
        ) from error

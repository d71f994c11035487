"""The private server's append-only file, in the one form that every server reads.

Redis and Valkey no longer read each other's snapshots, and fakeredis reads none. From version 7
the file is also in parts, which Redis 6.2 overlooks. All of them read one file of plain commands.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

from workers.process.durable import writing_atomically

FILE = "appendonly.aof"
_PARTS = "appendonlydir"
_EMPTY_SNAPSHOT = f"{FILE}.1.base.rdb"  # written at a server's very first start


def join_parts(folder: Path) -> None:
    """A crash at any point leaves either the parts with their manifest, or the whole file."""
    parts = folder / _PARTS
    manifest = parts / f"{FILE}.manifest"
    if manifest.exists():
        rows = [line.split() for line in manifest.read_text().splitlines() if line[:1] != "#"]
        listed = [dict(zip(row[::2], row[1::2], strict=True)) for row in rows]
        names = [part["file"] for kind in "bi" for part in listed if part["type"] == kind]
        if all((parts / name).exists() for name in names) or not (folder / FILE).exists():
            with writing_atomically(folder / FILE) as whole:
                for name in names:
                    if name != _EMPTY_SNAPSHOT:
                        with (parts / name).open("rb") as part:
                            shutil.copyfileobj(part, whole)
        manifest.unlink()
    shutil.rmtree(parts, ignore_errors=True)


def read_commands(path: Path) -> Iterator[list[bytes]]:
    """All but a last one that was cut short. Raises ValueError at anything but a command."""
    with path.open("rb") as file:
        while (head := file.readline()).endswith(b"\n") or head[:1] not in b"*":
            words = []
            for _ in range(int(head.removeprefix(b"*"))):
                if not (length := file.readline()).endswith(b"\n"):
                    return
                words.append(file.read(int(length[1:])))
                if len(file.read(2)) < 2:
                    return
            yield words

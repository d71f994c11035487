"""Where a command writes its result: a file, a pipe or standard output."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from broker.wire.errors import BadRequest


@contextmanager
def open_output(path: Path | None, is_binary: bool, option: str) -> Iterator[IO[Any]]:
    """A file appears whole or not at all, so a failure leaves the previous one as it was."""
    mode, how = ("wb", {}) if is_binary else ("w", {"encoding": "utf-8", "newline": ""})
    if path is None:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        yield sys.stdout.buffer if is_binary else sys.stdout
    elif path.is_dir() or not path.parent.is_dir():
        raise BadRequest(f"{option}: expected a file in a folder that exists, got {path}")
    elif path.exists() and not path.is_file():  # a pipe or a device
        with path.open(mode, **how) as file:  # type: ignore[call-overload]
            yield file
    else:
        path = path.resolve()
        with TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
            with (draft := Path(folder, path.name)).open(mode, **how) as file:  # type: ignore[call-overload]
                yield file
            draft.replace(path)

"""What is said to Redis: commands, scripts, and their bytes."""

import hashlib
from collections.abc import Iterable, Sequence
from operator import length_hint
from pathlib import Path
from typing import TypeVar

import hiredis

_LARGE = 1 << 16

T = TypeVar("T")
Argument = str | bytes | int | float
Command = tuple[Argument, ...]


class Script:
    """A file in lua/."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.text = (Path(__file__).parent / "lua" / f"{name}.lua").read_bytes()
        self.sha = hashlib.sha1(self.text, usedforsecurity=False).hexdigest()


def frame(commands: Iterable[Command | bytes]) -> bytes:
    """Commands in Redis's protocol. Bytes are taken to be framed already.

    hiredis is the faster, but copies each argument three times, so large ones go round it.
    """
    pieces: list[bytes] = []
    for command in commands:
        if isinstance(command, bytes):
            pieces.append(command)
            continue
        if sum(map(length_hint, command)) < _LARGE:
            pieces.append(hiredis.pack_command(command))  # type: ignore[arg-type]
            continue
        pieces.append(b"*%d" % len(command))
        for argument in command:
            word = argument if isinstance(argument, bytes) else str(argument).encode()
            pieces += b"\r\n$%d\r\n" % len(word), word
        pieces.append(b"\r\n")
    return b"".join(pieces)


def frame_head(command: Command) -> bytes:
    """A command that has one more argument, up to that argument's length."""
    return frame([(*command, b"")]).removesuffix(b"0\r\n\r\n")


def pairs(flat: Sequence[T]) -> dict[T, T]:
    """A map, from the flat list that Redis sends for one."""
    return dict(zip(flat[::2], flat[1::2], strict=True))

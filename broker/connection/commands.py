"""What is said to Redis: commands, scripts, and their bytes."""

import hashlib
from collections.abc import Iterable, Sequence
from operator import length_hint
from pathlib import Path
from typing import Any

import hiredis

_LARGE = 1 << 16

Argument = str | bytes | int | float
Command = tuple[Argument, ...]


class Script:
    """A file in lua/."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.text = (Path(__file__).parent / "lua" / f"{name}.lua").read_bytes()
        self.sha = hashlib.sha1(self.text, usedforsecurity=False).hexdigest()


def frame(commands: Iterable[Command | bytes]) -> list[bytes]:
    """Commands in Redis's protocol, as pieces to be joined. Bytes are taken to be framed already.

    hiredis is the faster, but copies each argument three times, so large ones go round it.
    """
    pieces: list[bytes] = []
    for command in commands:
        if isinstance(command, bytes):
            pieces.append(command)
            continue
        if sum(map(length_hint, command)) < _LARGE:
            pieces.append(hiredis.pack_command(command))
            continue
        pieces.append(b"*%d" % len(command))
        for argument in command:
            word = argument if isinstance(argument, bytes) else str(argument).encode()
            pieces += b"\r\n$%d\r\n" % len(word), word
        pieces.append(b"\r\n")
    return pieces


def pairs(flat: Sequence[Any]) -> dict[bytes, Any]:
    """A map, from the flat list that Redis sends for one."""
    return dict(zip(flat[::2], flat[1::2], strict=True))

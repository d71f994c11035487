"""Commands that work when pasted: they say where the fleet is, and where the user's code is.

Roles leave word of that in Redis. It is only ever shown, and never imported or run.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec

from broker.connection.addresses import (
    DEFAULT_DATA_DIR,
    recorded_url,
    resolve_namespace,
    resolve_url,
)
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.wire.errors import FleetError, Unavailable
from broker.wire.keys import DEFAULT_NAMESPACE
from workers.games import BUILT_IN

_WITNESSES = ("trainer", "worker", "selfplay")  # the first has the say


@dataclass(frozen=True)
class Start:
    """What a role was told that the run does not store, by its options' names."""

    source: str | None = None
    outputs: str | None = None
    signature: str | None = None
    game: str | None = None
    data_dir: str | None = None


def post_start(transport: Transport, model: str, role: str, start: Start) -> None:
    """Paths become absolute, since the reader may be in any folder."""
    whole = {name: _absolute(getattr(start, name)) for name in ("source", "game", "data_dir")}
    with suppress(FleetError):
        Directory(transport).post(model, f"start:{role}", asdict(replace(start, **whole)))


def read_starts(transport: Transport, model: str) -> dict[str, Start]:
    starts = {}
    for role in _WITNESSES:
        with suppress(ValueError, Unavailable):
            start = msgspec.convert(Directory(transport).report(model, f"start:{role}"), Start)
            text = "".join(filter(None, asdict(start).values()))
            if text.isprintable() and "`" not in text:  # which would end the command early
                starts[role] = start
    return starts


def program() -> str:
    """What to type for this command: after `make demo`, it is not on the PATH."""
    installed = Path(sys.executable).with_name("plyfleet")
    if shutil.which("plyfleet") or not installed.exists():  # noqa: TID251
        return "plyfleet"
    return str(installed)


def folder_option(data_dir: Path) -> list[str]:
    return [] if data_dir == DEFAULT_DATA_DIR else ["--data-dir", str(data_dir)]


def first_worker(transport: Transport) -> str:
    """For a Redis with no model."""
    return Remedies(server_options(transport), program=program()).command("worker", "tictactoe")


def server_options(transport: Transport, named: bool = False) -> list[str]:
    """A password is never shown, so one from the environment is left to come from there again.

    named: for a command that would act on the data folder, unless it names Redis.
    """
    is_implied = transport.url != transport.where and transport.url == resolve_url(None)
    own = ["--namespace", transport.namespace] if transport.namespace != DEFAULT_NAMESPACE else []
    return own if is_implied and not named else ["--redis", transport.where, *own]


@dataclass(frozen=True)
class Remedies:
    """place: the options by which a command finds the fleet. starts: by role."""

    place: Sequence[str] = ()
    starts: Mapping[str, Start] = field(default_factory=dict)
    program: str = "plyfleet"

    @classmethod
    def find(cls, transport: Transport, model: str, data_dir: Path | None) -> "Remedies":
        """data_dir: the reader's own, if it has one."""
        starts, place = read_starts(transport, model), server_options(transport)
        noted = (Path(start.data_dir) for start in starts.values() if start.data_dir)
        for folder in filter(None, (data_dir, *noted)):
            if _leads_to(folder, transport):
                return cls(folder_option(folder), starts, program())
        return cls(place, starts, program())

    def command(self, name: str, model: str, *words: object) -> str:
        return self._typed(name, "--model", model, *map(str, words))

    def start(self, role: str, model: str) -> str:
        """With what the last process of that role was told, or else another role."""
        told = [self.starts[r] for r in (role, *_WITNESSES) if r in self.starts]
        network = next((start for start in told if start.source), Start())
        game = next((start.game for start in told if start.game), None)
        folder = next((start.data_dir for start in told if start.data_dir), None)
        if role not in ("worker", "trainer"):
            network = Start()
        options = {
            "--model": f"{model}={network.source}" if network.source else model,
            "--outputs": network.outputs,
            "--signature": network.signature if role == "worker" else None,
            "--game": None if game == model and game in BUILT_IN else game,
            "--data-dir": None if "--data-dir" in self.place or _is_default(folder) else folder,
        }
        return self._typed(role, *(word for pair in options.items() if pair[1] for word in pair))

    def _typed(self, *words: str | None) -> str:
        return f"`{shlex.join([self.program, *filter(None, words), *self.place])}`"


def _leads_to(folder: Path, transport: Transport) -> bool:
    """Whether a command needs only this folder, whose `up` then gives it all the rest."""
    url = transport.url
    is_there = recorded_url(folder) == url == resolve_url(None, folder)
    return is_there and resolve_namespace(None, url, folder) == transport.namespace


def _is_default(folder: str | None) -> bool:
    return folder == os.path.abspath(DEFAULT_DATA_DIR)


def _absolute(reference: str | None) -> str | None:
    """Of a path or a `file.py:Name`. A name, a module or an address stays as it is."""
    if not reference or reference in BUILT_IN:
        return reference
    file, colon, member = reference.rpartition(":")
    file, rest = (file, colon + member) if file.endswith(".py") else (reference, "")
    file = os.path.expanduser(file)
    return os.path.abspath(file) + rest if os.path.exists(file) else reference

"""A private Redis on a loopback port: the real server where there is one, else fakeredis."""

import hashlib
import importlib.util
import logging
import os
import re
import secrets
import shutil
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from broker.connection.transport import Transport
from broker.wire.errors import BadRequest, FleetError
from workers.process import append_only
from workers.process.cores import available_memory
from workers.process.network_access import NetworkAccess, bound_port, rights
from workers.process.supervisor import CannotStart, Program, Supervisor

log = logging.getLogger(__name__)

USUAL_PORT = 6479
LEAST_MEMORY = 512 << 20
"""The cap on a small machine. The default limits fit in it."""
_HOST = "127.0.0.1"
_READY = "ready to accept connections"
_LOG_PREFIX = re.compile(r"^(error:|\d+:M .*? #) ")
_INSTALL = "install the real one with `apt install redis-server` or `brew install valkey`"
_SETTINGS = {
    "save": "",
    "appendonly": "yes",
    "aof-use-rdb-preamble": "no",
    "auto-aof-rewrite-min-size": "256mb",  # requests pass through the file too, so it grows fast
    "maxmemory-policy": "noeviction",
}


class PrivateServer:
    """port: by default `USUAL_PORT`, or any free one if that is taken; 0 for any free one.

    memory: the cap in bytes. By default a quarter of the machine's, since at its peak a server
    takes up to four times its cap. `url` holds the password, so it is never shown nor an argument.
    access: where other machines may join too.
    """

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        memory: int | None = None,
        access: NetworkAccess | None = None,
    ) -> None:
        self._folder, self._access = folder, access
        if access and not installed_servers():
            raise BadRequest(
                f"--listen needs a Redis server on PATH, and not fakeredis; {_INSTALL}"
            )
        self._memory = memory or max(available_memory() // 4, LEAST_MEMORY)
        self._ready = threading.Event()
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        self._port = _lasting_port(folder / "port", port, access) if access else choose_port(port)
        password = _kept_password(folder / "password")
        self._digest = _digest(password)
        self._users = {"default": [f"#{self._digest}", "~*", "&*", "+@all"]}
        if access:
            self._admit(access)
        self.url = f"redis://:{password}@{_HOST}:{self._port}"

    def start(self, supervisor: Supervisor, stop: threading.Event) -> None:
        """Return once the server listens, or once `stop` is set. It must be the first child.

        Each installed server is tried in turn, since a file that begins with a snapshot can be
        read only by some.
        """
        failures = []
        for command in self._commands():
            append_only.join_parts(self._folder)
            child = supervisor.start(Program("redis", command), self._hear)
            # Only its own output counts as proof: a stranger might have taken the port.
            while child.process.poll() is None:
                if self._ready.wait(0.05):
                    return self._introduce()
                if stop.is_set():
                    return None
            failures.append(_LOG_PREFIX.sub("", child.last_words()).partition(". ")[0])
            supervisor.stop()
        raise CannotStart(f"redis cannot start: {failures[0].rstrip('.')}{self._cure()}")

    def _admit(self, access: NetworkAccess) -> None:
        for user, rules in rights(access.namespace).items():
            password = _kept_password(self._folder / f"{user}.password")
            access.write_login(self._folder, user, password, self._port)
            self._users[user] = [f"#{_digest(password)}", *rules]

    def _commands(self) -> list[list[str]]:
        """Anyone can read a command, so it has only the password's digest."""
        if programs := installed_servers():
            place = {"port": str(self._port), "dir": str(self._folder.resolve())}
            settings = {**_SETTINGS, **place, "maxmemory": str(self._memory)}
            words = [word for name, value in settings.items() for word in (f"--{name}", value)]
            words += ["--bind", *_addresses(self._access)]
            for user, rules in self._users.items():
                words += ["--user", user, "on", *rules]
            return [[program, *words] for program in programs]
        if importlib.util.find_spec("fakeredis") is None:
            raise BadRequest(f"there is no Redis server on PATH; {_INSTALL}, or pass --redis URL")
        log.warning(
            "no valkey-server or redis-server is on PATH, so this runs on fakeredis, which is "
            "slower and saves its queues only at exit; %s",
            _INSTALL,
        )
        fake = [sys.executable, "-P", "-m", "workers.process.fake_server", str(self._port)]
        file = f"--file={self._folder.resolve() / append_only.FILE}"
        return [[*fake, file, f"--digest={self._digest}", f"--maxmemory={self._memory}"]]

    def _introduce(self) -> None:
        log.info(
            "redis holds up to %d MB (--redis-memory-mb); its password is in %s",
            self._memory >> 20,
            self._folder / "password",
        )
        if self._access:
            place = f"{self._access.host}:{self._port}"
            log.warning("redis is open on %s, with passwords but not encrypted", place)

    def _tune(self) -> None:
        """After each start. A server that refuses one of these does without it."""
        commands = (
            # Messages on their way in are not under the cap. With less room, a crowd of large ones
            # would only cut each other off. Redis 6.2 has no such setting.
            ("CONFIG", "SET", "maxmemory-clients", 2 * self._memory),
            # This replaces any snapshot by plain commands. And a server rewrites its file by itself
            # only once that has doubled since the start, which short runs might never bring about.
            ("BGREWRITEAOF",),
        )
        with Transport(self.url) as transport:
            for command in commands:
                with suppress(FleetError):
                    transport.execute(None, *command)

    def _cure(self) -> str:
        append_only.join_parts(self._folder)
        with suppress(FileNotFoundError), (self._folder / append_only.FILE).open("rb") as file:
            if file.read(1) not in b"*":
                return (
                    f". {self._folder} has a snapshot that needs the server which wrote it: put "
                    "that on PATH for one start, or delete the folder, and with it the episodes "
                    "that the trainer has yet to store"
                )
        return ""

    def _hear(self, line: str) -> None:
        if _READY in line.lower():
            self._tune()
            self._ready.set()
        elif "error" in line.lower() and self._ready.is_set():
            log.warning("redis: %s", line)


def installed_servers() -> list[str]:
    """All that are on PATH, Valkey's first. One may hide another: Valkey ships a `redis-server`."""
    names = ("valkey-server", "redis-server")
    found = (shutil.which(name, path=folder) for name in names for folder in os.get_exec_path())
    by_file: dict[str, str] = {}
    for program in filter(None, found):
        by_file.setdefault(os.path.realpath(program), program)
    return list(by_file.values())


def _kept_password(path: Path) -> str:
    """The same at each start, so that clients outlive a restart, unless others may have read it."""
    with suppress(FileNotFoundError):
        if not path.stat().st_mode & 0o077 and len(kept := path.read_text().strip()) == 64:
            return kept
        path.unlink()
    path.touch(0o600)
    path.write_text(password := secrets.token_hex(32))
    return password


def _digest(password: str) -> str:
    return hashlib.sha256(password.encode()).hexdigest()


def _addresses(access: NetworkAccess | None) -> list[str]:
    """The fleet's own roles always come by loopback."""
    if access and access.address in (_HOST, "0.0.0.0"):
        return [access.address]
    return [_HOST, access.address] if access else [_HOST]


def _lasting_port(record: Path, wanted: int | None, access: NetworkAccess) -> int:
    """The one that other machines were last told, unless another is asked for."""
    addresses, last = _addresses(access), 0
    with suppress(FileNotFoundError, ValueError):
        last = int(record.read_text())
    if last and wanted == 0:
        port = choose_port(None, last, addresses)
    else:
        port = choose_port(wanted if wanted is not None else last or None, addresses=addresses)
    record.write_text(str(port))
    return port


def choose_port(
    wanted: int | None, usual: int = USUAL_PORT, addresses: Sequence[str] = (_HOST,)
) -> int:
    """A port that is free now: `wanted`, or with no wish `usual` if it can be had."""
    port = usual if wanted is None else wanted
    try:
        for address in addresses:
            port = bound_port(address, port)
        return port
    except OSError as error:
        if wanted is None:
            return choose_port(0, addresses=addresses)
        reason = (error.strerror or str(error)).partition(" (")[0].lower()
        raise BadRequest(f"cannot listen on port {port}: {reason}; choose another") from None

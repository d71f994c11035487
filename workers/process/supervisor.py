"""Keeping child processes running, and ending them in order."""

import logging
import os
import re
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Self

from broker.connection.backoff import Backoff
from broker.wire.errors import FleetError
from workers.process.logs import read_event
from workers.process.watchdog import Watchdog

log = logging.getLogger(__name__)

_CRASHES_TO_GIVE_UP = 3
_EXPLANATION = re.compile(r"^[Ee]rror: ")  # how a command refuses its input
_FROM_OUTSIDE = (0, -signal.SIGTERM, -signal.SIGKILL)


class CannotStart(FleetError):
    """A child has never got going, and trying again will not help."""


@dataclass(frozen=True)
class Program:
    """
    environment: added to the supervisor's own. Secrets go here, as anyone can read a command.
    layer: a higher layer needs the lower ones, and so is stopped before them.
    """

    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    layer: int = 0


class Child:
    """A program, through all its restarts."""

    def __init__(self, program: Program, hear: Callable[[str], None], watchdog: Watchdog) -> None:
        self.program = program
        self.backoff = Backoff(0.25, 30.0)
        self.crashes = 0
        self.has_run_steadily = False
        self._hear = hear
        self._watchdog = watchdog
        self.start()

    def start(self) -> None:
        try:
            self.process = subprocess.Popen(
                self.program.command,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **self.program.environment},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                pass_fds=(self._watchdog.tether,),
                process_group=self._watchdog.group,  # so Ctrl-C reaches the supervisor alone
            )
        except OSError as error:
            raise CannotStart(f"{self.program.name} cannot start: {error}") from None
        log.info("%s started (pid %d)", self.program.name, self.process.pid)
        self.started = time.monotonic()
        self.restart_at: float | None = None
        self._last_lines: deque[str] = deque(maxlen=5)
        self._listener = threading.Thread(
            target=self._listen, args=(self.process.stdout,), daemon=True
        )
        self._listener.start()

    def last_words(self) -> str:
        """What the ended process said of its end."""
        self._listener.join(timeout=2)
        lines = list(self._last_lines)
        explained = [line for line in lines if _EXPLANATION.match(line)]
        return (explained or lines or [""])[-1]

    def _listen(self, output: IO[str]) -> None:
        with output:
            for line in filter(None, map(str.rstrip, output)):
                event = read_event(line)
                self._last_lines.append(event["message"] if event else line)
                self._hear(line)


class Supervisor:
    """Call `step` often. Leaving the `with` block ends every child, as does this process's death.

    holding: descriptors, such as a lock's, to keep open as long as any child lives.
    steady_seconds: a child that lived this long had started well.
    grace_seconds: how long a layer has between SIGTERM and SIGKILL.
    """

    def __init__(
        self, holding: Sequence[int] = (), steady_seconds: float = 30, grace_seconds: float = 30
    ) -> None:
        self.children: list[Child] = []
        self._watchdog = Watchdog(holding)
        self._steady_seconds = steady_seconds
        self._grace_seconds = grace_seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.stop()
        finally:
            self._watchdog.close()

    def start(self, program: Program, hear: Callable[[str], None]) -> Child:
        """`hear` gets each line of the program's output, on another thread."""
        self.children.append(Child(program, hear, self._watchdog))
        return self.children[-1]

    def step(self) -> None:
        """Restart what has died, once its pause is over. Raises `CannotStart`."""
        for child in self.children:
            if child.restart_at is None:
                if child.process.poll() is not None:
                    self._plan_restart(child)
            elif time.monotonic() >= child.restart_at:
                child.start()

    def replace(self, pid: int | None) -> None:
        """Ask the child with that id to end, if there is one. `step` then starts it again."""
        for child in self.children:
            if child.process.pid == pid:
                child.process.terminate()

    def stop(self, down_to: int = 0) -> None:
        """End the children of layer `down_to` and above, the highest layer first."""
        layers = {child.program.layer for child in self.children if child.program.layer >= down_to}
        for layer in sorted(layers, reverse=True):
            ending = [child for child in self.children if child.program.layer == layer]
            self.children = [child for child in self.children if child not in ending]
            self._end(ending)

    def _plan_restart(self, child: Child) -> None:
        name, status, words = child.program.name, child.process.returncode, child.last_words()
        if time.monotonic() - child.started >= self._steady_seconds:
            child.has_run_steadily = True
            child.backoff.reset()
        if not child.has_run_steadily and status not in _FROM_OUTSIDE:
            child.crashes += 1
            if _EXPLANATION.match(words) or child.crashes >= _CRASHES_TO_GIVE_UP:
                reason = _EXPLANATION.sub("", words) or f"it {_ending(status)}"
                raise CannotStart(f"{name} cannot start: {reason}")
        pause = child.backoff.next_pause()
        child.restart_at = time.monotonic() + pause
        log.warning("%s %s; restarting it in %g s", name, _ending(status), pause)

    def _end(self, children: Sequence[Child]) -> None:
        for child in children:
            child.process.terminate()
            child.process.send_signal(signal.SIGCONT)  # a frozen process would not hear it
        deadline = time.monotonic() + self._grace_seconds
        for child in children:
            try:
                child.process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                log.warning("%s did not stop in time; killing it", child.program.name)
                child.process.kill()
                child.process.wait()
            child.last_words()


def _ending(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

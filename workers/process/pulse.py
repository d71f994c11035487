"""Noticing a work loop that has hung.

A thread runs its loop inside `with Pulse(name)`, and calls `beat` as it gets on. Like logging, this
belongs to the whole process, so that code deep in a loop needs nothing handed down to it.
"""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

log = logging.getLogger(__name__)

_LONGEST_TICK = 1.0
_pulses: dict[int, "Pulse"] = {}
_limit: float | None = None


class Pulse:
    """`hung` is a sentence for as long as the loop has been silent beyond the limit."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.hung: str | None = None
        self.silence = 0.0
        self.excuses = 0

    def __enter__(self) -> Self:
        _pulses[threading.get_ident()] = self
        from broker.connection.link import on_progress  # late, to keep `--help` quick

        on_progress.set(beat)  # a transfer that moves is no hang, however long it takes
        return self

    def __exit__(self, *_: object) -> None:
        del _pulses[threading.get_ident()]
        self.hung = None


def beat() -> None:
    """This thread's loop is getting on, or is waiting for something that is not its own fault."""
    if pulse := _pulses.get(threading.get_ident()):
        pulse.silence = 0.0


@contextmanager
def excused() -> Iterator[None]:
    """For loading and compiling, which may take any time. It also decorates a function."""
    pulse = _pulses.get(threading.get_ident()) or Pulse("unwatched")
    pulse.excuses += 1
    try:
        yield
    finally:
        pulse.silence = 0.0
        pulse.excuses -= 1


def find_hang() -> str | None:
    """What has hung in this process, if anything has."""
    return "; ".join(hung for pulse in list(_pulses.values()) if (hung := pulse.hung)) or None


def hang_limit() -> float | None:
    """The seconds of silence that are a hang, if this process watches for one."""
    return _limit


def watch_pulses(limit: float, stop: threading.Event) -> None:
    """From now on, `limit` seconds of silence are a hang. Call this from the main thread."""
    global _limit
    _limit = limit
    # A main thread that hangs in native code runs no signal handler, but this pipe is written.
    signals, far_end = os.pipe()
    os.set_blocking(signals, False)
    os.set_blocking(far_end, False)
    signal.set_wakeup_fd(far_end, warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(limit, stop, signals), name="pulses", daemon=True).start()


def _watch(limit: float, stop: threading.Event, signals: int) -> None:
    """It counts ticks and not the clock, so a process that was suspended has not hung."""
    tick = min(limit / 4, _LONGEST_TICK)
    while True:
        time.sleep(tick)
        for thread, pulse in list(_pulses.items()):
            pulse.silence = 0.0 if pulse.excuses else pulse.silence + tick
            _judge(pulse, thread, limit)
        told_to_stop = _was_signalled(signals) or stop.is_set()
        if told_to_stop and (hang := find_hang()):
            log.error("exiting at once, since %s", hang)
            os._exit(1)  # it would never finish what it holds, and others cannot until it is gone


def _judge(pulse: Pulse, thread: int, limit: float) -> None:
    if pulse.silence > limit and not pulse.hung:
        pulse.hung = f"{pulse.name} has made no progress for over {limit:g} s"
        frame = sys._current_frames().get(thread)
        stack = "".join(traceback.format_stack(frame)) if frame else ""
        log.error("%s (--hang-seconds); it is at:\n%s", pulse.hung, stack.rstrip())
    elif pulse.silence <= limit and pulse.hung:
        pulse.hung = None
        log.warning("%s has moved on", pulse.name)


def _was_signalled(signals: int) -> bool:
    with suppress(BlockingIOError):
        return not {signal.SIGTERM, signal.SIGINT}.isdisjoint(os.read(signals, 4096))
    return False

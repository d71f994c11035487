"""Where a running fleet's reports and log lines go: a live view, or plain lines."""

import json
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from workers.process.logs import JsonFormatter, TextFormatter, printable, read_event
from workers.report.observer import Report
from workers.report.text import one_line
from workers.report.view import draw

log = logging.getLogger(__name__)

_VERSIONS_SHOWN = 3


class PlainScreen:
    """Plain lines: reports on standard output every `interval` seconds, logs on standard error."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._started = self._shown = time.monotonic()
        self._problems: set[str] = set()

    def announce(self, line: str) -> None:
        print(line, flush=True)

    def log(self, line: str) -> None:
        """Safe from any thread."""
        with suppress(OSError):
            sys.stderr.write(f"{printable(line)}\n")

    def relay(self, role: str, line: str) -> None:
        self.log(f"[{role}] {line}")

    def show(self, reports: Sequence[Report], last: bool = False) -> None:
        if time.monotonic() - self._shown < self._interval and not last:
            return
        self._shown = time.monotonic()
        problems = [f"{r.snapshot.model}: {problem}" for r in reports for problem in r.problems]
        news = [f"problem: {printable(p)}" for p in problems if p not in self._problems]
        self._problems = set(problems)
        self._tell([one_line(report) for report in reports], news)

    def _tell(self, progress: Sequence[str], problems: Sequence[str]) -> None:
        for line in (*progress, *problems):
            print(self._elapsed(), line, flush=True)

    def _elapsed(self) -> str:
        return str(timedelta(seconds=round(time.monotonic() - self._started)))


class JsonScreen(PlainScreen):
    """Everything is an event in the log. Those of a role say which in `process`."""

    def announce(self, line: str) -> None:
        log.info("%s", line)

    def relay(self, role: str, line: str) -> None:
        if (event := read_event(line)) is None:  # such as what a model prints
            printed = logging.makeLogRecord({"name": "output", "levelname": "INFO", "msg": line})
            event = json.loads(JsonFormatter().format(printed))
        self.log(json.dumps({**event, "process": role}))

    def _tell(self, progress: Sequence[str], problems: Sequence[str]) -> None:
        for line in progress:
            log.info("%s", line)
        for line in problems:
            log.warning("%s", line)


class LiveScreen(PlainScreen):
    """A view that is redrawn in place. Warnings scroll by above it."""

    def __init__(self, live: Live) -> None:
        super().__init__(interval=0)
        self._live = live

    def announce(self, line: str) -> None:
        self._live.console.print(Text(line, "bold"), soft_wrap=True)

    def log(self, line: str) -> None:
        with suppress(OSError):
            self._live.console.print(Text(printable(line)))

    def relay(self, role: str, line: str) -> None:
        if line.split()[1:2] != ["INFO"]:  # the view tells the routine news
            super().relay(role, line)

    def show(self, reports: Sequence[Report], last: bool = False) -> None:
        pages = [part for report in reports for part in ("", draw(report, _VERSIONS_SHOWN))]
        footer = Text(f"up for {self._elapsed()}" + ("" if last else "; Ctrl-C stops it"), "dim")
        self._live.update(Group(*pages, footer), refresh=True)


class _ToScreen(logging.Handler):
    def __init__(self, screen: PlainScreen) -> None:
        super().__init__()
        self._screen = screen
        self.setFormatter(TextFormatter())

    def emit(self, record: logging.LogRecord) -> None:
        self._screen.log(self.format(record))


@contextmanager
def open_screen(interval: float, as_json: bool) -> Iterator[PlainScreen]:
    """The live view if standard output is a terminal. It then carries this process's log too."""
    console = Console()
    if as_json or not (sys.stdout.isatty() and console.is_interactive):
        yield JsonScreen(interval) if as_json else PlainScreen(interval)
        return
    root = logging.getLogger()
    with Live(console=console, auto_refresh=False) as live:
        screen = LiveScreen(live)
        handlers, root.handlers = root.handlers, [_ToScreen(screen)]
        try:
            yield screen
        finally:
            root.handlers = handlers

"""Reports and log lines on a terminal: a page, a live view, or plain lines."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from workers.process.logs import JsonFormatter, TextFormatter, printable, read_event
from workers.report.observer import Report
from workers.report.ratings import RatedPlayer, rated_versions
from workers.report.text import facts, format_elo, one_line

log = logging.getLogger(__name__)

_VERSIONS_SHOWN = 3
_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 48
_LABEL_WIDTH = 12
_NO_NEWS = ("", "too early to tell", "not measured")


def draw(report: Report, versions_shown: int, whole_commands: bool = False) -> Group:
    """versions_shown: how many of the newest rated versions get a row.

    whole_commands: a line with one is left for the terminal to wrap, so that it can be pasted.
    """

    def row(label: str, content: RenderableType, style: str = "cyan") -> RenderableType:
        heading = Text.assemble((label, style), " " * (_LABEL_WIDTH - len(label)))
        if whole_commands and isinstance(content, Text) and "`" in content.plain:
            return Text.assemble(heading, content, no_wrap=True, overflow="ignore")
        grid = Table.grid()
        grid.add_column(no_wrap=True, width=_LABEL_WIDTH)
        grid.add_column(overflow="fold")
        grid.add_row(heading, content)
        return grid

    now = report.snapshot
    # Problems go first, since a short terminal loses the last lines.
    rows = [row("problem", Text(printable(p), "red"), "bold red") for p in report.problems]
    rows += [row(label, Text(text)) for label, text in facts(report)]
    if len(versions := rated_versions(now.ratings)) > 1:
        rows.append(row("Elo curve", _curve(versions)))
    if versions:
        rows.append(row("ratings", _ratings(versions[-versions_shown:])))
    game = f" (plays {now.game})" if now.game not in (None, now.model) else ""
    return Group(Text(printable(now.model + game), "bold"), *rows)


def _curve(versions: Sequence[RatedPlayer]) -> Text:
    points = min(len(versions), _CURVE_WIDTH)
    elos = [versions[i * (len(versions) - 1) // (points - 1)].elo for i in range(points)]
    low, span = min(elos), max(elos) - min(elos) or 1
    bars = "".join(_BARS[round((elo - low) / span * (len(_BARS) - 1))] for elo in elos)
    return Text.assemble(f"{elos[0]:.0f} ", (bars, "green"), f" {elos[-1]:.0f}")


def _ratings(ratings: Sequence[RatedPlayer]) -> Table:
    sides = list(dict.fromkeys(side for rating in ratings for side in rating.by_side))
    sides = sides if len(sides) <= 2 else []  # or the table would be too wide
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("version", "Elo", "games", *(f"{side} W-D-L" for side in sides)):
        table.add_column(Text(printable(heading)), justify="right")
    for rating in ratings:
        scores = ("-".join(map(str, rating.by_side.get(side, {}).values())) for side in sides)
        table.add_row(str(rating.version), format_elo(rating), f"{rating.games:,}", *scores)
    return table


class PlainScreen:
    """Plain lines: reports on standard output every `interval` seconds, logs on standard error.

    A problem, or another answer to whether a model learns, is told as it comes.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._started = self._shown = time.monotonic()
        self._problems: set[str] = set()
        self._answers: dict[str, str] = {}

    def announce(self, line: str) -> None:
        print(line, flush=True)

    def log(self, line: str) -> None:
        """Safe from any thread."""
        with suppress(OSError):
            sys.stderr.write(f"{printable(line)}\n")

    def relay(self, role: str, line: str) -> None:
        """The reports tell the routine news."""
        if line.split()[1:2] != ["INFO"] or log.isEnabledFor(logging.DEBUG):
            self.log(f"[{role}] {line}")

    def show(self, reports: Sequence[Report], last: bool = False) -> None:
        progress = []
        if not last and time.monotonic() - self._shown >= self._interval:
            self._shown, progress = time.monotonic(), [one_line(report) for report in reports]
        self._tell([*progress, *self._new_answers(reports)], self._new_problems(reports))

    def _new_answers(self, reports: Sequence[Report]) -> Iterator[str]:
        for report in reports:
            model, answer = report.snapshot.model, (report.learning or "").partition(":")[0]
            if answer not in (*_NO_NEWS, self._answers.get(model)):
                self._answers[model] = answer
                yield printable(f"{model}: learning: {report.learning}")

    def _new_problems(self, reports: Sequence[Report]) -> list[str]:
        """One whose counts alone have changed is not new."""
        problems = (f"{r.snapshot.model}: {problem}" for r in reports for problem in r.problems)
        by_kind = {re.sub(r"(?<= )[\d,.]+(?= )|\(\d+\)", "", p): p for p in problems}
        known, self._problems = self._problems, set(by_kind)
        return [f"problem: {printable(p)}" for kind, p in by_kind.items() if kind not in known]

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
        self._hints: set[str] = set()

    def announce(self, line: str) -> None:
        self._live.console.print(Text(line, "bold"), soft_wrap=True)

    def log(self, line: str) -> None:
        with suppress(OSError):
            self._live.console.print(Text(printable(line)))

    def show(self, reports: Sequence[Report], last: bool = False) -> None:
        known, self._hints = self._hints, {f"learning: {report.learning}" for report in reports}
        for line in (*self._new_problems(reports), *map(printable, self._hints - known)):
            if "`" in line:  # the view folds its lines, and a folded command cannot be pasted
                self.announce(line)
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

"""How far a long run has come, on standard error: a bar in a terminal, and else a few lines."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import Progress

from workers.predict.sending import AnsweredRows

log = logging.getLogger(__name__)

QUIET_SECONDS = 2.0
"""A run shorter than this shows nothing. Lines then come at twice the distance each time."""
_LONGEST_SILENCE = 30.0


def with_progress(answers: Iterable[AnsweredRows], to_stdout: bool) -> Iterator[AnsweredRows]:
    # Results that scroll by are progress enough, and would tear a bar.
    can_draw = sys.stderr.isatty() and not (to_stdout and sys.stdout.isatty())
    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, began, due = bar.add_task("", total=1.0), time.monotonic(), QUIET_SECONDS
    answer, seconds = None, 0.0
    try:
        for answer in answers:
            count, seconds = answer.first + answer.count - 1, time.monotonic() - began
            if seconds >= due and can_draw:
                bar.update(task, completed=answer.done, description=f"{count:,} rows")
                bar.start()
            elif seconds >= due:
                log.info("%s row(s), %.0f%%", f"{count:,}", answer.done * 100)
                due = seconds + min(seconds, _LONGEST_SILENCE)
            yield answer
    finally:
        if bar.live.is_started:
            bar.stop()
    if answer and (seconds >= QUIET_SECONDS or not to_stdout):
        version = answer.prediction.version
        log.info("%s row(s) answered by version %d in %.1f s", f"{count:,}", version, seconds)

"""`plyfleet predict`: files are read as rows, sent through the fleet, and written as answers."""

import logging
import os
import signal
import stat
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from rich.console import Console
from rich.progress import Progress

from broker import BadRequest, Client, FleetError, ModelInfo
from broker.connection.transport import Transport
from broker.registry.pins import Pin
from broker.wire.messages import check_version
from broker.wire.tensors import NUMERIC
from workers.models.samples import registered_sample, sample_batch
from workers.options.tools import OutputFormat, PredictOptions
from workers.predict.grouping import fixed_batch, stacked
from workers.predict.kept import refuse_clash
from workers.predict.reading import read_files
from workers.predict.records import Rows, as_rows, size_of
from workers.predict.sending import AnsweredRows, Sender, await_model
from workers.predict.text import Hints
from workers.predict.writing import write_answers

log = logging.getLogger(__name__)

QUIET_SECONDS = 2.0
"""A run shorter than this shows nothing. Lines then come at twice the distance each time."""
_LONGEST_SILENCE = 30.0


def predict(options: PredictOptions) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files are removed
    model, whole, place = options.model, options.whole, (options.redis, options.namespace)
    files = options.files or ([Path("-")] if _is_piped() else [])
    output = None if options.output == Path("-") else options.output
    if output and output.resolve() in (file.resolve() for file in files):
        raise BadRequest(f"--output: {output} is the input, which would be lost")
    written_as = options.output_format or ("json" if options.as_json else _format_of(output))
    mark = {"point": ".", "comma": ","}.get(options.decimal or "")
    keep_empty = {"keep": True, "skip": False}.get(options.empty_rows or "")
    keep = tuple(dict.fromkeys(options.keep or ()))
    if keep and (not files or options.header is False):
        raise BadRequest("--keep needs a file that names its columns")
    if keep and written_as == "npy":
        raise BadRequest(".npy holds one array, and --keep adds another; use .npz")
    layout = (options.input_format, options.encoding, options.header, mark, keep_empty)
    hints = Hints(*layout, whole, keep)
    version = check_version(options.version)
    with Client(*place, options.timeout) as fleet, Transport(*place) as transport:
        info = await_model(fleet, model)
        sender = Sender(fleet, info, version, options.priority, whole)
        signature = info.signature if whole else sender.signature
        rows = read_files(files, signature, hints) if files else [_sample(transport, info, whole)]
        refuse_clash(keep, sender.signature.outputs)
        answers = _with_kept(sender, rows) if keep else sender.answers(rows)
        answers = with_progress(with_pin(answers, transport, model), not output)
        try:
            write_answers(answers, model, sender.signature.outputs, written_as, output)
        except BrokenPipeError:
            raise  # `| head` has had enough, and typer ends quietly
        except OSError as error:
            raise FleetError(str(error)) from None


def _is_piped() -> bool:
    """A terminal is a character device, and so is /dev/null."""
    return sys.stdin is not None and not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode)


def _format_of(output: Path | None) -> str:
    suffix = output.suffix.lower() if output else ".txt"
    format = {".txt": "text", ".ndjson": "jsonl"}.get(suffix, suffix[1:])
    if format not in get_args(OutputFormat):
        raise BadRequest(
            f"--output: end {output} in .json, .jsonl, .csv, .npy, .npz or .txt, or say "
            "--output-format"
        )
    return format


def _sample(transport: Transport, info: ModelInfo, whole: bool) -> Rows:
    """A row to send when the user has none yet."""
    declared = registered_sample(transport, info.name)
    takes = ", ".join(f"{name}: {spec}" for name, spec in info.inputs.items())
    if not (declared or all(size_of(s) and s.dtype in NUMERIC for s in info.inputs.values())):
        raise BadRequest(
            f"{info.name!r} has no sample, or none that this login may read; name a file that "
            f"holds {takes}"
        )
    whose = "the model's sample" if declared else "a made-up row"
    log.info("no file was named, so this is %s; it takes %s", whose, takes)
    signature = info.signature if whole else fixed_batch(info.signature)[0]
    rows = as_rows(declared or sample_batch(info.inputs, 1), signature, 1.0, "the sample")
    return stacked([rows], signature) if whole else rows


def _with_kept(sender: Sender, pieces: Iterable[Rows]) -> Iterator[AnsweredRows]:
    """Answers come in the rows' order, however those were joined, cut or sent again."""
    waiting: deque[Mapping[str, Any]] = deque()

    def noted() -> Iterator[Rows]:
        for rows in pieces:
            waiting.extend(rows.kept)
            yield rows

    for answer in sender.answers(noted()):
        yield replace(answer, kept=[waiting.popleft() for _ in range(answer.count)])


def with_pin(
    answers: Iterator[AnsweredRows], transport: Transport, model: str
) -> Iterator[AnsweredRows]:
    """Keep the version that answers a file from being pruned until the file is done."""
    with ExitStack() as stack:
        for answer in answers:
            if answer.first == 1:
                stack.enter_context(Pin(transport, model, answer.prediction.version))
            yield answer


def with_progress(answers: Iterable[AnsweredRows], to_stdout: bool) -> Iterator[AnsweredRows]:
    """Show how far a long run has come: a bar in a terminal, and else a few lines."""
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

"""`plyfleet predict`."""

import os
import signal
import stat
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from workers.commands import options
from workers.commands.options import option

app = typer.Typer()


class InputFormat(StrEnum):
    npy = "npy"
    npz = "npz"
    json = "json"
    jsonl = "jsonl"
    csv = "csv"
    lines = "lines"
    raw = "raw"


class OutputFormat(StrEnum):
    text = "text"
    json = "json"
    jsonl = "jsonl"
    csv = "csv"
    npy = "npy"
    npz = "npz"


class Decimal(StrEnum):
    point = "point"
    comma = "comma"


class EmptyRows(StrEnum):
    keep = "keep"
    skip = "skip"


class Priority(StrEnum):
    normal = "normal"
    low = "low"


@app.command()
def predict(
    model: options.ModelName,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Rows as .npy, .npz, JSON, JSON Lines or CSV; - is standard input. With no file "
            "and nothing piped in, a sample row is sent.",
        ),
    ] = None,
    version: Annotated[
        str | None, option("--version", "A number, a label or current~N. By default current.")
    ] = None,
    as_json: options.Json = False,
    output: Annotated[
        Path | None, option("--output", "Write to a .json, .jsonl, .csv, .npy or .npz file.")
    ] = None,
    output_format: Annotated[
        OutputFormat | None, option("--output-format", "By default that of --output, else text.")
    ] = None,
    input_format: Annotated[
        InputFormat | None, option("--input-format", "By default it is detected.")
    ] = None,
    header: Annotated[
        bool | None, option("--header/--no-header", "Whether a CSV file has one, if in doubt.")
    ] = None,
    decimal: Annotated[
        Decimal | None, option("--decimal", "The decimal mark, if in doubt.")
    ] = None,
    empty_rows: Annotated[
        EmptyRows | None, option("--empty-rows", "Whether they hold missing values, or are gaps.")
    ] = None,
    encoding: Annotated[
        str, option("--encoding", "That of a text file, such as cp1251 or utf-16.")
    ] = "utf-8",
    whole: Annotated[
        bool,
        option("--whole", "Send each file or JSON line as one request, and not each row alone."),
    ] = False,
    priority: Annotated[
        Priority, option("--priority", "With low, other callers go first.")
    ] = Priority.normal,
    timeout: Annotated[float, option("--timeout", "Seconds to wait for each request.")] = 10.0,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Send the rows of a file to a model, and print or save its answers."""
    from broker import BadRequest, Client, FleetError
    from broker.connection.transport import Transport
    from broker.wire.messages import check_version
    from workers.predict.hints import Hints
    from workers.predict.pinning import with_pin
    from workers.predict.progress import with_progress
    from workers.predict.reading import read_files
    from workers.predict.sample import sample_rows
    from workers.predict.sending import Sender, await_model
    from workers.predict.writing import write_answers

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files are removed
    files = files or ([Path("-")] if _is_piped() else [])
    output = None if output == Path("-") else output
    if output and output.resolve() in (file.resolve() for file in files):
        raise BadRequest(f"--output: {output} is the input, which would be lost")
    written_as = output_format or (OutputFormat.json if as_json else _format_of(output))
    mark = {"point": ".", "comma": ","}.get(decimal or "")
    keep_empty = {"keep": True, "skip": False}.get(empty_rows or "")
    hints = Hints(input_format, encoding, header, mark, keep_empty, whole)
    wanted = check_version(version)
    with Client(redis, namespace, timeout) as fleet, Transport(redis, namespace) as transport:
        info = await_model(fleet, model)
        sender = Sender(fleet, info, wanted, "low" if priority is Priority.low else "normal", whole)
        signature = info.signature if whole else sender.signature
        rows = (
            read_files(files, signature, hints) if files else [sample_rows(transport, info, whole)]
        )
        answers = with_progress(with_pin(sender.answers(rows), transport, model), not output)
        try:
            write_answers(answers, model, sender.signature.outputs, written_as, output)
        except BrokenPipeError:
            raise  # `| head` has had enough, and typer ends quietly
        except OSError as error:
            raise FleetError(str(error)) from None


def _is_piped() -> bool:
    """A terminal is a character device, and so is /dev/null."""
    return sys.stdin is not None and not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode)


def _format_of(output: Path | None) -> OutputFormat:
    from broker import BadRequest

    suffix = output.suffix.lower() if output else ".txt"
    try:
        return OutputFormat({".txt": "text", ".ndjson": "jsonl"}.get(suffix, suffix[1:]))
    except ValueError:
        raise BadRequest(
            f"--output: end {output} in .json, .jsonl, .csv, .npy, .npz or .txt, or say "
            "--output-format"
        ) from None

"""Options that roles and tools share. Each has an environment variable named for it alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

MAX_SIMULATIONS = 1_000_000


def option(flag: str, help: str, **settings: Any) -> Any:
    """For `Annotated`: `option("--max-batch", ...)` is also read from PLYFLEET_MAX_BATCH."""
    name = flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, help=help, envvar=f"PLYFLEET_{name}", **settings)


def _without_source(given: Any) -> Any:
    """So that one PLYFLEET_MODEL=NAME=SOURCE also serves the commands that need only the name."""
    if isinstance(given, list):
        return [_without_source(model) for model in given]
    return given and given.partition("=")[0]


def model_name(help: str) -> Any:
    return option("--model", help, metavar="NAME", callback=_without_source)


ModelName = Annotated[str, model_name("The model's name.")]
ModelSource = Annotated[str, option("--model", "The model.", metavar="NAME[=SOURCE]")]
GameName = Annotated[
    str | None,
    option("--game", "The model's game: a built-in, openspiel:NAME or file.py:Class."),
]
OutputNames = Annotated[
    str | None, option("--outputs", "Names for a file's outputs, in order: value,policy.")
]
Planes = Annotated[
    Literal["first", "last"] | None,
    option("--planes", "Where your network has the game's planes, if its shapes do not say."),
]
SignatureName = Annotated[
    str | None, option("--signature", "Which of a SavedModel's signatures.", metavar="NAME")
]
VersionName = Annotated[
    str | None, option("--version", "A number, a label or current~N. By default current.")
]
Runtime = Annotated[
    Literal["auto", "tensorflow", "litert"], option("--runtime", "What runs Keras models.")
]
Device = Annotated[str, option("--device", "Where models run.", metavar="auto|cpu|gpu|gpu:N")]
Threads = Annotated[int | None, option("--threads", "Threads for each model.", min=1)]
Seed = Annotated[int | None, option("--seed", "For openings and the anchors' choices.", min=0)]
AsJson = Annotated[bool, option("--json", "Print JSON.")]


@dataclass(frozen=True, kw_only=True)
class FleetOptions:
    """Where the fleet is. Every command has these."""

    data_dir: Annotated[
        Path, option("--data-dir", "Where runs are kept, and a running `up` is found.")
    ] = Path("plyfleet-data")
    redis: Annotated[
        str | None,
        option(
            "--redis",
            "Redis URL. By default that of an `up` on --data-dir, else 127.0.0.1:6379.",
            metavar="URL",
        ),
    ] = None
    namespace: Annotated[
        str,
        option("--namespace", "Prefix of the fleet's keys. An `up` on --data-dir gives its own."),
    ] = "plyfleet"
    redis_first: bool = False
    """Not an option. The command line has --redis and no --data-dir, so it means Redis's run."""

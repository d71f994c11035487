"""Options that several commands share. Each has an environment variable named for it alone."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_NAMESPACE = "plyfleet"
DEFAULT_DATA_DIR = Path("plyfleet-data")


def option(flag: str, help: str, **settings: Any) -> Any:
    """For `Annotated`: `option("--max-batch", ...)` is also read from PLYFLEET_MAX_BATCH."""
    name = flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, help=help, envvar=f"PLYFLEET_{name}", **settings)


def _without_source(given: Any) -> Any:
    """So that one PLYFLEET_MODEL=NAME=SOURCE also serves the commands that need only the name."""
    if isinstance(given, list):
        return [_without_source(model) for model in given]
    return given and given.partition("=")[0]


def _model_name(help: str) -> Any:
    return option("--model", help, metavar="NAME", callback=_without_source)


class RuntimeName(StrEnum):
    auto = "auto"
    tensorflow = "tensorflow"
    litert = "litert"


class DeviceName(StrEnum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


class BatchingMode(StrEnum):
    auto = "auto"
    on = "on"
    off = "off"


Redis = Annotated[
    str | None,
    option(
        "--redis",
        "Redis URL. By default that of an `up` on --data-dir, else 127.0.0.1:6379.",
        metavar="URL",
    ),
]
Namespace = Annotated[str, option("--namespace", "Prefix of the fleet's keys.")]
DataDir = Annotated[Path, option("--data-dir", "Where runs are kept, and a running `up` is found.")]
Unset = Annotated[
    list[str] | None,
    option("--unset", "Return a run's stored option to its default.", metavar="OPTION"),
]
Json = Annotated[bool, option("--json", "Print JSON.")]

ModelName = Annotated[str, _model_name("The model's name.")]
AnyModel = Annotated[str | None, _model_name("The model whose labels and versions are meant.")]
OnlyModels = Annotated[list[str] | None, _model_name("Only this model. Repeatable.")]
ModelSource = Annotated[str, option("--model", "The model.", metavar="NAME[=SOURCE]")]
ModelSources = Annotated[
    list[str], option("--model", "A model. Repeat it for several.", metavar="NAME[=SOURCE]")
]
Game = Annotated[
    str | None,
    option("--game", "The model's game: a built-in's name, module:Class or file.py:Class."),
]
Outputs = Annotated[
    str | None, option("--outputs", "Names for a file's outputs, in order: value,policy.")
]
SignatureName = Annotated[
    str | None, option("--signature", "Which of a SavedModel's signatures.", metavar="NAME")
]
Blocks = Annotated[int | None, option("--blocks", "Residual blocks in the network.", min=1)]
Filters = Annotated[int | None, option("--filters", "Filters in each convolution.", min=1)]

Runtime = Annotated[RuntimeName, option("--runtime", "What runs Keras models.")]
Device = Annotated[DeviceName, option("--device", "Where models run.")]
Threads = Annotated[int | None, option("--threads", "Threads for each model.", min=1)]
MixedPrecision = Annotated[bool, option("--mixed-precision", "Compute in 16 bits on a GPU.")]
Batching = Annotated[
    BatchingMode | None,
    option("--batching", "Whether requests share batches. By default, if no answer can change."),
]
MaxBatch = Annotated[
    int | None, option("--max-batch", "The most rows in a batch. By default the model's.", min=1)
]
MaxWaitMs = Annotated[
    float | None,
    option("--max-wait-ms", "How long a batch waits to fill. By default this adapts.", min=0),
]
MaxBacklog = Annotated[
    int | None,
    option("--max-backlog", "Requests that may wait, at each priority (10,000).", min=1),
]
MaxEpisodeBacklog = Annotated[
    int | None,
    option("--max-episode-backlog", "Episodes that may wait for the trainer (10,000).", min=1),
]
ReplayPositions = Annotated[
    int | None,
    option("--replay-positions", "The most positions in the replay store (250,000).", min=1),
]
ReplayMb = Annotated[
    int | None, option("--replay-mb", "The most megabytes of episodes in it (1,024).", min=1)
]
MaxMessageMb = Annotated[
    int | None, option("--max-message-mb", "The largest request or episode (64).", min=1, max=500)
]

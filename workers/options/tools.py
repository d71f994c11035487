"""The options of the commands that do one job and end."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from workers.options.shared import (
    MAX_SIMULATIONS,
    AsJson,
    Device,
    FleetOptions,
    GameName,
    ModelName,
    ModelSource,
    OutputNames,
    Planes,
    Runtime,
    Seed,
    SignatureName,
    Threads,
    VersionName,
    model_name,
    option,
)

_PLAYER = "A label, a version, [FOLDER/]MODEL@VERSION, a file, random or alphabeta:DEPTH."
_VERSION = "A number, a label, or current~N."

AnyModel = Annotated[str | None, model_name("The model whose labels and versions are meant.")]
PlayerName = Annotated[str, option("--player", _PLAYER)]
Simulations = Annotated[
    int,
    option("--simulations", "For each move; 0 plays the bare policy.", min=0, max=MAX_SIMULATIONS),
]
OutputFormat = Literal["text", "json", "jsonl", "csv", "npy", "npz"]


@dataclass(frozen=True, kw_only=True)
class StatusOptions(FleetOptions):
    """Show each model's roles, rates and ratings, and say what is wrong.

    Problems do not change its exit status. --json has `redis`, `namespace` and `models`. Each model
    has `model`, `run`, `settings`, `game`, `algorithm`, `versions`, `labels`, `mode`,
    `unlike_current`, `processes`, `shards`, `backlog`, `episode_backlog`, `dead_letters`,
    `dead_reasons`, `rates`, `ratings`, `rated_at`, `rated_apart`, `trend`, `conflicts`, `warnings`,
    `problems`, `learning` and `bottleneck`.

    `rates` has `requests`, `rows`, `batches`, `errors`, `episodes`, `steps`, `games`, `positions`
    and `simulations` a second; and `busy`, `results`, `outcomes`, `queue_wait`, `model_time` and
    `workers`.
    """

    model: Annotated[list[str] | None, model_name("Only this model. Repeatable.")] = None
    window: Annotated[
        float, option("--window", "Seconds over which rates are measured.", min=0, max=3600)
    ] = 2.0
    as_json: AsJson = False


@dataclass(frozen=True, kw_only=True)
class VersionsOptions(FleetOptions):
    """List a model's kept versions and their labels.

    --json has `model`, `run`, `settings`, `mode`, `labels`, `conflicts` and `versions`, each with
    `number`, `digest`, `labels`, `created`, `size`, `architecture`, `game`, `algorithm` and
    `notes`.
    """

    model: ModelName
    as_json: AsJson = False


@dataclass(frozen=True, kw_only=True)
class PromoteOptions(FleetOptions):
    """Move a label to a version. Moving `current` pins it there until --release."""

    model: ModelName
    version: Annotated[str | None, typer.Argument(help=_VERSION)] = None
    label: Annotated[str, option("--label", "The label to move.")] = "current"
    release: Annotated[
        bool, option("--release", "Let the trainer or the arena move `current` again.")
    ] = False
    unlabel: Annotated[
        str | None, option("--unlabel", "Remove a label of your own.", metavar="LABEL")
    ] = None


@dataclass(frozen=True, kw_only=True)
class PublishOptions(FleetOptions):
    """Add a file as a model's next version, and pin `current` to it."""

    model: ModelName
    file: Annotated[Path, typer.Argument(help="A .keras, .safetensors or .onnx file.")]
    label: Annotated[
        str, option("--label", "Publish under this label, and leave `current` where it is.")
    ] = "current"
    outputs: OutputNames = None


@dataclass(frozen=True, kw_only=True)
class ExportOptions(FleetOptions):
    """Write a version to a file, in the format of its suffix."""

    model: ModelSource
    file: Annotated[Path, typer.Argument(help="A .tflite, .keras, .safetensors or .onnx file.")]
    version: Annotated[str, option("--version", _VERSION)] = "current"
    outputs: OutputNames = None


@dataclass(frozen=True, kw_only=True)
class RemoveOptions(FleetOptions):
    """Delete a model from Redis, and set its folder aside so that it does not come back.

    A running `up` carries on with its other models. Stop any other roles first, since they would
    register it again.
    """

    model: ModelName


@dataclass(frozen=True, kw_only=True)
class EpisodesOptions(FleetOptions):
    """Count, show, export or import a model's stored games.

    A FILE may end in .gz, or be - for standard input or output. To import recorded games for a
    network of your own, start `up` once first, so that its layout is known.
    """

    model: ModelName
    show: Annotated[
        int | None, option("--show", "Print the newest N as boards and moves.", min=1, metavar="N")
    ] = None
    export: Annotated[
        Path | None, option("--export", "Write them all as JSON Lines.", metavar="FILE")
    ] = None
    source: Annotated[
        Path | None,
        option("--import", "Add an export, or games recorded as moves.", metavar="FILE"),
    ] = None
    game: GameName = None


@dataclass(frozen=True, kw_only=True)
class PredictOptions(FleetOptions):
    """Send the rows of a file to a model, and print or save its answers.

    Each row is answered as if it were alone, in order, and all by one version. At the first row
    that is wrong or ambiguous it stops, and names the line and the fix. An output file appears
    whole or not at all.

    A row has its input's shape, or is flat in C order. In a table, a column `x` holds all of the
    input x, and `x_0`, `x_1` and so on hold its items. A model's only input otherwise takes the
    columns left to right, but for an `id` or an index. Delimiters, decimal marks and titles are
    detected, and an empty cell is NaN.

    JSON may be a list of rows or of objects, an object of inputs, or a pandas table; bytes are in
    base64. A document may have 64 MiB, and other formats any length. For a lone text input, each
    line of a .txt file is a row. For a lone bytes input, each file is.

    In CSV output, a text that a spreadsheet would run gets a ' before it. --json has `model`,
    `version`, `digest` and `predictions`.
    """

    model: ModelName
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Rows as .npy, .npz, JSON, JSON Lines or CSV; - is standard input. With no file "
            "and nothing piped in, a sample row is sent.",
        ),
    ] = None
    version: VersionName = None
    as_json: AsJson = False
    output: Annotated[
        Path | None, option("--output", "Write to a .json, .jsonl, .csv, .npy or .npz file.")
    ] = None
    keep: Annotated[
        list[str] | None,
        option(
            "--keep", "Copy this input column beside the answers. Repeatable.", metavar="COLUMN"
        ),
    ] = None
    output_format: Annotated[
        OutputFormat | None, option("--output-format", "By default that of --output, else text.")
    ] = None
    input_format: Annotated[
        Literal["npy", "npz", "json", "jsonl", "csv", "lines", "raw"] | None,
        option("--input-format", "By default it is detected."),
    ] = None
    header: Annotated[
        bool | None, option("--header/--no-header", "Whether a CSV file has one, if in doubt.")
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, option("--decimal", "The decimal mark, if in doubt.")
    ] = None
    empty_rows: Annotated[
        Literal["keep", "skip"] | None,
        option("--empty-rows", "Whether they hold missing values, or are gaps."),
    ] = None
    encoding: Annotated[str, option("--encoding", "That of a text file, such as cp1251.")] = "utf-8"
    whole: Annotated[
        bool,
        option("--whole", "Send each file or JSON line as one request, and not each row alone."),
    ] = False
    priority: Annotated[
        Literal["normal", "low"], option("--priority", "With low, other callers go first.")
    ] = "normal"
    timeout: Annotated[float, option("--timeout", "Seconds to wait for each request.")] = 10.0


@dataclass(frozen=True, kw_only=True)
class BenchOptions(FleetOptions):
    """Measure the fleet beside the bare runtime, and check every reply.

    It sends the model's `sample`, or else made-up numbers. For a running fleet, give it the
    worker's --threads and --runtime.

    --json has `model`, `version`, `runtime`, `clients`, `rows`, `select`, `rows_per_second`,
    `p50_ms`, `p99_ms`, `max_ms`, `bare_rows_per_second`, `bare_batch`, `share_of_bare`,
    `verified_requests` and `largest_difference`. One client of one row adds `model_ms`,
    `set_get_ms` and `overhead_in_set_gets`.
    """

    model: ModelSource
    private: Annotated[
        bool, option("--private", "Start a server and a worker for the run, and measure those.")
    ] = False
    clients: Annotated[int, option("--clients", "Client processes.", min=1, max=256)] = 4
    rows: Annotated[
        int | None,
        option("--rows", "Rows in each request: 64, or 1 if it is not batched.", min=1, max=65_536),
    ] = None
    select: Annotated[
        bool | None,
        option(
            "--select/--no-select", "Ask for 64 policy entries a row. By default if it is wide."
        ),
    ] = None
    seconds: Annotated[float, option("--seconds", "The length of a round.", min=0.1, max=60)] = 2
    rounds: Annotated[int, option("--rounds", "Rounds to take the median of.", min=1)] = 5
    signature: SignatureName = None
    runtime: Runtime = "auto"
    device: Device = "auto"
    threads: Threads = 1
    as_json: AsJson = False


@dataclass(frozen=True, kw_only=True)
class MatchOptions(FleetOptions):
    """Play two players against each other, and print the first one's results.

    --json has `game`, `players`, `simulations`, `opponent_simulations`, `seed`, `games`, `wins`,
    `draws`, `losses`, `score`, its interval's `low` and `high`, `by_side`, and in a graded game the
    mean `lead`.
    """

    player: Annotated[str, typer.Argument(help=_PLAYER)]
    opponent: Annotated[str, typer.Argument(help="Another player.")]
    model: AnyModel = None
    game: GameName = None
    planes: Planes = None
    games: Annotated[int, option("--games", "Shared evenly among the sides.", min=1)] = 100
    simulations: Simulations = 128
    opponent_simulations: Annotated[
        int | None,
        option("--opponent-simulations", "If not the same.", min=0, max=MAX_SIMULATIONS),
    ] = None
    save: Annotated[
        Path | None, option("--save", "Add each game to this JSON Lines file.", metavar="FILE")
    ] = None
    opening_moves: Annotated[
        int | None, option("--opening-moves", "Random moves that start a game (up to 4).", min=0)
    ] = None
    max_moves: Annotated[
        int | None, option("--max-moves", "A longer game is a draw (the game's cap).", min=1)
    ] = None
    seed: Seed = 0
    threads: Threads = None
    as_json: AsJson = False


@dataclass(frozen=True, kw_only=True)
class PlayOptions(FleetOptions):
    """Play a game in the terminal.

    Type a move, or `moves`, `hint`, `eval`, `undo` or `quit`.
    """

    model: AnyModel = None
    player: PlayerName = "current"
    side: Annotated[str, option("--side", "Yours: first, second, or its name.")] = "first"
    game: GameName = None
    planes: Planes = None
    simulations: Simulations = 800
    evaluation: Annotated[
        bool, option("--evaluation", "With each of its moves, show the outcome that it expects.")
    ] = False
    seed: Seed = None


@dataclass(frozen=True, kw_only=True)
class CompeteOptions(FleetOptions):
    """Play one game of Tablut at the Bologna tournament's referee.

    It loads before it connects, and keeps a margin on the clock. If the network is away, alpha-beta
    moves. Give --no-ponder if the opponent shares the cores. It is tested against a mock of the
    referee.
    """

    role: Annotated[str, typer.Argument(help="White or Black.")]
    seconds: Annotated[float, typer.Argument(help="The time for a move.")]
    host: Annotated[str, typer.Argument(help="The referee's address.")]
    player: PlayerName = "current"
    model: ModelName = "tablut"
    planes: Planes = None
    port: Annotated[
        int | None, option("--port", "By default 5800 for White, 5801 for Black.", min=1, max=65535)
    ] = None
    name: Annotated[str, option("--name", "What the referee calls this player.")] = "plyfleet"
    simulations: Annotated[int | None, option("--simulations", "The most for a move.", min=0)] = (
        None
    )
    ponder: Annotated[bool, option("--ponder/--no-ponder", "Think on the opponent's time.")] = True
    threads: Threads = None

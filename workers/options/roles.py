"""The options of each role. `up` has some of them through the groups that it shares with a role."""

from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from workers.options.shared import (
    MAX_SIMULATIONS,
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
    option,
)

MaxMessageMb = Annotated[
    int | None, option("--max-message-mb", "The largest request or episode (64).", min=1, max=500)
]
GrpcPort = Annotated[
    int | None,
    option("--grpc-port", "Have the gateway serve gRPC too; 0 for any free one.", min=0, max=65535),
]
Gated = Annotated[
    bool | None,
    option("--gate/--no-gate", "Store whether `current` moves only by winning a match."),
]
# `up` leaves these two out unless they are given, so it has no default for them.
_THRESHOLD = option("--threshold", "The share of the points that passes the gate.", min=0, max=1)
_GAMES_AT_ONCE = option("--games-at-once", "Games in progress in an actor.", min=1, max=4096)


def _not_nan(seconds: float) -> float:
    if seconds != seconds:  # it passes any range
        raise typer.BadParameter("nan is not a number of seconds")
    return seconds


@dataclass(frozen=True, kw_only=True)
class RoleOptions(FleetOptions):
    """Probes, metrics and logs."""

    metrics_port: Annotated[
        int | None,
        option("--metrics-port", "For /healthz, /readyz and /metrics.", min=0, max=65535),
    ] = None
    metrics_host: Annotated[str, option("--metrics-host", "The address of --metrics-port.")] = (
        "127.0.0.1"
    )
    hang_seconds: Annotated[
        float,
        option("--hang-seconds", "A loop stuck so long has hung.", min=0.1, callback=_not_nan),
    ] = 120.0
    log_format: Annotated[Literal["text", "json"], option("--log-format", "How to log.")] = "text"
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], option("--log-level", "The least to log.")
    ] = "info"


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(RoleOptions):
    """Of the roles that load a run's network."""

    game: GameName = None
    outputs: OutputNames = None
    planes: Planes = None
    blocks: Annotated[int | None, option("--blocks", "Residual blocks in the network.", min=1)] = (
        None
    )
    filters: Annotated[int | None, option("--filters", "Filters in each convolution.", min=1)] = (
        None
    )
    device: Device = "auto"
    threads: Threads = None
    unset: Annotated[
        list[str] | None,
        option("--unset", "Return a run's stored option to its default.", metavar="OPTION"),
    ] = None

    @property
    def network(self) -> tuple[str | None, str | None, int | None, int | None]:
        """What `parse_specs` takes after the models."""
        return self.game, self.outputs, self.blocks, self.filters


@dataclass(frozen=True, kw_only=True)
class ServingOptions(NetworkOptions):
    """What `up` hands to its worker."""

    model: Annotated[
        list[str], option("--model", "A model. Repeat it for several.", metavar="NAME[=SOURCE]")
    ]
    signature: SignatureName = None
    runtime: Runtime = "auto"
    mixed_precision: Annotated[
        bool, option("--mixed-precision", "Answer every request as if it were approximate.")
    ] = False
    batching: Annotated[
        Literal["auto", "on", "off"] | None,
        option(
            "--batching", "Whether requests share batches. By default, if no answer can change."
        ),
    ] = None
    max_batch: Annotated[
        int | None,
        option("--max-batch", "The most rows in a batch. By default the model's.", min=1),
    ] = None
    max_wait_ms: Annotated[
        float | None,
        option("--max-wait-ms", "How long a batch waits to fill. By default this adapts.", min=0),
    ] = None
    max_backlog: Annotated[
        int | None,
        option("--max-backlog", "Requests that may wait, at each priority (10,000).", min=1),
    ] = None
    max_episode_backlog: Annotated[
        int | None,
        option("--max-episode-backlog", "Episodes that may wait for the trainer (10,000).", min=1),
    ] = None
    max_message_mb: MaxMessageMb = None
    shards: Annotated[
        int | None,
        option("--shards", "Spread requests over so many shards of a Cluster (1).", min=1, max=64),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(NetworkOptions):
    """What `up` hands to its trainers."""

    algorithm: Annotated[
        str | None,
        option("--algorithm", "alphazero (the default), reinforce, module:Class or file.py:Class."),
    ] = None
    episodes_per_round: Annotated[
        int | None,
        option(
            "--episodes-per-round",
            "New episodes that start a round. By default 200, or fewer with 2,000 positions.",
            min=1,
        ),
    ] = None
    batch_size: Annotated[
        int | None, option("--batch-size", "Positions in a step (128).", min=1)
    ] = None
    learning_rate: Annotated[
        float | None, option("--learning-rate", "By default the algorithm's.", min=0)
    ] = None
    reuse: Annotated[
        float | None,
        option("--reuse", "Samples for each new position. By default the algorithm's.", min=0),
    ] = None
    steps: Annotated[
        int | None, option("--steps", "Steps in a round, in place of --reuse.", min=1)
    ] = None
    start_from: Annotated[
        str | None,
        option(
            "--from", "Weights to start from, or scratch. Applies once.", metavar="VERSION|FILE"
        ),
    ] = None
    replay_positions: Annotated[
        int | None,
        option("--replay-positions", "The most positions in the replay store (250,000).", min=1),
    ] = None
    replay_mb: Annotated[
        int | None, option("--replay-mb", "The replay store's most megabytes (1,024).", min=1)
    ] = None


@dataclass(frozen=True, kw_only=True)
class UpOptions(ServingOptions, TrainingOptions):
    """Run a whole fleet on this machine: Redis, a worker, trainers and, if asked, self-play.

    An option that it lacks reaches a role through its variable, such as PLYFLEET_PUBLISH_SECONDS.
    On a terminal it shows a live view; piped, a few lines of progress.
    """

    fresh: Annotated[
        bool, option("--fresh", "Set each model's run aside, and start from nothing.")
    ] = False
    port: Annotated[
        int | None, option("--port", "Of the private Redis; 0 for any free one.", min=0, max=65535)
    ] = None
    listen: Annotated[
        str | None,
        option("--listen", "Let other machines join at this address of ours.", metavar="HOST"),
    ] = None
    redis_memory_mb: Annotated[
        int | None,
        option("--redis-memory-mb", "Redis's cap. By default a quarter of the machine's.", min=256),
    ] = None
    redis: Annotated[
        str | None, option("--redis", "Use this Redis, not a private one.", metavar="URL")
    ] = None
    minutes: Annotated[
        float | None, option("--minutes", "Stop this long after starting.", min=0, max=1e7)
    ] = None
    interval: Annotated[
        float, option("--interval", "Seconds between lines of progress, when piped.", min=0)
    ] = 30
    gateway: Annotated[bool, option("--gateway", "Serve the dashboard and HTTP too.")] = False
    gateway_port: Annotated[
        int | None,
        option("--gateway-port", "Of the gateway; 0 for any free one.", min=0, max=65535),
    ] = None
    grpc_port: GrpcPort = None
    no_trainer: Annotated[
        bool, option("--no-trainer", "Run no trainer: only serve, or bring your own.")
    ] = False
    trainer_threads: Annotated[
        int | None, option("--trainer-threads", "By default, from the cores.", min=1)
    ] = None
    selfplay: Annotated[bool, option("--selfplay", "Run actors and the arena too.")] = False
    actors: Annotated[
        int | None,
        option("--actors", "For each model. By default, from the cores.", min=1, max=256),
    ] = None
    simulations: Annotated[
        int | None, option("--simulations", "For each move of self-play and the gate.", min=1)
    ] = None
    games_at_once: Annotated[int | None, _GAMES_AT_ONCE] = None
    no_arena: Annotated[bool, option("--no-arena", "Rate no versions.")] = False
    gate: Gated = None
    threshold: Annotated[float | None, _THRESHOLD] = None
    gate_games: Annotated[int | None, option("--gate-games", "In a gate match.", min=1)] = None


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(ServingOptions):
    """Serve models: gather requests into batches, and take up new versions live."""

    lease_seconds: Annotated[
        float,
        option("--lease-seconds", "Silence after which other workers take its requests.", min=0.1),
    ] = 1.5


@dataclass(frozen=True, kw_only=True)
class TrainerOptions(TrainingOptions):
    """Store episodes, train on them, and publish versions. An option left out is as stored."""

    model: ModelSource
    publish_seconds: Annotated[
        float | None, option("--publish-seconds", "The least time between versions (2).", min=0)
    ] = None
    seed: Annotated[int | None, option("--seed", "Seed of the sampling (0).", min=0)] = None


@dataclass(frozen=True, kw_only=True)
class PlayingOptions(RoleOptions):
    """Of the roles that play a run's game."""

    model: ModelName
    game: GameName = None


@dataclass(frozen=True, kw_only=True)
class ActorOptions:
    """What an actor plays."""

    simulations: Annotated[
        int, option("--simulations", "Simulations for each move.", min=1, max=10_000)
    ] = 32
    games: Annotated[int | None, option("--games", "Stop after this many games.", min=1)] = None
    games_at_once: Annotated[int, _GAMES_AT_ONCE] = 256
    in_flight: Annotated[
        int, option("--in-flight", "Requests to keep unanswered.", min=1, max=64)
    ] = 2
    quick_share: Annotated[
        float, option("--quick-share", "Share of moves that get a short search.", min=0, max=0.99)
    ] = 0.5
    past_share: Annotated[
        float, option("--past-share", "Share of games against a past version.", min=0, max=1)
    ] = 0.1
    opening_moves: Annotated[
        int | None,
        option("--opening-moves", "The most random moves that open half the games (8).", min=0),
    ] = None
    algorithm: Annotated[
        str | None,
        option("--algorithm", "Play for alphazero or reinforce. By default for the run's own."),
    ] = None
    seed: Annotated[int | None, option("--seed", "Seed for openings and noise.", min=0)] = None


@dataclass(frozen=True, kw_only=True)
class SelfPlayOptions(ActorOptions, PlayingOptions):
    """Play a model against itself, and send the games to its trainer."""

    timeout: Annotated[float, option("--timeout", "Seconds to wait for a reply.", min=0.1)] = 10


@dataclass(frozen=True, kw_only=True)
class ArenaOptions(PlayingOptions):
    """Rate a model's versions as they come, and in gated mode promote those that win."""

    gate: Gated = None
    threshold: Annotated[float, _THRESHOLD] = 0.55
    games: Annotated[
        int, option("--games", "In a gate match, and for a settled rating.", min=1)
    ] = 200
    simulations: Annotated[
        int | None,
        option(
            "--simulations",
            "For each move. By default as rated so far, or 32; 0 for REINFORCE.",
            min=0,
            max=MAX_SIMULATIONS,
        ),
    ] = None
    share: Annotated[
        float, option("--share", "Of the machine, for all but gate matches.", min=0, max=1)
    ] = 0.05
    seed: Seed = None


@dataclass(frozen=True, kw_only=True)
class GatewayOptions(RoleOptions):
    """Serve the fleet over HTTP and gRPC. With PLYFLEET_TOKEN set, callers need that token."""

    host: Annotated[str, option("--host", "The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, option("--port", "0 for any free one.", min=0, max=65535)] = 8000
    grpc_port: GrpcPort = None
    allowed_origins: Annotated[
        list[str] | None,
        option("--allowed-origins", "Sites whose pages may call it, with commas between, or *."),
    ] = None
    allowed_hosts: Annotated[
        list[str] | None,
        option("--allowed-hosts", "Its DNS names, if it has no token: with commas between, or *."),
    ] = None
    no_auth: Annotated[
        bool, option("--no-auth", "Listen beyond loopback even without PLYFLEET_TOKEN.")
    ] = False
    timeout: Annotated[float, option("--timeout", "Seconds that a call may take.")] = 10.0
    max_message_mb: MaxMessageMb = None
    game: Annotated[
        list[str] | None,
        option("--game", "Your own game, for the dashboard: module:Class or file.py:Class."),
    ] = None
    access_log: Annotated[bool, option("--access-log", "Log each request.")] = False


@dataclass(frozen=True, kw_only=True)
class ShmOptions(RoleOptions):
    """Answer a C++ engine that asks through POSIX shared memory.

    While the fleet is away, the engine waits. It exits 0 when the engine quits or unlinks its
    objects, and 1 if the inputs do not fit or the model fails, since the protocol has no code for
    an error. Killed with SIGKILL, it may leave the engine blocked.
    """

    semaphore: Annotated[str, typer.Argument(help="The name of the engine's POSIX semaphore.")]
    segment: Annotated[str, typer.Argument(help="The name of its shared memory segment.")]
    model: ModelName
    version: VersionName = None
    wait: Annotated[
        float, option("--wait", "Seconds to wait for the engine to make its objects.", min=0)
    ] = 5.0
    timeout: Annotated[
        float, option("--timeout", "Seconds after which a request is sent again.")
    ] = 10.0

"""`up`: a whole fleet on this machine. An option left out is as the run has stored it."""

from typing import Annotated, Any

import typer

from workers.commands import options
from workers.commands.options import option
from workers.commands.role import role
from workers.process.monitor import Monitor

app = typer.Typer()


def _training(flag: str, help: str, **settings: Any) -> Any:
    return option(flag, help, rich_help_panel="Training", **settings)


def _playing(flag: str, help: str, **settings: Any) -> Any:
    return option(flag, help, rich_help_panel="Self-play", **settings)


@app.command()
@role
def up(
    monitor: Monitor,
    context: typer.Context,
    model: options.ModelSources,
    game: options.Game = None,
    outputs: options.Outputs = None,
    signature: options.SignatureName = None,
    blocks: options.Blocks = None,
    filters: options.Filters = None,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    fresh: Annotated[
        bool, option("--fresh", "Set each model's run aside, and start from nothing.")
    ] = False,
    unset: options.Unset = None,
    port: Annotated[
        int | None,
        option("--port", "Of the private Redis; 0 for any free one.", min=0, max=65535),
    ] = None,
    redis_memory_mb: Annotated[
        int | None,
        option("--redis-memory-mb", "Its cap. By default a quarter of the machine's.", min=256),
    ] = None,
    redis: Annotated[
        str | None, option("--redis", "Use this Redis, not a private one.", metavar="URL")
    ] = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
    minutes: Annotated[
        float | None, option("--minutes", "Stop this long after starting.", min=0, max=1e7)
    ] = None,
    interval: Annotated[
        float, option("--interval", "Seconds between lines of progress, when piped.", min=0)
    ] = 10,
    gateway: Annotated[bool, option("--gateway", "Serve the dashboard and HTTP too.")] = False,
    gateway_port: Annotated[
        int | None,
        option("--gateway-port", "Of the gateway; 0 for any free one.", min=0, max=65535),
    ] = None,
    runtime: options.Runtime = options.RuntimeName.auto,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = None,
    mixed_precision: options.MixedPrecision = False,
    batching: options.Batching = None,
    max_batch: options.MaxBatch = None,
    max_wait_ms: options.MaxWaitMs = None,
    max_backlog: options.MaxBacklog = None,
    max_episode_backlog: options.MaxEpisodeBacklog = None,
    max_message_mb: options.MaxMessageMb = None,
    no_trainer: Annotated[bool, _training("--no-trainer", "Only serve.")] = False,
    algorithm: Annotated[
        str | None, _training("--algorithm", "alphazero, reinforce, module:Class or file.py:Class.")
    ] = None,
    episodes_per_round: Annotated[
        int | None, _training("--episodes-per-round", "New episodes for each version.", min=1)
    ] = None,
    batch_size: Annotated[
        int | None, _training("--batch-size", "Positions in a step.", min=1)
    ] = None,
    learning_rate: Annotated[
        float | None, _training("--learning-rate", "The optimizer's.", min=0)
    ] = None,
    reuse: Annotated[
        float | None, _training("--reuse", "Samples for each new position.", min=0)
    ] = None,
    steps: Annotated[
        int | None, _training("--steps", "Steps in a round, in place of --reuse.", min=1)
    ] = None,
    start_from: Annotated[
        str | None, _training("--from", "Weights to start from.", metavar="VERSION|FILE")
    ] = None,
    replay_positions: options.ReplayPositions = None,
    replay_mb: options.ReplayMb = None,
    trainer_threads: Annotated[
        int | None, _training("--trainer-threads", "By default, from the cores.", min=1)
    ] = None,
    selfplay: Annotated[bool, _playing("--selfplay", "Run actors and the arena too.")] = False,
    actors: Annotated[
        int | None,
        _playing("--actors", "For each model. By default, from the cores.", min=1, max=256),
    ] = None,
    simulations: Annotated[
        int | None, _playing("--simulations", "For each move, in the arena too.", min=1)
    ] = None,
    games_at_once: Annotated[
        int | None, _playing("--games-at-once", "In progress in each actor.", min=1)
    ] = None,
    no_arena: Annotated[bool, _playing("--no-arena", "Rate no versions.")] = False,
    gate: Annotated[
        bool | None, _playing("--gate/--no-gate", "Whether `current` moves only by winning.")
    ] = None,
    threshold: Annotated[
        float | None, _playing("--threshold", "The share of points that wins.", min=0, max=1)
    ] = None,
    gate_games: Annotated[int | None, _playing("--gate-games", "In a gate match.", min=1)] = None,
) -> None:
    """Run a whole fleet on this machine: Redis, a worker, trainers and, if asked, self-play."""
    import threading

    if minutes is not None:
        alarm = threading.Timer(60 * minutes, monitor.stop.set)
        alarm.daemon = True
        alarm.start()

    from workers.local.fleet import run_fleet
    from workers.local.plan import FleetPlan

    run_fleet(FleetPlan(context.params), data_dir, port, redis, interval, monitor)

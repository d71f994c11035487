"""`plyfleet trainer`."""

from typing import Annotated

import typer

from workers.commands import options
from workers.commands.options import option
from workers.commands.role import role
from workers.process.monitor import Monitor

app = typer.Typer()


@app.command()
@role
def trainer(
    monitor: Monitor,
    model: options.ModelSource,
    algorithm: Annotated[
        str, option("--algorithm", "alphazero, reinforce, module:Class or file.py:Class.")
    ] = "alphazero",
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    episodes_per_round: Annotated[
        int | None,
        option(
            "--episodes-per-round",
            "New episodes that start a round. By default 200, or fewer with 2,000 positions.",
            min=1,
        ),
    ] = None,
    batch_size: Annotated[int, option("--batch-size", "Positions in a step.", min=1)] = 128,
    learning_rate: Annotated[
        float | None, option("--learning-rate", "By default the algorithm's.")
    ] = None,
    reuse: Annotated[
        float | None,
        option("--reuse", "Samples for each new position. By default the algorithm's."),
    ] = None,
    steps: Annotated[
        int | None, option("--steps", "Steps in a round, in place of --reuse.", min=1)
    ] = None,
    start_from: Annotated[
        str | None,
        option("--from", "Weights to start from. It applies once.", metavar="VERSION|FILE"),
    ] = None,
    publish_seconds: Annotated[
        float, option("--publish-seconds", "The least time between versions.", min=0)
    ] = 2.0,
    replay_positions: Annotated[
        int, option("--replay-positions", "The most positions in the replay store.", min=1)
    ] = 250_000,
    replay_mb: Annotated[
        int, option("--replay-mb", "The most megabytes of episodes in the replay store.", min=1)
    ] = 1024,
    seed: Annotated[int, option("--seed", "Seed of the sampling.", min=0)] = 0,
    game: options.Game = None,
    outputs: options.Outputs = None,
    blocks: options.Blocks = None,
    filters: options.Filters = None,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = None,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Store a model's episodes, train on them, and publish new versions."""
    import os
    from contextlib import closing

    # TensorFlow turns oneDNN on only for recent Intel CPUs, yet its convolutions win on others.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

    from broker.connection.transport import Transport
    from broker.registry.store import Registry
    from workers.models.runtimes.options import RuntimeOptions
    from workers.models.sources.opening import open_source
    from workers.models.sources.specs import parse_specs
    from workers.runs.folder import ModelFolder
    from workers.training.algorithm import load_algorithm
    from workers.training.replay import ReplayLimits
    from workers.training.role import run_trainer
    from workers.training.settings import Settings

    settings = Settings(
        episodes_per_round=episodes_per_round or Settings.episodes_per_round,
        positions_per_round=None if episodes_per_round else Settings.positions_per_round,
        batch_size=batch_size,
        learning_rate=learning_rate,
        reuse=reuse,
        steps=steps,
        publish_seconds=publish_seconds,
        start_from=start_from,
        seed=seed,
        replay=ReplayLimits(replay_positions, replay_mb << 20),
    )
    (spec,) = parse_specs([model], game, outputs, blocks, filters)
    runtime = RuntimeOptions("tensorflow", device.value, threads)
    with Transport(redis, namespace) as transport, closing(open_source(spec, runtime)) as source:
        registry, folder = Registry(transport, spec.name), ModelFolder(data_dir, spec.name)
        run_trainer(source, registry, folder, load_algorithm(algorithm, runtime), settings, monitor)

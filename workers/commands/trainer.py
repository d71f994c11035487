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
    context: typer.Context,
    model: options.ModelSource,
    algorithm: Annotated[
        str | None,
        option("--algorithm", "alphazero (the default), reinforce, module:Class or file.py:Class."),
    ] = None,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    episodes_per_round: Annotated[
        int | None,
        option(
            "--episodes-per-round",
            "New episodes that start a round. By default 200, or fewer with 2,000 positions.",
            min=1,
        ),
    ] = None,
    batch_size: Annotated[
        int | None, option("--batch-size", "Positions in a step (128).", min=1)
    ] = None,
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
        float | None, option("--publish-seconds", "The least time between versions (2).", min=0)
    ] = None,
    replay_positions: options.ReplayPositions = None,
    replay_mb: options.ReplayMb = None,
    seed: Annotated[int | None, option("--seed", "Seed of the sampling (0).", min=0)] = None,
    unset: options.Unset = None,
    game: options.Game = None,
    outputs: options.Outputs = None,
    blocks: options.Blocks = None,
    filters: options.Filters = None,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = None,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Store episodes, train on them, and publish versions. An option left out is as stored."""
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
    from workers.runs.recalling import with_stored_game
    from workers.runs.settings import TRAINING, given_among
    from workers.training.role import run_trainer
    from workers.training.settings import Choices

    (spec,) = parse_specs([model], game, outputs, blocks, filters)
    folder = ModelFolder(data_dir, spec.name)
    spec = spec if game else with_stored_game(spec, folder)
    runtime = RuntimeOptions("tensorflow", device.value, threads)
    choices = Choices(given_among(TRAINING, context.params), algorithm, start_from, runtime)
    with Transport(redis, namespace) as transport, closing(open_source(spec, runtime)) as source:
        run_trainer(source, Registry(transport, spec.name), folder, choices, monitor)

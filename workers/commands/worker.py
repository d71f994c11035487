"""`plyfleet worker`."""

import gc
from typing import Annotated

import typer

from workers.commands import options
from workers.commands.options import option
from workers.commands.role import role
from workers.process.monitor import Monitor

app = typer.Typer()


@app.command()
@role
def worker(
    monitor: Monitor,
    context: typer.Context,
    model: options.ModelSources,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
    game: options.Game = None,
    outputs: options.Outputs = None,
    signature: options.SignatureName = None,
    blocks: options.Blocks = None,
    filters: options.Filters = None,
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
    unset: options.Unset = None,
    lease_seconds: Annotated[
        float,
        option("--lease-seconds", "Silence after which other workers take its requests.", min=0.1),
    ] = 1.5,
) -> None:
    """Serve models: gather requests into batches, and take up new versions live."""
    from broker.connection.transport import Transport
    from workers.inference.lane import Settings
    from workers.inference.worker import Worker
    from workers.models.runtimes.options import RuntimeOptions
    from workers.models.sources.opening import open_sources
    from workers.models.sources.specs import parse_specs
    from workers.runs.folder import ModelFolder
    from workers.runs.settings import SERVING, given_among

    settings = Settings(lease=lease_seconds, given=given_among(SERVING, context.params))
    how = RuntimeOptions(runtime.value, device.value, threads, mixed_precision)
    sources = open_sources(parse_specs(model, game, outputs, blocks, filters, signature), how)
    for source in sources if data_dir.is_dir() else ():
        source.graphs = ModelFolder(data_dir, source.spec.name).graphs
    gc.freeze()  # or each full collection walks all that is imported, and requests wait for it
    with Transport(redis, namespace) as transport:
        serving = Worker(transport, sources, settings)
        monitor.awaited = serving.awaited
        monitor.exports.append(serving.export)
        serving.run(monitor.stop)

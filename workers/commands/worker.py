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
    model: options.ModelSources,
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
    lease_seconds: Annotated[
        float,
        option("--lease-seconds", "Silence after which other workers take its requests.", min=0.1),
    ] = 1.5,
) -> None:
    """Serve models: gather requests into batches, and take up new versions live."""
    from broker.connection.transport import Transport
    from broker.registry.directory import Limits
    from workers.inference.lane import Settings
    from workers.inference.worker import Worker
    from workers.models.runtimes.options import RuntimeOptions
    from workers.models.sources.opening import open_sources
    from workers.models.sources.specs import parse_specs

    how = RuntimeOptions(
        runtime.value, device.value, threads, mixed_precision, max_batch, str(batching or "auto")
    )
    sources = open_sources(parse_specs(model, game, outputs, blocks, filters, signature), how)
    limits = Limits(
        max_backlog or Limits.max_backlog,
        max_episode_backlog or Limits.max_episode_backlog,
        max_message_mb << 20 if max_message_mb else Limits.max_message_bytes,
    )
    settings = Settings(limits, None if max_wait_ms is None else max_wait_ms / 1000, lease_seconds)
    gc.freeze()  # or each full collection walks all that is imported, and requests wait for it
    with Transport(redis, namespace) as transport:
        serving = Worker(transport, sources, settings)
        monitor.awaited = serving.awaited
        monitor.exports.append(serving.export)
        serving.run(monitor.stop)

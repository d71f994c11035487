"""The worker as a process."""

import gc

from broker.connection.transport import Transport
from workers.inference.server import ServingSettings
from workers.inference.worker import Worker
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_sources
from workers.models.sources.specs import parse_specs
from workers.options.roles import WorkerOptions
from workers.process.monitor import Monitor
from workers.runs.folder import ModelFolder
from workers.runs.settings import SERVING, given_among


def run(options: WorkerOptions, monitor: Monitor) -> None:
    given = given_among(SERVING, vars(options))
    settings = ServingSettings(lease=options.lease_seconds, given=given, data_dir=options.data_dir)
    how = RuntimeOptions(options.runtime, options.device, options.threads, options.mixed_precision)
    sources = open_sources(parse_specs(options.model, *options.network, options.signature), how)
    for source in sources if options.data_dir.is_dir() else ():
        source.graphs = ModelFolder(options.data_dir, source.spec.name).graphs
    gc.freeze()  # or each full collection walks all that is imported, and requests wait for it
    with Transport(options.redis, options.namespace) as transport:
        worker = Worker(transport, sources, settings)
        monitor.awaited = worker.awaited
        monitor.exports.append(worker.export)
        worker.run(monitor.stop)

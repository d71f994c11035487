"""`plyfleet trainer`: a `Trainer`'s lifecycle and session, with the Keras loop for a user's."""

import logging
import os
from contextlib import closing, suppress

from broker.connection.backoff import PASSING, UntilStopped
from broker.connection.transport import Transport
from broker.registry.catalog import Catalog
from broker.registry.store import Registry
from workers.models.runtimes.backend import forgo_keras_extras
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_source
from workers.models.sources.source import Source
from workers.models.sources.specs import parse_specs
from workers.options.roles import TrainerOptions
from workers.process.monitor import Monitor
from workers.process.pulse import Pulse
from workers.report import metrics
from workers.runs.folder import ModelFolder
from workers.runs.recalling import with_stored_game
from workers.runs.settings import TRAINING, given_among
from workers.training.keras_lineage import KerasLineage
from workers.training.keras_loop import KerasLoop
from workers.training.lifecycle import Lifecycle
from workers.training.session import TrainingSession
from workers.training.settings import Choices

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1


def run(options: TrainerOptions, monitor: Monitor) -> None:
    # TensorFlow turns oneDNN on only for recent Intel CPUs, yet its convolutions win on others.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    forgo_keras_extras()
    (spec,) = parse_specs([options.model], *options.network)
    folder = ModelFolder(options.data_dir, spec.name)
    spec = spec if options.game else with_stored_game(spec, folder)
    runtime = RuntimeOptions("tensorflow", options.device, options.threads)
    given = given_among(TRAINING, vars(options))
    choices = Choices(given, options.algorithm, options.start_from, runtime)
    with (
        Transport(options.redis, options.namespace) as transport,
        closing(open_source(spec, runtime)) as source,
    ):
        source.planes = options.planes
        _train(source, Registry(transport, spec.name), folder, choices, monitor)


def _train(
    source: Source, registry: Registry, folder: ModelFolder, choices: Choices, monitor: Monitor
) -> None:
    """Train until told to stop. One on standby is ready, or no rollout could replace a trainer."""
    lifecycle, loop = Lifecycle(registry, folder, monitor.stop), None

    def open_session(catalog: Catalog | None) -> TrainingSession:
        nonlocal loop
        algorithm, settings = choices.resume(folder, catalog)
        lineage = KerasLineage(source, registry, folder, settings)
        loop = KerasLoop(lineage, algorithm, settings, monitor.stop)
        return loop.session

    def awaited() -> str | None:
        if lifecycle.shut_out:
            monitor.set_ready()
        return None if lifecycle.shut_out else "starting"

    lifecycle.origin, source.claim.announce = lambda: source.claim.origin, lifecycle.heartbeat.beat
    monitor.awaited = awaited
    monitor.exports.append(
        lambda scrape: metrics.trainer(scrape, registry.model, lifecycle.stats())
    )
    with lifecycle:
        if not (lifecycle.take(open_session) and loop):
            return
        _work(loop, monitor)
    if lifecycle.failure:
        raise lifecycle.failure
    stats = lifecycle.stats()
    log.info("stopped at step %d, with %d episodes stored", stats.steps, stats.episodes)


def _work(loop: KerasLoop, monitor: Monitor) -> None:
    stop = monitor.stop
    with Pulse("training"):
        while not stop.is_set():
            if not UntilStopped(stop).retry(loop.step):
                stop.wait(_IDLE_SECONDS)
            if loop.session.stats().state != "waiting":  # it has a network, or stands by
                monitor.set_ready()
        with suppress(*PASSING):  # what is left unpublished is published at the next start
            loop.step()

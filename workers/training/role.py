"""The trainer as a process: its folder's lock, its heartbeat, and its two threads."""

import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import Any

from broker.connection.backoff import PASSING, UntilStopped
from broker.connection.transport import Transport
from broker.registry.presence import Heartbeat
from broker.registry.store import Registry
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_source
from workers.models.sources.source import Source
from workers.models.sources.specs import parse_specs
from workers.options.roles import TrainerOptions
from workers.process.durable import using_disk
from workers.process.keepalive import kept_alive
from workers.process.monitor import Monitor
from workers.process.pulse import Pulse, find_hang
from workers.report import metrics
from workers.runs.folder import ModelFolder
from workers.runs.recalling import with_stored_game
from workers.runs.settings import TRAINING, given_among
from workers.training.settings import Choices
from workers.training.trainer import Trainer

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1
_STANDBY_SECONDS = 0.5
_STANDBY = {"state": "standby", "episodes": 0, "positions": 0, "steps": 0, "untrained": 0}


def run(options: TrainerOptions, monitor: Monitor) -> None:
    # TensorFlow turns oneDNN on only for recent Intel CPUs, yet its convolutions win on others.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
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
        _train(source, Registry(transport, spec.name), folder, choices, monitor)


def _train(
    source: Source, registry: Registry, folder: ModelFolder, choices: Choices, monitor: Monitor
) -> None:
    """Train until told to stop. One on standby is ready, or no rollout could replace a trainer."""
    trainer, started, stop = None, time.monotonic(), monitor.stop
    shut_out = False

    def stats() -> dict[str, Any]:
        own = trainer.stats() if trainer else _STANDBY | {"settled": shut_out}
        seconds = time.monotonic() - started
        return own | {"origin": source.claim.origin, "seconds": seconds, "hung": find_hang()}

    def claim() -> bool:
        with using_disk(folder.path), ExitStack() as attempt:
            if held := attempt.enter_context(folder.claim()):
                stack.enter_context(attempt.pop_all())
            return held

    def open_trainer() -> Trainer:
        registry.transport.memory(registry.model).check()
        with using_disk(folder.path):
            algorithm, settings = choices.resume(folder, folder.restore(registry))
            return Trainer(source, registry, folder, algorithm, settings, stop)

    monitor.exports.append(lambda scrape: metrics.trainer(scrape, registry.model, stats()))
    with ExitStack() as stack:
        stack.enter_context(kept_alive(registry.transport))
        heartbeat = Heartbeat(registry.transport, registry.model, "trainer", stats)
        source.claim.announce = stack.enter_context(heartbeat).beat
        if not UntilStopped(stop).retry(claim):
            log.info("another trainer is using %s; standing by", folder.path)
            shut_out = True
            monitor.set_ready()
            while not stop.wait(_STANDBY_SECONDS) and not UntilStopped(stop).retry(claim):
                pass
            shut_out = False
        if not stop.is_set() and (trainer := UntilStopped(stop).retry(open_trainer)):
            stack.callback(trainer.store.close)
            stack.callback(trainer.collector.lease.release)
            _work(trainer, monitor)


def _collect(trainer: Trainer, stop: threading.Event) -> None:
    with Pulse("the storing of episodes"):
        trainer.collector.run(stop)


def _work(trainer: Trainer, monitor: Monitor) -> None:
    stop = monitor.stop
    with ThreadPoolExecutor(thread_name_prefix="collector") as threads, Pulse("training"):
        collecting = threads.submit(_collect, trainer, stop)
        collecting.add_done_callback(lambda _: stop.set())  # its failure ends the trainer too
        try:
            while not stop.is_set():
                if not UntilStopped(stop).retry(trainer.step):
                    stop.wait(_IDLE_SECONDS)
                if trainer.stats()["state"] != "waiting":  # it has a network, or stands by
                    monitor.set_ready()
            with suppress(*PASSING):  # what is left unpublished is published at the next start
                trainer.step()
        finally:
            stop.set()
    collecting.result()
    log.info("stopped at step %(steps)d, with %(episodes)d episodes stored", trainer.stats())

"""One model's life in a worker: loaded, served through Redis's outages, and kept up to date."""

import logging
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from broker.connection.backoff import PASSING, UntilStopped
from broker.connection.transport import Transport
from broker.queues.requests import DEFAULT_LEASE_SECONDS, RequestQueue
from broker.queues.sharded import ShardedQueue
from broker.registry.bumps import listen_for_bumps
from broker.registry.catalog import Catalog, Version
from broker.registry.directory import Directory, Limits
from broker.registry.placement import Placement
from broker.registry.presence import Heartbeat
from broker.registry.stats import WorkerStats
from broker.registry.store import Registry
from broker.wire.errors import AccessDenied, FleetError, Overloaded, Unavailable
from workers.inference.counters import Counters
from workers.inference.dispatcher import Dispatcher
from workers.inference.loop import Loop
from workers.inference.versions import VersionCache
from workers.models.networks import graph_of
from workers.models.sources.source import Source
from workers.process.pulse import Pulse
from workers.runs.folder import ModelFolder
from workers.runs.recalling import note_start, remember_source
from workers.runs.settings import Given, in_force, limits_to_inherit, limits_under, store

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_RELOAD_SECONDS = 30.0


@dataclass(frozen=True)
class ServingSettings:
    """max_wait: seconds that a batch waits to fill; None adapts it.

    lease: seconds of silence after which other workers take over this one's requests.
    given: the options to store with the run. They, and else the run's, outrank the other fields.
    data_dir: where to note the sources that are code, so that their versions play with no worker.
    """

    limits: Limits = field(default_factory=Limits)
    max_wait: float | None = None
    lease: float = DEFAULT_LEASE_SECONDS
    given: Given = field(default_factory=dict)
    data_dir: Path | None = None

    def under(self, options: Given) -> "ServingSettings":
        wait = options["max_wait_ms"] / 1000 if "max_wait_ms" in options else self.max_wait
        return replace(self, limits=limits_under(self.limits, options), max_wait=wait)


class ModelServer:
    def __init__(self, transport: Transport, source: Source, settings: ServingSettings) -> None:
        self.name = source.spec.name
        self.state = "loading"
        self.failure: FleetError | None = None
        self.counters = Counters()
        self._transport, self._source, self._settings = transport, source, settings
        self._directory, self._registry = Directory(transport), Registry(transport, self.name)
        self._placement = Placement(transport, self.name)
        self._cache = VersionCache(source, self._registry, self._batching_of)
        self._batching: tuple[str | None, str | None] = None, None  # and the graph of an `on`
        self._own_graph: str | None = None
        self._started_with = settings, source.options
        self._stored_in: str | None = None
        self._posted: object = None
        self._noted = False
        self._unaware = ModelFolder(settings.data_dir, self.name) if settings.data_dir else None
        self._pulse = Pulse(f"the serving of {self.name}")
        self._heartbeat = Heartbeat(transport, self.name, "worker", self.stats)
        source.claim.announce = self._heartbeat.beat

    def run(self, stop: threading.Event) -> None:
        with ExitStack() as stack:
            stack.callback(self._source.close)
            stack.enter_context(self._heartbeat)
            if self._open(stop):
                stack.callback(self._keep_up().set)
                stack.enter_context(self._pulse)
                self._serve(stop)
            else:
                self._withdraw()

    def stats(self) -> WorkerStats:
        hung, served = self._pulse.hung, self._cache.current if self.state == "serving" else None
        return msgspec.structs.replace(
            self.counters.stats(),
            state="hung" if hung else self.state,
            hung=hung,
            silent_seconds=self._pulse.silence,
            error=str(self.failure) if self.failure else self._cache.trouble,
            swaps=self._cache.swaps,
            origin=self._source.claim.origin,
            version=served and served.version.number,
            digest=served and served.version.digest,
            runtime=served and (served.approximate or served).model.runtime,
        )

    def _open(self, stop: threading.Event) -> bool:
        while self.state != "serving" and not stop.is_set():
            try:
                UntilStopped(stop).retry(self._load)
            except AccessDenied:
                raise
            except FleetError as error:
                self.state, self.failure = "failed", error
                stop.wait(_RELOAD_SECONDS)
        return self.state == "serving"

    def _load(self) -> None:
        self._directory.enlist(self.name)  # so that `status` finds a model that fails to load
        options = self._settle(self._registry.find())
        if "max_batch" in options:  # only now, since runtimes size themselves by it once
            self._source.options = replace(self._source.options, max_batch=options["max_batch"])
        memory = self._transport.memory(self.name)
        memory.check(self._settings.limits.max_message_bytes)
        if memory.danger:
            log.warning("%s", memory.danger)
        self._own_graph = None
        self._source.planes = self._settings.given.get("planes")
        self._cache.open()
        self._agree()
        self._remember()
        self.state, self.failure, self.counters = "serving", None, Counters()
        self._heartbeat.beat()
        stats = self.stats()
        log.info("%s: serving version %d on %s", self.name, stats.version, stats.runtime)

    def _agree(self) -> None:
        """With the run, and its clients. Every worker follows the stored number of shards."""
        self._settle(catalog := self._store())
        self._post()
        self._placement.refresh(catalog.settings.get("shards", 1))

    def _store(self) -> Catalog:
        """Once for each run, of which Redis may restore another in place of a fresh seed."""
        catalog = self._cache.catalog
        if self._stored_in != catalog.run:
            if self._stored_in is None:
                posted = self._directory.info(self.name).limits
                self._registry.set(partial(limits_to_inherit, posted=posted))
            vouched = {"batching_graph": self._own_graph} if self._own_graph else {}
            catalog = store(self._registry, {**self._settings.given, **vouched})
            self._stored_in = catalog.run
        return catalog

    def _settle(self, catalog: Catalog | None) -> Given:
        """What was left out follows the run."""
        settings = self._started_with[0]
        options = in_force(catalog, settings.given)
        if (settings := settings.under(options)) != self._settings:
            self._settings = settings
        follows = options.get("batching") == "on" and "batching" not in settings.given
        batching = options.get("batching"), options.get("batching_graph") if follows else None
        if batching != self._batching:
            self._batching = batching
            self._cache.unload()
        return options

    def _batching_of(self, version: Version) -> str:
        """`on` vouches for one graph: that of the worker's source, or else the first it serves."""
        batching, vouched = self._batching
        if self._settings.given.get("batching") == "on":
            if self._own_graph is None:
                own = self._cache.catalog.with_digest(self._source.claim.origin or "")
                self._own_graph = graph_of(own or version)
            vouched = self._own_graph
        if batching == "on" and graph_of(version) != vouched:
            log.info(
                "%s: --batching on was for another graph than that of version %d",
                self.name,
                version.number,
            )
            return "auto"
        return batching or self._started_with[1].batching

    def _post(self) -> None:
        """Tell clients of a version that is served in a new way, and tell again after a wipe."""
        served = self._cache.current
        facts = (served.max_batch, served.batched, served.signature.allowances())
        limits = replace(self._settings.limits, max_batch=facts[0])
        new = (facts, limits) != self._posted
        self._directory.post_limits(self.name, limits, replace=new)
        self._directory.post_serving(self.name, served.signature, served.batched, replace=new)
        self._posted = facts, limits

    def _remember(self) -> None:
        if not self._noted:
            spec, version = self._source.spec, self._cache.current.version
            note_start(self._registry, "worker", spec, version, self._settings.data_dir)
            self._noted = True
        if self._unaware and remember_source(self._source.spec, self._unaware, self._cache.catalog):
            self._unaware = None

    def _withdraw(self) -> None:
        """A mistyped name must not stay among the models."""
        with suppress(FleetError):
            directory = Directory(self._transport, timeout=1.0)
            if directory.find(self.name) is None:
                directory.delist(self.name)

    def _serve(self, stop: threading.Event) -> None:
        outage, cache, placement = UntilStopped(stop), self._cache, self._placement
        while not stop.is_set():
            settings, is_spread = self._settings, placement.is_spread
            limits = settings.limits
            try:
                with self._open_queue(settings, is_spread) as queue:
                    cache.changed.set()  # what broke the last connection may have been a wipe
                    self._noted = False
                    dispatcher = Dispatcher(self.name, cache, limits, self.counters)
                    loop = Loop(queue, dispatcher, cache, settings.max_wait)
                    while not stop.is_set() and settings is self._settings:
                        loop.step()
                        outage.reset()
                        if placement.is_spread != is_spread:
                            break
                    loop.finish()
            except AccessDenied:
                raise
            except (Unavailable, Overloaded) as error:
                outage.wait(error)

    def _open_queue(self, settings: ServingSettings, spread: bool) -> RequestQueue | ShardedQueue:
        limit, lease, errors = settings.limits.max_backlog, settings.lease, self.counters.errors
        if spread:
            return ShardedQueue(self._transport, self.name, limit, lease, errors, self._placement)
        return RequestQueue(self._transport, self.name, limit, lease, errors)

    def _keep_up(self) -> threading.Event:
        """Start following the catalog, until the returned event is set."""
        done = threading.Event()
        bumps = (self._transport, self.name, self._on_bump, done)
        threading.Thread(target=listen_for_bumps, args=bumps, name="bumps", daemon=True).start()
        threading.Thread(target=self._follow, args=(done,), name="versions", daemon=True).start()
        return done

    def _on_bump(self) -> None:
        """The gateway sends one too, when it wants figures that are up to date."""
        self._cache.changed.set()
        self._heartbeat.beat()

    def _follow(self, done: threading.Event) -> None:
        cache, reported = self._cache, None
        while not done.is_set():
            cache.changed.clear()
            try:
                cache.refresh()
                self._agree()
                self._remember()
                self._directory.enlist(self.name)  # on a cluster, another shard may lose the list
            except PASSING:
                done.wait(0.1)  # the serving loop reports the outage
            except Exception as error:  # the loaded versions serve on, whatever went wrong
                cache.trouble = str(error)
            if cache.trouble not in (None, reported) and not done.is_set():
                serving = cache.current.version.number
                log.error("%s: keeping version %d: %s", self.name, serving, cache.trouble)
            reported = cache.trouble
            cache.changed.wait(_POLL_SECONDS)

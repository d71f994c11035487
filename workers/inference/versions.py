"""The versions that a worker has loaded, kept in step with the catalog off the serving path."""

import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from broker.connection.backoff import PASSING
from broker.registry.catalog import Catalog, Version
from broker.registry.store import Registry
from broker.wire.errors import FleetError, ModelError, UnknownVersion
from workers.inference.jobs import Served
from workers.models.model import Model
from workers.models.networks import graph_of
from workers.models.runtimes.approximate import Approximator
from workers.models.sources.source import Source

log = logging.getLogger(__name__)

KEEP_LOADED = 5
"""Versions kept besides the default one, for requests that name them."""
_RETRY_SECONDS = 30.0

Wanted = int | str


class VersionCache:
    """The serving thread reads `current` and calls `get` and `loaded`. Another calls the rest.

    batching: the value of --batching that holds for a version.
    """

    catalog: Catalog
    current: Served

    def __init__(
        self, source: Source, registry: Registry, batching: Callable[[Version], str]
    ) -> None:
        self.changed = threading.Event()
        """Set when there may be something for `refresh` to do."""
        self.trouble: str | None = None
        """Why the version that should be served is not."""
        self.swaps = 0
        self._source, self._registry, self._batching = source, registry, batching
        self._loaded: OrderedDict[tuple[int, str], Served] = OrderedDict()
        self._lock = threading.Lock()
        self._wishes: deque[tuple[Wanted, Future[Served]]] = deque()
        self._weights: dict[str, bytes] = {}
        self._failures: dict[str, tuple[float, ModelError]] = {}
        self._approximator = Approximator(registry.model)
        self._said: set[str] = set()

    def open(self) -> None:
        self.catalog = self._source.register(self._registry)
        try:
            self.current = self._load(self._source.default_version(self.catalog))
        except (ModelError, UnknownVersion) as error:
            self.current = self._fall_back(error)
        self._source.claim.explain(self.catalog, self.current.version)
        self._hold_weights()

    def get(self, wanted: Wanted | None) -> Served | Future[Served]:
        """A future, if the version must be loaded first or may be newer than our catalog."""
        if wanted is None:
            return self.current
        if served := self.loaded(wanted):
            return served
        wish: Future[Served] = Future()
        self._wishes.append((wanted, wish))
        self.changed.set()
        return wish

    def loaded(self, wanted: Wanted) -> Served | None:
        if wanted == "current":
            return self.current
        try:
            return self._cached(self.catalog.resolve(wanted))
        except UnknownVersion:
            return None

    def refresh(self) -> None:
        """Follow the catalog, giving Redis back whatever it has lost of it, and grant wishes."""
        wishes = len(self._wishes)  # those made later may name a version that this read misses
        stored = self._registry.restore(self.catalog, self._held_weights)
        claim, registry = self._source.claim, self._registry
        self.catalog = claim.renew(registry, stored) if stored else self._source.register(registry)
        self._follow()
        if self.trouble is None:
            claim.explain(self.catalog, self.current.version)
        for _ in range(wishes):
            self._grant(*self._wishes[0])
            self._wishes.popleft()
        self._hold_weights()

    def unload(self) -> None:
        """The next `refresh` loads anew. What is served meanwhile stays."""
        with self._lock:
            self._loaded, unloaded = OrderedDict(), self._loaded
        del unloaded  # only now, since closing a model may be slow
        self.changed.set()

    def _fall_back(self, error: FleetError) -> Served:
        """What a worker that was already running would be serving: `previous`, or a recent one."""
        catalog = self.catalog
        for number in [catalog.labels["previous"], *sorted(catalog.versions)[:-4:-1]]:
            with suppress(ModelError, UnknownVersion):
                if self._source.can_load(version := catalog.resolve(number)):
                    served, self.trouble = self._load(version), str(error)
                    return served
        raise error

    def _follow(self) -> None:
        try:
            served = self._load(self._source.default_version(self.catalog))
        except (ModelError, UnknownVersion) as error:
            self.trouble = str(error)
            return
        self.trouble = None
        if served is not self.current:
            self.current, self.swaps = served, self.swaps + 1
            log.info("%s: now serving version %d", self._registry.model, served.version.number)

    def _grant(self, wanted: Wanted, wish: Future[Served]) -> None:
        try:
            version = self.catalog.resolve(wanted)
            if not self._source.can_load(version):
                raise UnknownVersion(
                    f"version {version.number} of {self._registry.model!r} is code that the worker "
                    "which took this request was not started with"
                )
            wish.set_result(self._load(version))
        except PASSING:
            raise
        except FleetError as error:
            wish.set_exception(error.with_traceback(None))

    def _cached(self, version: Version) -> Served | None:
        key = (version.number, version.digest)
        with self._lock:
            if served := self._loaded.get(key):
                self._loaded.move_to_end(key)
        return served

    def _load(self, version: Version) -> Served:
        if served := self._cached(version):
            return served
        until, failure = self._failures.get(version.digest, (0.0, None))
        if failure and time.monotonic() < until:
            raise ModelError(str(failure))
        self._source.options = replace(self._source.options, batching=self._batching(version))
        try:
            model = self._source.load(version, self._fetch(version))
            served = self._serve(version, model)
        except ModelError as error:
            self._failures[version.digest] = (time.monotonic() + _RETRY_SECONDS, error)
            raise
        if served.why_alone and served.why_alone not in self._said:
            self._said.add(served.why_alone)
            log.info("%s: each request runs alone: %s", self._registry.model, served.why_alone)
        with self._lock:
            self._loaded[version.number, version.digest] = served
            spare = [k for k, s in self._loaded.items() if s is not getattr(self, "current", None)]
            evicted = [self._loaded.pop(key) for key in spare[:-KEEP_LOADED]]
        del evicted  # only now, since closing a model may be slow
        return served

    def _serve(self, version: Version, model: Model) -> Served:
        options, served = self._source.options, Served(version, model, self._source.options)
        if served.batched and (rough := self._approximator.of(model, graph_of(version))):
            if options.mixed_precision:
                return Served(version, rough, options)
            served.approximate = Served(version, rough, options)
        return served

    def _fetch(self, version: Version) -> bytes:
        if version.digest not in self._weights:
            self._weights[version.digest] = self._registry.weights(version)
        return self._weights[version.digest]

    def _held_weights(self, version: Version) -> bytes | None:
        return self._weights.get(version.digest) if version.size else b""

    def _hold_weights(self) -> None:
        """Keep every labelled version's weights, in case this is the only survivor of a wipe."""
        versions = self.catalog.versions
        kept = [versions[n] for n in set(self.catalog.labels.values()) if n in versions]
        digests = {version.digest for version in (*kept, self.current.version)}
        self._weights = {d: weights for d, weights in self._weights.items() if d in digests}
        known = {version.digest for version in versions.values()}
        self._failures = {d: failure for d, failure in self._failures.items() if d in known}
        for version in kept:
            if version.digest not in self._failures:
                try:
                    self._fetch(version)
                except ModelError as error:
                    self._failures[version.digest] = (time.monotonic() + _RETRY_SECONDS, error)
                except UnknownVersion:
                    pass

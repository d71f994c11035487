"""A source that is opened at first use, so that its delay or failure holds up no other model."""

from collections.abc import Callable
from typing import Any

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.store import Registry
from workers.models.failures import blaming
from workers.models.model import Model
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.source import Source
from workers.models.sources.specs import ModelSpec


class DeferredSource(Source):
    def __init__(
        self, spec: ModelSpec, options: RuntimeOptions, open: Callable[[], Source]
    ) -> None:
        super().__init__(spec, options)
        self._open = open
        self._opened: Source | None = None

    def register(self, registry: Registry) -> Catalog:
        return self._source().register(registry)

    def can_load(self, version: Version) -> bool:
        return self._source().can_load(version)

    def load(self, version: Version, weights: bytes) -> Model:
        return self._source().load(version, weights)

    def default_version(self, catalog: Catalog) -> Version:
        return self._source().default_version(catalog)

    def graph_file(self, manifest: Manifest) -> bytes | None:
        return self._source().graph_file(manifest)

    def keras_model(self, version: Version, weights: bytes) -> Any:
        return self._source().keras_model(version, weights)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _source(self) -> Source:
        if self._opened is None:
            with blaming(f"{self.spec.source} cannot be loaded"):
                self._opened = self._open()
            self._opened.claim, self._opened.graphs = self.claim, self.graphs
        self._opened.options = self.options
        return self._opened

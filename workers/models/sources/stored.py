"""Sources whose versions travel through Redis and swap live: Keras weights and ONNX files."""

import logging
from dataclasses import replace

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, UnknownModel
from workers.games import BUILT_IN
from workers.models.failures import blaming
from workers.models.formats.graphs import GraphSource
from workers.models.formats.keras_file import read_function, read_keras
from workers.models.formats.keras_function import find_function
from workers.models.model import Model
from workers.models.networks import is_built_in, needs_graph_file, network_of
from workers.models.resnet.residual import Residual
from workers.models.runtimes.backend import load_tensorflow, tensorflow_is_loaded
from workers.models.runtimes.converter import CONVERTER
from workers.models.runtimes.loader import Loader, wants_tensorflow
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.source import Source, adopt
from workers.models.sources.specs import ModelSpec

log = logging.getLogger(__name__)


class StoredSource(Source):
    """Loads any version that needs nothing but its manifest and its weights."""

    def __init__(self, spec: ModelSpec, options: RuntimeOptions) -> None:
        super().__init__(spec, options)
        self._loader = Loader(spec.name)

    def can_load(self, version: Version) -> bool:
        if needs_graph_file(version.manifest):
            return bool(self.graphs and self.graphs.has(version.manifest))
        return network_of(version.manifest).is_whole

    def load(self, version: Version, weights: bytes) -> Model:
        self._require_loadable(version)
        with blaming(f"version {version.number} of {self.spec.name!r} cannot be loaded"):
            network = network_of(version.manifest, weights, self.graph_file)
            model = self._loader.load(network, self.options)
            model.setup()
        return model

    def close(self) -> None:
        self._loader.close()


class NetworkSource(StoredSource):
    """A game's residual network or, with no game, whatever is registered under the name."""

    def register(self, registry: Registry) -> Catalog:
        catalog, spec = registry.find(), self.spec
        sized = spec.blocks or spec.filters
        follows_game = catalog and self.game and is_built_in(catalog.line[0].manifest)
        if catalog and not (sized or spec.source or follows_game):
            return catalog
        manifest, weights = self.seed(catalog)
        if sized or (catalog and catalog.line[0].manifest.architecture != manifest.architecture):
            return self.claim.make(registry, manifest, weights, self.can_load, seed=True)
        # A size that was left out is nobody's wish, so it lays no claim.
        return catalog or registry.register(manifest, weights, manifest.digest(b""))

    def seed(self, catalog: Catalog | None) -> tuple[Manifest, bytes]:
        """Fresh weights, of the size that is asked for or else of the catalog's."""
        kept = [v for v in catalog.line if is_built_in(v.manifest)] if catalog else []
        registered = Residual.from_json(kept[0].manifest.architecture) if kept else None
        network = self._network(registered, known=catalog is not None)
        manifest = network.manifest(self.game.name if self.game else None)
        # The seed that this size had before, so that going back to it adds no version.
        before = [v.number for v in kept if v.manifest.architecture == manifest.architecture]
        number = min(before, default=catalog.highest + 1 if catalog else 0)
        return adopt(manifest, catalog, named=True), network.seed(number)

    def _network(self, registered: Residual | None, known: bool) -> Residual:
        name = self.spec.name
        network = Residual.for_game(self.game) if self.game else registered
        if network is None and known:
            raise BadRequest(f"{name!r} is not a residual network: drop --blocks and --filters")
        if network is None:
            raise UnknownModel(
                f"{name!r} is neither registered nor built in ({', '.join(BUILT_IN)}); "
                f"say what it is with --model {name}=SOURCE or --game"
            )
        if self.game and registered and network.flat and not registered.flat:
            # A run that began with convolutions keeps them, and so what it has learnt.
            spatial = self.game.actions_per_square is not None
            network = replace(network, flat=False, spatial=spatial)
        sized = registered if registered and registered.flat == network.flat else network
        blocks, filters = self.spec.blocks or sized.blocks, self.spec.filters or sized.filters
        return replace(network, blocks=blocks, filters=filters)


class FileSource(StoredSource):
    """A .keras or .onnx file, read once: what happens to it on disk later changes nothing."""

    def __init__(
        self, spec: ModelSpec, options: RuntimeOptions, content: bytes, suffix: str
    ) -> None:
        super().__init__(spec, options)
        self._content = content
        self._keras_file: GraphSource | None = content if suffix == ".keras" else None
        self._described: tuple[Manifest, bytes] | None = None

    def register(self, registry: Registry) -> Catalog:
        manifest, weights = self._describe()
        catalog = self.claim.make(registry, self._adopt(manifest, registry), weights, self.can_load)
        needed = any(self._has_graph(version.manifest) for version in catalog.versions.values())
        if needed and self.graphs and self._keras_file:
            try:
                self.graphs.keep(manifest, self._keras_file)
            except OSError as error:
                log.warning("the graph of %s is not kept: %s", self.spec.source, error)
        return catalog

    def can_load(self, version: Version) -> bool:
        return self._has_graph(version.manifest) or super().can_load(version)

    def graph_file(self, manifest: Manifest) -> GraphSource | None:
        return self._keras_file if self._has_graph(manifest) else super().graph_file(manifest)

    def _has_graph(self, manifest: Manifest) -> bool:
        is_graph = needs_graph_file(manifest) and bool(self._keras_file)
        own = self._describe()[0].architecture if is_graph else {}
        return is_graph and all(manifest.architecture[k] == own.get(k) for k in ("graph", "layout"))

    def _describe(self) -> tuple[Manifest, bytes]:
        if self._described is None:
            with blaming(f"{self.spec.source} cannot be loaded"):
                self._described = self._read()
        return self._described

    def _read(self) -> tuple[Manifest, bytes]:
        if self._keras_file is None:
            from workers.models.runtimes.onnx import read_onnx

            return read_onnx(self._content, self.spec.outputs)
        if tensorflow_is_loaded() or wants_tensorflow(self.options):
            load_tensorflow(self.options.threads, self.options.device)
            return read_keras(self._content, self.spec.outputs)
        return CONVERTER.read_keras(self._content, self.spec.outputs)


class FunctionSource(FileSource):
    """A function that builds a Keras model. It runs any weights that have that model's shapes."""

    def __init__(self, spec: ModelSpec, options: RuntimeOptions, reference: str) -> None:
        load_tensorflow(options.threads, options.device)
        find_function(reference)
        super().__init__(spec, options, b"", "")
        self._keras_file = self._reference = reference

    def _read(self) -> tuple[Manifest, bytes]:
        return read_function(self._reference, self.spec.outputs)

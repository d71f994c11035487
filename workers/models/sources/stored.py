"""Sources whose versions travel through Redis and swap live: Keras weights and ONNX files."""

import logging
from dataclasses import replace
from typing import Any

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, ModelError, UnknownModel
from broker.wire.tensors import Array
from workers.games import BUILT_IN
from workers.models.failures import blaming
from workers.models.formats import graphs
from workers.models.formats.keras_file import read_keras
from workers.models.formats.weights import set_weights
from workers.models.model import Model
from workers.models.resnet import residual
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_litert import load_residual
from workers.models.runtimes.backend import load_tensorflow, tensorflow_is_loaded, uses_gpu
from workers.models.runtimes.converter import CONVERTER
from workers.models.runtimes.finite import FastWhileFinite
from workers.models.runtimes.litert import LiteRTModel, Tuning
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.traced import TracedGraph
from workers.models.sources.source import Source, adopt
from workers.models.sources.specs import ModelSpec

log = logging.getLogger(__name__)


class StoredSource(Source):
    """Loads any version that needs nothing but its manifest and its weights."""

    def __init__(self, spec: ModelSpec, options: RuntimeOptions) -> None:
        super().__init__(spec, options)
        self._traced: dict[str, TracedGraph] = {}
        self._plans: dict[str, Tuning] = {}
        self._unconvertible: set[str] = set()
        CONVERTER.join(self)

    def can_load(self, version: Version) -> bool:
        if (kind := version.manifest.architecture.get("kind")) == graphs.KIND:
            return bool(self.graphs and self.graphs.find(version.manifest))
        return kind in (residual.KIND, "onnx")

    def graph_file(self, manifest: Manifest) -> bytes | None:
        path = self.graphs and self.graphs.find(manifest)
        return path.read_bytes() if path else None

    def load(self, version: Version, weights: bytes) -> Model:
        self._require_loadable(version)
        with blaming(f"version {version.number} of {self.spec.name!r} cannot be loaded"):
            if version.manifest.architecture["kind"] == "onnx":
                from workers.models.runtimes.onnx import OnnxModel

                outputs = list(version.manifest.signature.outputs)
                model: Model = OnnxModel(weights, outputs, self.options)
            else:
                model = self._load_keras(version.manifest, weights)
            model.setup()
        return model

    def keras_model(self, version: Version, weights: bytes) -> Any:
        if version.manifest.architecture.get("kind") not in (residual.KIND, graphs.KIND):
            return super().keras_model(version, weights)
        self._require_loadable(version)
        load_tensorflow(self.options.threads, self.options.device)
        with blaming(f"version {version.number} of {self.spec.name!r} cannot be loaded"):
            model = graphs.build_graph(version.manifest, self.graph_file(version.manifest))
            set_weights(model, weights)
        return model

    def close(self) -> None:
        CONVERTER.leave(self)

    def _load_keras(self, manifest: Manifest, weights: bytes) -> Model:
        options, graph = self.options, manifest.digest(b"")
        # Bad weights are the version's fault, and no reason to give up on LiteRT.
        arrays = graphs.fitting_arrays(manifest, weights)
        if self._wants_tensorflow() or graph in self._unconvertible:
            return self._on_tensorflow(manifest, weights)
        try:
            return self._on_litert(manifest, weights, arrays)
        except ModelError as error:
            if options.runtime == "litert" or not CONVERTER.serves(self):
                raise
            model = self._on_tensorflow(manifest, weights)
            log.warning("%s runs on TensorFlow, not LiteRT: %s", self.spec.name, error)
            if manifest.architecture["kind"] == graphs.KIND:
                self._unconvertible.add(graph)
            return model

    def _wants_tensorflow(self) -> bool:
        return self.options.runtime == "tensorflow" or uses_gpu(self.options)

    def _on_litert(self, manifest: Manifest, weights: bytes, arrays: dict[str, Array]) -> Model:
        graph = manifest.digest(b"")
        threads, max_batch = self.options.thread_count, self.options.max_batch
        plan = self._plans.get(graph)
        if manifest.architecture["kind"] == residual.KIND:
            network = Residual.from_json(manifest.architecture)
            model = load_residual(network, arrays, threads, max_batch, plan)
        else:
            proven = self.options.batching != "on"
            content = CONVERTER.convert(manifest, weights, self.graph_file(manifest), proven)
            model = LiteRTModel(content, manifest.signature, threads, max_batch, plan=plan)
        self._plans[graph] = model.plan
        if manifest.architecture["kind"] == residual.KIND or self.options.runtime == "litert":
            return model
        return FastWhileFinite(model, lambda: self._on_tensorflow(manifest, weights))

    def _on_tensorflow(self, manifest: Manifest, weights: bytes) -> Model:
        options, graph = self.options, manifest.digest(b"")
        load_tensorflow(options.threads, options.device)
        if graph not in self._traced:
            gpu = uses_gpu(options)
            self._traced[graph] = TracedGraph(
                graphs.build_graph(manifest, self.graph_file(manifest)),
                manifest.signature,
                xla=gpu and options.batching != "off",
                mixed_precision=gpu and options.mixed_precision,
            )
        return self._traced[graph].with_weights(weights, options.max_batch)


class NetworkSource(StoredSource):
    """A game's residual network or, with no game, whatever is registered under the name."""

    def register(self, registry: Registry) -> Catalog:
        catalog, spec = registry.find(), self.spec
        sized = spec.blocks or spec.filters
        if catalog and not (sized or spec.source or (self.game and _is_residual(catalog.line[0]))):
            return catalog
        manifest, weights = self.seed(catalog)
        if sized or (catalog and catalog.line[0].manifest.architecture != manifest.architecture):
            return self.claim.make(registry, manifest, weights, self.can_load, seed=True)
        # A size that was left out is nobody's wish, so it lays no claim.
        return catalog or registry.register(manifest, weights, manifest.digest(b""))

    def seed(self, catalog: Catalog | None) -> tuple[Manifest, bytes]:
        """Fresh weights, of the size that is asked for or else of the catalog's."""
        kept = list(filter(_is_residual, catalog.line)) if catalog else []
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
        sized = registered or network
        blocks, filters = self.spec.blocks or sized.blocks, self.spec.filters or sized.filters
        return replace(network, blocks=blocks, filters=filters)


def _is_residual(version: Version) -> bool:
    return version.manifest.architecture.get("kind") == residual.KIND


class FileSource(StoredSource):
    """A .keras or .onnx file, read once: what happens to it on disk later changes nothing."""

    def __init__(
        self, spec: ModelSpec, options: RuntimeOptions, content: bytes, suffix: str
    ) -> None:
        super().__init__(spec, options)
        self._content = content
        self.keras_file = content if suffix == ".keras" else None
        self._described: tuple[Manifest, bytes] | None = None

    def register(self, registry: Registry) -> Catalog:
        manifest, weights = self._describe()
        catalog = self.claim.make(registry, self._adopt(manifest, registry), weights, self.can_load)
        needed = any(self._has_graph(version.manifest) for version in catalog.versions.values())
        if needed and self.graphs and self.keras_file:
            try:
                self.graphs.keep(manifest, self.keras_file)
            except OSError as error:
                log.warning("the graph of %s is not kept: %s", self.spec.source, error)
        return catalog

    def can_load(self, version: Version) -> bool:
        return self._has_graph(version.manifest) or super().can_load(version)

    def graph_file(self, manifest: Manifest) -> bytes | None:
        return self.keras_file if self._has_graph(manifest) else super().graph_file(manifest)

    def _has_graph(self, manifest: Manifest) -> bool:
        is_graph = manifest.architecture.get("kind") == graphs.KIND and bool(self.keras_file)
        return is_graph and manifest.architecture == self._describe()[0].architecture

    def _describe(self) -> tuple[Manifest, bytes]:
        if self._described is None:
            with blaming(f"{self.spec.source} cannot be loaded"):
                self._described = self._read()
        return self._described

    def _read(self) -> tuple[Manifest, bytes]:
        if self.keras_file is None:
            from workers.models.runtimes.onnx import read_onnx

            return read_onnx(self._content, self.spec.outputs)
        if tensorflow_is_loaded() or self._wants_tensorflow():
            load_tensorflow(self.options.threads, self.options.device)
            return read_keras(self.keras_file, self.spec.outputs)
        return CONVERTER.read_keras(self.keras_file, self.spec.outputs)

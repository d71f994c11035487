"""Where a model comes from: what it registers, and which versions it can turn into a `Model`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Protocol

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, ModelError
from broker.wire.signature import Signature
from workers.games import BUILT_IN, load_game
from workers.models.failures import blaming
from workers.models.formats.graphs import GraphSource
from workers.models.model import Model
from workers.models.networks import KerasNetwork, is_class_weights, network_of
from workers.models.resnet.residual import Residual
from workers.models.runtimes.backend import load_tensorflow
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.claim import Claim
from workers.models.sources.specs import ModelSpec


class Graphs(Protocol):
    """Where users' Keras graphs are kept for the versions that need them."""

    def has(self, manifest: Manifest) -> bool: ...

    def find(self, manifest: Manifest) -> GraphSource | None: ...

    def keep(self, manifest: Manifest, file: GraphSource) -> None: ...


class Source(ABC):
    graphs: Graphs | None = None
    planes: str | None = None
    """--planes, for a first version to carry: actors may look before the run has stored it."""

    def __init__(self, spec: ModelSpec, options: RuntimeOptions) -> None:
        self.spec = spec
        self.options = options
        self.claim = Claim(spec)
        self.game = load_game(spec.game) if spec.game else None

    @abstractmethod
    def register(self, registry: Registry) -> Catalog:
        """Make sure that the model has a version to serve. A second call changes nothing."""

    @abstractmethod
    def can_load(self, version: Version) -> bool:
        """False for a version whose code came with other workers."""

    @abstractmethod
    def load(self, version: Version, weights: bytes) -> Model:
        """The version set up, checked and warm, or a ModelError. Other versions serve meanwhile."""

    def default_version(self, catalog: Catalog) -> Version:
        """`current`, or where that is other code, the nearest version that this can load."""
        current = catalog.resolve()
        if self.can_load(current):
            return current
        loadable = [v for v in catalog.versions.values() if self.can_load(v)]
        return min(
            loadable,
            key=lambda v: (v.number > current.number, abs(v.number - current.number)),
            default=current,
        )

    def graph_file(self, manifest: Manifest) -> GraphSource | None:
        """What has the manifest's graph, if that is a user's."""
        return self.graphs.find(manifest) if self.graphs else None

    def keras_model(self, version: Version, weights: bytes) -> Any:
        """A new `keras.Model` with the version's weights."""
        named = f"version {version.number} of {self.spec.name!r}"
        network = network_of(version.manifest, weights, self.graph_file)
        if not isinstance(network, KerasNetwork):
            raise ModelError(f"{named} is not a Keras model")
        self._require_loadable(version)
        load_tensorflow(self.options.threads, self.options.device)
        with blaming(f"{named} cannot be loaded"):
            return network.keras_model()

    def close(self) -> None:  # noqa: B027
        """Release what loading took."""

    def _adopt(self, manifest: Manifest, registry: Registry) -> Manifest:
        """A user's file or class with its game, and with the output names that are registered."""
        manifest = adopt(manifest, registry.find(), named=bool(self.spec.outputs))
        manifest = replace(manifest, planes=self.planes or manifest.planes)
        if self.game:
            return replace(manifest, game=self.game.name)
        name = self.spec.name
        if name in BUILT_IN and manifest.signature == Residual.for_game(load_game(name)).signature:
            return replace(manifest, game=name)
        return manifest

    def _require_loadable(self, version: Version) -> None:
        if not self.can_load(version):
            kind = f"code of kind {version.manifest.architecture.get('kind')!r}"
            what = "weights for a class" if is_class_weights(version.manifest) else kind
            raise ModelError(
                f"version {version.number} of {self.spec.name!r} is {what} that this process was "
                f"not started with; give it as --model {self.spec.name}=SOURCE"
            )


def adopt(manifest: Manifest, catalog: Catalog | None, *, named: bool) -> Manifest:
    """`manifest` as a version of the catalog's model, whose game and planes it takes.

    Unless its outputs are `named` by the user, they take the registered names in order, so that
    only the first process to see a file needs `--outputs`.
    """
    if catalog is None:
        return manifest
    own, registered = manifest.signature, catalog.signature
    if {manifest.planes, catalog.planes} == {"first", "last"}:
        raise BadRequest(
            f"the file has its planes {manifest.planes}, and the run has them {catalog.planes}"
        )
    told = catalog.planes == "auto" and manifest.planes in ("first", "last")
    game = manifest.game or catalog.line[0].manifest.game
    manifest = replace(manifest, game=game, planes=manifest.planes if told else catalog.planes)
    renamed = not named and own.outputs.keys().isdisjoint(registered.outputs)
    if renamed and len(own.outputs) == len(registered.outputs):
        outputs = dict(zip(registered.outputs, own.outputs.values(), strict=True))
        own = Signature(own.inputs, outputs)
    if own != registered:
        return manifest  # for the registry to refuse
    if own.to_json() != registered.to_json():
        raise BadRequest(
            f"a model's inputs and outputs keep their order: it is [{registered}], not [{own}]"
        )
    return replace(manifest, signature=registered)

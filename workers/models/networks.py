"""The kinds of network that a manifest describes. Each can build, convert and export itself."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from broker.registry.catalog import Manifest, Version
from broker.wire.errors import ModelError
from broker.wire.tensors import Array
from workers.models.formats import graphs
from workers.models.formats.keras_file import write_keras
from workers.models.formats.stamps import STAMP_NAME, write_stamp
from workers.models.formats.weights import layout_of, pack, pack_in_order, set_weights, unpack
from workers.models.model import Predict
from workers.models.resnet import residual
from workers.models.resnet.residual_keras import build_keras
from workers.models.resnet.residual_numpy import forward
from workers.models.runtimes.backend import load_tensorflow
from workers.models.runtimes.converter import CONVERTER
from workers.models.runtimes.litert import LiteRTModel, Tuning
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.traced import TracedGraph

FindGraph = Callable[[Manifest], graphs.GraphSource | None]
GRAPH_OPTION = "--model NAME=FILE.keras or NAME=file.py:function"


class Network:
    """Of no kind below, it is code that comes with its worker, or a later release's."""

    is_whole = False
    """Whether its manifest and its weights are all that it takes to run it."""
    needs_source = True
    """Whether it runs only where `--model NAME=SOURCE` names its code."""
    suffixes: tuple[str, ...] = ()
    """Of the files that it exports."""

    def __init__(self, manifest: Manifest, weights: bytes, find_graph: FindGraph) -> None:
        self.manifest, self.weights, self._find_graph = manifest, weights, find_graph
        self.code: str | None = manifest.architecture.get("code")
        """The digest of the code, if it is that."""

    @cached_property
    def graph(self) -> str:
        """The same for all versions that differ only in their weights."""
        return self.manifest.digest(b"")

    def check(self) -> None:
        """Raise ModelError for weights that no runtime could use."""

    def export(self, suffix: str) -> bytes:
        return self.weights


class ClassWeights(Network):
    """Safetensors for `Model.load`. They name no code, so that they outlive edits to the class."""

    kind = "weights"
    suffixes = (".safetensors",)

    def export(self, suffix: str) -> bytes:
        return pack_in_order(unpack(self.weights), {STAMP_NAME: write_stamp(self.manifest)})


class OnnxNetwork(Network):
    """Its weights are the whole file."""

    kind = "onnx"
    is_whole, needs_source = True, False
    suffixes = (".onnx",)

    def export(self, suffix: str) -> bytes:
        """As it was published, unless it needs a stamp to play as a file."""
        from workers.models.formats.onnx_file import with_stamp

        plays = self.manifest.game or self.manifest.planes in ("first", "last")
        return with_stamp(self.weights, self.manifest) if plays else self.weights


class KerasNetwork(Network):
    """What the trainer can train. Its weights are safetensors."""

    needs_source = False
    suffixes = (".keras", ".safetensors", ".tflite", ".onnx")

    def build(self) -> Any:
        """A new Keras model that the weights fit."""
        raise NotImplementedError

    def on_litert(self, options: RuntimeOptions, plan: Tuning | None = None) -> LiteRTModel:
        """Converted, and checked against a reference."""
        raise NotImplementedError

    def as_onnx(self) -> tuple[bytes, Predict]:
        """An ONNX file, and the reference to check it against."""
        raise NotImplementedError

    def keras_model(self) -> Any:
        model = self.build()
        set_weights(model, self.weights)
        return model

    def export(self, suffix: str) -> bytes:
        if suffix == ".safetensors":
            return pack(unpack(self.weights), {STAMP_NAME: write_stamp(self.manifest)})
        if suffix == ".keras":
            return write_keras(self.keras_model(), self.manifest)
        if suffix == ".onnx":
            from workers.models.runtimes.onnx import export_onnx

            return export_onnx(*self.as_onnx(), self.manifest)
        from workers.models.formats.exported import with_stamp

        converted = self.on_litert(RuntimeOptions(threads=1, max_batch=2, batching="on"))
        return with_stamp(converted.content, self.manifest)


class BuiltInNetwork(KerasNetwork):
    """It reaches LiteRT with no TensorFlow."""

    is_whole = True

    @cached_property
    def residual(self) -> residual.Residual:
        return residual.Residual.from_json(self.manifest.architecture)

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        return unpack(self.weights, self.residual.shapes())

    def check(self) -> None:
        self._arrays  # noqa: B018

    def build(self) -> Any:
        return build_keras(self.residual)

    def on_litert(self, options: RuntimeOptions, plan: Tuning | None = None) -> LiteRTModel:
        from workers.models.resnet.residual_litert import load_residual

        threads, max_batch = options.thread_count, options.max_batch
        return load_residual(self.residual, self._arrays, threads, max_batch, plan)

    def as_onnx(self) -> tuple[bytes, Predict]:
        from workers.models.resnet.residual_onnx import build_onnx

        network, arrays = self.residual, self._arrays
        return build_onnx(network, arrays), lambda batch: forward(network, arrays, batch["board"])


class UserGraph(KerasNetwork):
    """Its layers come from a .keras file or a function, which never pass through Redis."""

    def check(self) -> None:
        if layout_of(unpack(self.weights)) != self.manifest.architecture["layout"]:
            raise ModelError("the weights do not fit the network: their names or shapes differ")

    def build(self) -> Any:
        return graphs.load_graph(self._file())

    def on_litert(self, options: RuntimeOptions, plan: Tuning | None = None) -> LiteRTModel:
        proven, signature = options.batching != "on", self.manifest.signature
        content = CONVERTER.convert(self.manifest, self.weights, self._file(), proven)
        return LiteRTModel(content, signature, options.thread_count, options.max_batch, plan=plan)

    def as_onnx(self) -> tuple[bytes, Predict]:
        from workers.models.formats.keras_onnx import convert_to_onnx

        load_tensorflow(device="cpu")  # a GPU rounds too coarsely to be the reference
        model, signature = self.keras_model(), self.manifest.signature
        reference = TracedGraph(model, signature).with_weights(self.weights)
        return convert_to_onnx(model, signature), reference.predict

    def _file(self) -> graphs.GraphSource:
        if file := self._find_graph(self.manifest):
            return file
        raise ModelError(
            f"its graph comes with your own file or function: give it as {GRAPH_OPTION}"
        )


_KINDS: dict[object, type[Network]] = {
    residual.KIND: BuiltInNetwork,
    graphs.KIND: UserGraph,
    OnnxNetwork.kind: OnnxNetwork,
    ClassWeights.kind: ClassWeights,
}


def network_of(
    manifest: Manifest, weights: bytes = b"", find_graph: FindGraph = lambda _: None
) -> Network:
    """The manifest alone tells its kind; running or exporting it takes the rest."""
    return _KINDS.get(manifest.architecture.get("kind"), Network)(manifest, weights, find_graph)


def graph_of(version: Version) -> str:
    """Names what a version computes. An ONNX file's weights cannot be told from its graph."""
    network = network_of(version.manifest)
    return (version.digest if isinstance(network, OnnxNetwork) else network.graph)[:16]


def is_trainable(manifest: Manifest) -> bool:
    return isinstance(network_of(manifest), KerasNetwork)


def is_built_in(manifest: Manifest) -> bool:
    return isinstance(network_of(manifest), BuiltInNetwork)


def is_class_weights(manifest: Manifest) -> bool:
    return isinstance(network_of(manifest), ClassWeights)


def takes_class_weights(manifest: Manifest) -> bool:
    """Whether it is a class that defines `load`, or weights for one."""
    return is_class_weights(manifest) or bool(manifest.architecture.get("loads"))


def needs_graph_file(manifest: Manifest) -> bool:
    return isinstance(network_of(manifest), UserGraph)

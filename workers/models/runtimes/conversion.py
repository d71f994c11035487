"""A user's Keras graph as a LiteRT model. It needs TensorFlow, so workers ask a child process."""

from typing import Any

from broker.registry.catalog import Manifest
from broker.wire.errors import ModelError
from broker.wire.signature import Signature
from workers.models.formats import graphs
from workers.models.formats.weights import set_weights
from workers.models.runtimes.backend import load_tensorflow
from workers.models.runtimes.litert import LiteRTModel, verify
from workers.models.runtimes.noise import without_chatter
from workers.models.runtimes.traced import TracedGraph, can_compile

_GRAPHS_KEPT = 8


class Conversions:
    """Keeps each Keras graph from one version to the next."""

    def __init__(self) -> None:
        self._graphs: dict[str, tuple[Any, TracedGraph]] = {}

    def convert(
        self, manifest: Manifest, weights: bytes, file: graphs.GraphSource, proven: bool = False
    ) -> bytes:
        """A LiteRT model that has given the same outputs as Keras.

        proven: only if the graph shows its rows to be independent, since LiteRT cuts and pads.
        """
        signature = manifest.signature
        if not can_compile(signature):
            raise ModelError("LiteRT is used only for numbers of a fixed shape")
        model, traced = self._graph(manifest, file)
        why_alone, has_state = traced.verdict
        if why_alone and (proven or has_state):
            raise ModelError(f"LiteRT is used only where rows are independent, and {why_alone}")
        set_weights(model, weights)
        content = _convert_graph(model, signature)
        # The rows run as 2 and 1, which catches a model that mixes its rows or fixes its batch.
        converted = LiteRTModel(content, signature, max_batch=2)
        verify(converted, traced.with_weights(weights).predict, "Keras")
        return content

    def _graph(self, manifest: Manifest, file: graphs.GraphSource) -> tuple[Any, TracedGraph]:
        key = manifest.digest(file.encode() if isinstance(file, str) else b"")
        if key not in self._graphs:
            if len(self._graphs) == _GRAPHS_KEPT:
                del self._graphs[next(iter(self._graphs))]
            model = graphs.load_graph(file)
            self._graphs[key] = model, TracedGraph(model, manifest.signature)
        return self._graphs[key]


def _convert_graph(model: Any, signature: Signature) -> bytes:
    tf = load_tensorflow()
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    function = tf.function(lambda *inputs: graphs.call(model, inputs), autograph=False)
    concrete = function.get_concrete_function(*graphs.tensor_specs(signature.inputs))
    with without_chatter():
        frozen = convert_variables_to_constants_v2(concrete)
        return bytes(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())

"""The work that needs TensorFlow on the LiteRT path. Workers run it in a child process."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from broker.catalog import Manifest
from broker.errors import ModelError
from broker.signature import Signature
from broker.tensors import Array
from workers.models import graphs, residual
from workers.models.backend import load_tensorflow
from workers.models.litert import LiteRTModel
from workers.models.noise import without_chatter
from workers.models.residual_litert import build_litert
from workers.models.samples import sample_batch
from workers.models.traced import TracedGraph, can_compile
from workers.models.weights import set_weights, shapes_of, unpack

TOLERANCE = 1e-4
_CHECKED_ROWS = 3  # runs as 2 and 1, which catches a model that mixes its rows or fixes its batch
_GRAPHS_KEPT = 8


class Conversions:
    """Keeps each Keras graph from one version to the next."""

    def __init__(self) -> None:
        self._graphs: dict[str, tuple[Any, TracedGraph]] = {}

    def convert(self, manifest: Manifest, weights: bytes, file: bytes | None) -> bytes:
        """A LiteRT model that has given the same outputs as Keras."""
        signature = manifest.signature
        if not can_compile(signature):
            raise ModelError("LiteRT is used only for numbers of a fixed shape")
        model, traced = self._graph(manifest, file)
        if manifest.architecture["kind"] == residual.KIND:
            network = residual.Residual.from_json(manifest.architecture)
            content = build_litert(network, unpack(weights, shapes_of(model)))
        else:
            set_weights(model, weights)
            content = _convert_graph(model, signature)
        batch = sample_batch(signature.inputs, _CHECKED_ROWS)
        converted = LiteRTModel(content, signature, max_batch=2)
        _compare(converted.predict(batch), traced.with_weights(weights).predict(batch))
        return content

    def _graph(self, manifest: Manifest, file: bytes | None) -> tuple[Any, TracedGraph]:
        key = manifest.digest(b"")
        if key not in self._graphs:
            if len(self._graphs) == _GRAPHS_KEPT:
                del self._graphs[next(iter(self._graphs))]
            model = graphs.build_graph(manifest, file)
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


def _compare(converted: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    for name, wanted in expected.items():
        got = converted[name]
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise ModelError(f"LiteRT gives {name!r} as {got.dtype} {got.shape}, unlike Keras")
        # Rounding grows with the largest number in play, and made-up inputs can make it large.
        scale = max(1.0, float(np.abs(wanted.astype(float)).max()))
        if not np.allclose(got, wanted, rtol=0, atol=TOLERANCE * scale):
            gap = np.abs(got.astype(float) - wanted).max()
            raise ModelError(f"LiteRT's {name!r} differs from Keras's by {gap:.2g}")

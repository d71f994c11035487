"""What a Keras network makes of large numbers, read from its graph. It changes nothing."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.failures import blaming
from workers.models.formats import graphs
from workers.models.runtimes.backend import load_tensorflow
from workers.process.pulse import excused

_WEIGHTED = ("MatMul", "BatchMatMul", "Einsum", "Conv", "DepthwiseConv")  # prefixes of op types
_REARRANGING = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice")


class Probe:
    def __init__(self, network: Any, signature: Signature, built_in: bool) -> None:
        self.built_in = built_in
        self._network, self._signature = network, signature

    @cached_property
    def value_is_bounded(self) -> bool:
        """Whether the value ends in a tanh or a sigmoid."""
        if self._signature.value_output is None:
            return False
        _, outputs = self._traced.structured_outputs
        tensor = outputs[self._signature.value_output]
        while tensor.op.type in _REARRANGING:
            tensor = tensor.op.inputs[0]
        return tensor.op.type in ("Tanh", "Sigmoid")

    def peak(self, observations: Mapping[str, Array]) -> float:
        """The largest number that a layer of weights gives; NaN if an output is.

        Raises `ModelError` if the network fails on these rows.
        """
        with blaming("the network fails"):
            peak, _ = self._traced(*(observations[name] for name in self._signature.inputs))
        return float(peak)

    @cached_property
    def _traced(self) -> Any:
        tf, specs = load_tensorflow(), graphs.tensor_specs(self._signature.inputs)
        with excused():
            return tf.function(self._run, autograph=False).get_concrete_function(*specs)

    def _run(self, *inputs: Any) -> tuple[Any, dict[str, Any]]:
        tf, outputs = load_tensorflow(), graphs.call(self._network, inputs)
        products = [
            op.outputs[0]
            for op in inputs[0].graph.get_operations()
            if op.type.startswith(_WEIGHTED)
        ]
        floats = [tf.cast(tensor, tf.float32) for tensor in (*products, *outputs)]
        peak = tf.reduce_max([0.0, *(tf.reduce_max(tf.abs(t)) for t in floats[: len(products)])])
        broken = tf.reduce_any([tf.reduce_any(tf.math.is_nan(tensor)) for tensor in floats])
        named = dict(zip(self._signature.outputs, outputs, strict=True))
        return tf.where(broken, float("nan"), peak), named

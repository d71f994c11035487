"""Running on TensorFlow: a traced function, which on a GPU is compiled by XLA if it can be."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from broker.wire.errors import ModelError
from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.failures import blaming
from workers.models.formats import graphs
from workers.models.formats.weights import shapes_of, unpack, variables_of
from workers.models.rows.nodes import Verdict
from workers.models.rows.tensorflow_graph import analyse
from workers.models.runtimes.backend import load_keras, load_tensorflow
from workers.models.runtimes.graph import GraphModel, Selected
from workers.models.samples import is_plain

log = logging.getLogger(__name__)

Function = Callable[..., Sequence[Any]]


class Compilable:
    """A function of tensors of `specs`, which all the versions of a graph share."""

    def __init__(self, plain: Function, specs: Sequence[Any]) -> None:
        self.plain, self.specs = plain, specs
        self.compiles = True
        """Until XLA has refused it. Only trying tells: it lacks many operations."""

    @cached_property
    def compiled(self) -> Function:
        plain, tf = self.plain, load_tensorflow()
        function = tf.function(lambda *tensors: plain(*tensors), jit_compile=True, autograph=False)
        return _flat(function.get_concrete_function(*self.specs))


def _flat(concrete: Any) -> Function:
    """The public call binds and checks every argument again, which costs more than a small net."""
    call, captured = concrete._call_flat, concrete.captured_inputs
    return lambda *tensors: call([*tensors], captured)


class TracedGraph:
    """A Keras graph, traced once with its weights as arguments.

    So a new version needs no tracing and no XLA compilation, and cannot disturb one that serves.
    """

    def __init__(self, model: Any, signature: Signature) -> None:
        tf = load_tensorflow()
        self.signature, self._model, self._shapes = signature, model, shapes_of(model)
        self._weights = [tf.TensorSpec(v.shape, v.dtype) for v in variables_of(model).values()]
        self._specs = [*graphs.tensor_specs(signature.inputs), *self._weights]
        traced = self._trace()
        self.verdict = analyse(traced, len(signature.inputs), list(signature.outputs))
        self._function = Compilable(_flat(traced), self._specs)

    def with_weights(self, weights: bytes, max_batch: int | None = None) -> "TensorFlowModel":
        tf, arrays = load_tensorflow(), unpack(weights, self._shapes)
        tensors = [
            tf.identity(tf.constant(arrays[name], spec.dtype))  # identity moves it to the GPU
            for name, spec in zip(self._shapes, self._weights, strict=True)
        ]
        signature = self.signature.allowing({"binary": True})

        def model_of(function: Compilable) -> TensorFlowModel:
            return TensorFlowModel(function, tensors, signature, self.verdict, max_batch)

        model = model_of(self._function)
        model.in_float16 = lambda: model_of(self._in_float16)
        return model

    @cached_property
    def _in_float16(self) -> Compilable:
        """What has been traced already stays in float32."""
        for layer in self._model._flatten_layers():
            if layer.dtype_policy.name == "float32":
                layer.dtype_policy = "mixed_float16"
        return Compilable(_flat(self._trace()), self._specs)

    def _trace(self) -> Any:
        tf, keras, model = load_tensorflow(), load_keras(), self._model
        variables, count = list(variables_of(model).values()), len(self.signature.inputs)
        seeds = [v for v in model.variables if not any(v is weight for weight in variables)]

        def forward(*tensors: Any) -> list[Any]:
            with keras.StatelessScope(list(zip(variables, tensors[count:], strict=True))) as scope:
                outputs = graphs.call(model, tensors[:count])
            for seed in seeds:  # or dropout that is always on would draw the same numbers for ever
                if (advanced := scope.get_current_value(seed)) is not None:
                    seed.assign(advanced)
            wanted = graphs.tensor_specs(self.signature.outputs)
            return [tf.cast(out, spec.dtype) for out, spec in zip(outputs, wanted, strict=True)]

        return tf.function(forward, autograph=False).get_concrete_function(*self._specs)


def can_compile(signature: Signature) -> bool:
    """Whether it has only numbers, of fixed shapes."""
    return is_plain(signature.inputs) and is_plain(signature.outputs)


class TensorFlowModel(GraphModel):
    """`function` takes the inputs and then `weights`, and gives the outputs, as in `signature`."""

    runtime = "tensorflow"

    def __init__(
        self,
        function: Compilable,
        weights: Sequence[Any],
        signature: Signature,
        verdict: Verdict,
        max_batch: int | None,
        one_row: Sequence[str] = (),
    ) -> None:
        super().__init__(signature, verdict, one_row)
        self.max_batch = max_batch or self.max_batch
        self.in_float16: Callable[[], TensorFlowModel] | None = None
        """Makes the same version in mixed precision, if its graph can be traced again."""
        self._function, self._weights, self._tf = function, weights, load_tensorflow()
        self._dtypes = [spec.dtype for spec in function.specs[: len(self.inputs)]]
        self._padded = function.plain

    def warm(self, max_batch: int | None) -> None:
        if self._function.compiles:
            try:
                with blaming("tracing failed"):
                    self._padded = self._function.compiled
                super().warm(max_batch)
            except ModelError as error:
                log.warning("XLA cannot compile this graph, so it runs without: %s", error)
                self._function.compiles, self._padded = False, self._function.plain
            else:
                self.runtime += "+xla"
                return
        super().warm(max_batch)

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        results, outputs = self._call(self._function.plain, inputs), []
        for spec, result in zip(self.outputs.values(), results, strict=True):
            if spec.dtype == "str":
                outputs.append(np.asarray(_decode(np.asarray(result.numpy(), object)), object))
            else:
                outputs.append(np.asarray(result.numpy(), spec.dtype))
        return outputs

    def run_padded(
        self, inputs: Mapping[str, Array], places: Mapping[str, Array]
    ) -> Sequence[Selected]:
        """The gather is outside the graph, or XLA would compile it for every count of places."""
        ops, results = self._tf.raw_ops, self._call(self._padded, inputs)
        wanted = [
            ops.GatherV2(params=ops.Reshape(tensor=out, shape=[-1]), indices=places[name], axis=0)
            if name in places
            else out
            for name, out in zip(self.outputs, results, strict=True)
        ]
        return [
            (tuple(result.shape), np.asarray(entries.numpy(), spec.dtype))
            for spec, result, entries in zip(self.outputs.values(), results, wanted, strict=True)
        ]

    def _call(self, function: Function, inputs: Mapping[str, Array]) -> Sequence[Any]:
        tensors = map(self._tf.constant, map(inputs.__getitem__, self.inputs), self._dtypes)
        return function(*tensors, *self._weights)


def _text_or_bytes(string: bytes) -> str | bytes:
    """TensorFlow has one type for both."""
    try:
        return string.decode()
    except UnicodeDecodeError:
        return string


_decode = np.frompyfunc(_text_or_bytes, 1, 1)

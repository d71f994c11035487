"""Running on TensorFlow: a traced function on a CPU, and XLA with padded batches on a GPU."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.formats import graphs
from workers.models.formats.weights import shapes_of, unpack, variables_of
from workers.models.rows.nodes import Verdict
from workers.models.rows.tensorflow_graph import analyse
from workers.models.runtimes.backend import load_keras, load_tensorflow
from workers.models.runtimes.graph import GraphModel
from workers.models.samples import is_plain, sample_batch

GPU_MAX_BATCH = 1024
_SIZE_RATIO = 4  # each size costs a compilation, and a GPU is barely slower for the padding

Function = Callable[..., Sequence[Any]]


class TracedGraph:
    """A Keras graph, traced once with its weights as arguments.

    So a new version needs no tracing and no XLA compilation, and cannot disturb one that serves.
    """

    def __init__(
        self, model: Any, signature: Signature, *, xla: bool = False, mixed_precision: bool = False
    ) -> None:
        tf, keras = load_tensorflow(), load_keras()
        self.signature, self._shapes = signature, shapes_of(model)
        if mixed_precision:
            for layer in model._flatten_layers():
                layer.dtype_policy = "mixed_float16"
        variables, count = list(variables_of(model).values()), len(signature.inputs)
        seeds = [v for v in model.variables if not any(v is weight for weight in variables)]

        def forward(*tensors: Any) -> list[Any]:
            with keras.StatelessScope(list(zip(variables, tensors[count:], strict=True))) as scope:
                outputs = graphs.call(model, tensors[:count])
            for seed in seeds:  # or dropout that is always on would draw the same numbers for ever
                if (advanced := scope.get_current_value(seed)) is not None:
                    seed.assign(advanced)
            wanted = graphs.tensor_specs(signature.outputs)
            return [tf.cast(out, spec.dtype) for out, spec in zip(outputs, wanted, strict=True)]

        def trace(jit_compile: bool) -> Any:
            traced = tf.function(forward, jit_compile=jit_compile, autograph=False)
            return traced.get_concrete_function(*self._inputs, *self._specs)

        self._inputs = graphs.tensor_specs(signature.inputs)
        self._specs = [tf.TensorSpec(variable.shape, variable.dtype) for variable in variables]
        self._function = trace(jit_compile=False)
        self.verdict = analyse(self._function, count, list(signature.outputs))
        self._xla = xla and can_compile(signature) and not self.verdict.why_alone
        if self._xla:
            self._function = trace(jit_compile=True)

    def with_weights(self, weights: bytes, max_batch: int | None = None) -> "TensorFlowModel":
        tf, arrays = load_tensorflow(), unpack(weights, self._shapes)
        tensors = [
            tf.identity(tf.constant(arrays[name], spec.dtype))  # identity moves it to the GPU
            for name, spec in zip(self._shapes, self._specs, strict=True)
        ]
        # The public call binds and checks every argument again, which costs more than a small net.
        call, captured = self._function._call_flat, self._function.captured_inputs
        return TensorFlowModel(
            lambda *inputs: call([*inputs, *tensors], captured),
            [spec.dtype for spec in self._inputs],
            self.signature.allowing({"binary": True}),
            self.verdict,
            max_batch,
            xla=self._xla,
        )


def can_compile(signature: Signature) -> bool:
    """XLA has no strings, and would compile anew for every length of a varying axis."""
    return is_plain(signature.inputs) and is_plain(signature.outputs)


class TensorFlowModel(GraphModel):
    """`function` takes tensors of `dtypes` and gives tensors, both in the order of `signature`."""

    def __init__(
        self,
        function: Function,
        dtypes: Sequence[Any],
        signature: Signature,
        verdict: Verdict,
        max_batch: int | None,
        *,
        xla: bool = False,
        one_row: Sequence[str] = (),
    ) -> None:
        super().__init__(signature, verdict, one_row)
        self.runtime = "tensorflow+xla" if xla else "tensorflow"
        self.max_batch = max_batch or (GPU_MAX_BATCH if xla else self.max_batch)
        self._function, self._dtypes, self._tensor = function, dtypes, load_tensorflow().constant
        self._sizes = padded_sizes(self.max_batch) if xla else []

    def setup(self) -> None:
        """XLA compiles on the first call of each size, which no request should wait for."""
        for rows in self._sizes:
            self.predict(sample_batch(self.inputs, rows))
        super().setup()

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        arrays = [inputs[name] for name in self.inputs]
        rows = self.signature.rows_in(inputs) if self._sizes else 0
        padded = 0 < rows <= self.max_batch
        if padded and (extra := self._sizes[bisect_left(self._sizes, rows)] - rows):
            arrays = [np.concatenate([a, np.zeros((extra, *a.shape[1:]), a.dtype)]) for a in arrays]
        results = self._function(*map(self._tensor, arrays, self._dtypes))
        outputs = []
        for spec, result in zip(self.outputs.values(), results, strict=True):
            value = result.numpy()[:rows] if padded else result.numpy()
            if spec.dtype == "str":
                outputs.append(np.asarray(_decode(np.asarray(value, object)), object))
            else:
                outputs.append(np.asarray(value, spec.dtype))
        return outputs


def _text_or_bytes(string: bytes) -> str | bytes:
    """TensorFlow has one type for both."""
    try:
        return string.decode()
    except UnicodeDecodeError:
        return string


_decode = np.frompyfunc(_text_or_bytes, 1, 1)


def padded_sizes(max_batch: int) -> list[int]:
    sizes = [max_batch]
    while sizes[0] > _SIZE_RATIO:
        sizes.insert(0, -(-sizes[0] // _SIZE_RATIO))
    return sizes

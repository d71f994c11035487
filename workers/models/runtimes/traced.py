"""Running on TensorFlow: a traced function on a CPU, and XLA with padded batches on a GPU."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.models.formats import graphs
from workers.models.formats.weights import shapes_of, unpack, variables_of
from workers.models.model import Model
from workers.models.runtimes.backend import load_keras, load_tensorflow
from workers.models.samples import is_plain, sample_batch, sample_row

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
        self._xla = xla and can_compile(signature)
        if mixed_precision:
            for layer in model._flatten_layers():
                layer.dtype_policy = "mixed_float16"
        variables, count = list(variables_of(model).values()), len(signature.inputs)

        def forward(*tensors: Any) -> list[Any]:
            with keras.StatelessScope(list(zip(variables, tensors[count:], strict=True))):
                outputs = graphs.call(model, tensors[:count])
            wanted = graphs.tensor_specs(signature.outputs)
            return [tf.cast(out, spec.dtype) for out, spec in zip(outputs, wanted, strict=True)]

        self._specs = [tf.TensorSpec(variable.shape, variable.dtype) for variable in variables]
        traced = tf.function(forward, jit_compile=self._xla, autograph=False)
        self._function = traced.get_concrete_function(
            *graphs.tensor_specs(signature.inputs), *self._specs
        )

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
            self.signature,
            max_batch,
            xla=self._xla,
        )


def can_compile(signature: Signature) -> bool:
    """XLA has no strings, and would compile anew for every length of a varying axis."""
    return is_plain(signature.inputs) and is_plain(signature.outputs)


class TensorFlowModel(Model):
    """`function` takes and gives tensors in the order of `signature`."""

    def __init__(
        self, function: Function, signature: Signature, max_batch: int | None, *, xla: bool = False
    ) -> None:
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self.sample = sample_row(self.inputs)
        self.runtime = "tensorflow+xla" if xla else "tensorflow"
        self.max_batch = max_batch or (GPU_MAX_BATCH if xla else self.max_batch)
        self._function, self._tensor = function, load_tensorflow().constant
        self._dtypes = [spec.dtype for spec in graphs.tensor_specs(self.inputs)]
        self._sizes = padded_sizes(self.max_batch) if xla else []

    def setup(self) -> None:
        """XLA compiles on the first call of each size, which no request should wait for."""
        for rows in self._sizes:
            self.predict(sample_batch(self.inputs, rows))

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        arrays = [batch[name] for name in self.inputs]
        rows = len(arrays[0])
        if self._sizes and (extra := self._sizes[bisect_left(self._sizes, rows)] - rows):
            arrays = [np.concatenate([a, np.zeros((extra, *a.shape[1:]), a.dtype)]) for a in arrays]
        results = self._function(*map(self._tensor, arrays, self._dtypes))
        outputs = {}
        for (name, spec), result in zip(self.outputs.items(), results, strict=True):
            array = result.numpy()[:rows] if self._sizes else np.asarray(result.numpy())
            outputs[name] = _decode(array) if spec.dtype == "str" else array
        return outputs


_decode = np.frompyfunc(bytes.decode, 1, 1)


def padded_sizes(max_batch: int) -> list[int]:
    sizes = [max_batch]
    while sizes[0] > _SIZE_RATIO:
        sizes.insert(0, -(-sizes[0] // _SIZE_RATIO))
    return sizes

"""LiteRT's kernels turn NaN into numbers, where TensorFlow's pass it on."""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from broker.wire.tensors import Array
from workers.models.model import Model


class FastWhileFinite(Model):
    """`exact` makes the model for batches with NaN or an infinity, when the first one comes."""

    def __init__(self, fast: Model, exact: Callable[[], Model]) -> None:
        self.inputs, self.outputs = fast.inputs, fast.outputs
        self.max_batch, self.runtime = fast.max_batch, fast.runtime
        self._fast, self._exact = fast, cache(exact)
        self._floats = [name for name, spec in fast.inputs.items() if "float" in spec.dtype]

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        for name in self._floats:
            if not np.isfinite(batch[name]).all():
                return self._exact().predict(batch)
        return self._fast.predict(batch)

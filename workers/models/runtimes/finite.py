"""Keeping NaN and infinities from a runtime that would turn them into numbers."""

from collections.abc import Callable, Mapping

import numpy as np

from broker.wire.tensors import Array
from workers.models.model import Model, predict_selected


class WhileFinite(Model):
    """`exact` makes the model for batches with NaN or an infinity, when the first one comes."""

    def __init__(self, fast: Model, exact: Callable[[], Model]) -> None:
        self.inputs, self.outputs, self.max_batch = fast.inputs, fast.outputs, fast.max_batch
        self.fast, self.exact, self.device = fast, exact, fast.device
        self._floats = [name for name, spec in fast.inputs.items() if "float" in spec.dtype]

    @property
    def runtime(self) -> str:  # type: ignore[override]
        return self.fast.runtime

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        return self._model_for(batch).predict(batch)

    def predict_selected(
        self, batch: dict[str, Array], places: Mapping[str, Array]
    ) -> Mapping[str, Array]:
        return predict_selected(self._model_for(batch), batch, places)

    def _model_for(self, batch: dict[str, Array]) -> Model:
        for name in self._floats:
            if not np.isfinite(batch[name]).all():
                return self.exact()
        return self.fast

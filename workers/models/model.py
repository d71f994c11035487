"""The one interface between the batcher and whatever computes."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from broker.wire.signature import TensorSpec
from broker.wire.tensors import Array
from workers.models.runtimes.gpus import usual_device

Predict = Callable[[dict[str, Array]], Mapping[str, Array]]


class Model:
    """Subclass this to serve anything: declare `inputs` and `outputs`, and write `predict`."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    sample: Mapping[str, Any] | None = None
    """One row of each input. It warms the model up, and the gateway's API page shows it."""
    max_batch: int = 64
    """The most rows that `predict` gets at once, unless `--max-batch` says otherwise."""
    batched: bool = True
    """False if a row's answer depends on other rows. `predict` then gets each request whole."""
    runtime: str = "python"
    """What computes it, as logs and `status` name it."""

    @cached_property
    def device(self) -> Any:
        """Where to compute, by `--device`: "cpu" or "cuda". A class may set its own.

        Unless it is "cpu", the worker reads and replies while `predict` runs.
        """
        return usual_device()

    def setup(self) -> None:
        """Load what `predict` needs. Each worker calls this once, before it reads requests."""

    def load(self, weights: dict[str, Array]) -> None:
        """Define it to serve published weights. Each version gets a new instance, after `setup`."""
        raise NotImplementedError

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        """Every output for the rows of `batch`. Arrays are (rows, ...), unless whole."""
        raise NotImplementedError

    def close(self) -> None:
        """Release what `setup` took. Called when a version is no longer served."""


def predict_selected(
    model: Model, batch: dict[str, Array], places: Mapping[str, Array]
) -> Mapping[str, Array]:
    """places: for some outputs, the flat indices of the only entries that are wanted.

    A runtime with a method of this name need not compute the others.
    """
    if own := getattr(model, "predict_selected", None):
        return own(batch, places)  # type: ignore[no-any-return]
    outputs = model.predict(batch)
    return {n: out.take(places[n]) if n in places else out for n, out in outputs.items()}

"""A request while a worker holds it, and the version that will answer it."""

import weakref
from collections.abc import Mapping

import msgspec

from broker.queues.replies import Delivery
from broker.queues.requests import SUSPECT_DELIVERY
from broker.registry.catalog import Version
from broker.wire.codec import Codec, Layout, Tensors
from broker.wire.errors import ModelError
from broker.wire.messages import Request
from broker.wire.selections import Selection
from broker.wire.signature import Signature
from broker.wire.tensors import OBJECTS, Array
from workers.models.model import Model, predict_selected
from workers.models.runtimes.graph import GraphModel
from workers.models.runtimes.options import RuntimeOptions


class Served:
    """A loaded version. Its model is closed when neither the cache nor any job refers to it."""

    def __init__(self, version: Version, model: Model, options: RuntimeOptions) -> None:
        self.version = version
        self.model = model
        weakref.finalize(self, model.close)
        graph = model if isinstance(model, GraphModel) else None
        self.signature = graph.signature if graph else version.manifest.signature
        self.codec = Codec(self.signature)
        self._predict = graph.predict_batch if graph else model.predict
        self.whole_outputs = graph.whole_outputs if graph else frozenset()
        self.why_alone = _why_alone(model, self.signature, options.batching)
        self.batched = self.why_alone is None
        # A padded model has tried --max-batch, and may have found it too large for the GPU.
        asked = None if getattr(model, "is_padded", False) else options.max_batch
        self.max_batch = (asked or model.max_batch) if self.batched else 1
        self.takes_any_rows = bool(graph) or not model.batched
        """Whether its inputs may be empty, or differ in their rows."""
        self.gives_objects = any(s.dtype in OBJECTS for s in self.signature.outputs.values())
        self.is_offloaded = str(model.device) != "cpu"
        """Whether the CPU is free for other work while it computes."""
        self.approximate: Served | None = None
        """The same version for `approximate` requests, which so have batches of their own."""

    def predict(self, batch: dict[str, Array], places: Mapping[str, Array]) -> Mapping[str, Array]:
        """places: for some outputs, the flat indices of the only entries that are wanted."""
        return predict_selected(self.model, batch, places) if places else self._predict(batch)


def _why_alone(model: Model, signature: Signature, batching: str) -> str | None:
    specs = (*signature.inputs.items(), *signature.outputs.items())
    if whole := next((f"{name!r} has no rows: it is {s}" for name, s in specs if s.whole), None):
        if batching == "on":
            raise ModelError(f"--batching on: {whole}; drop that option")
        return whole
    if batching != "auto":
        return "--batching is off" if batching == "off" else None
    if isinstance(model, GraphModel):
        return model.why_alone
    return None if model.batched else "its class says `batched = False`"


class Job(msgspec.Struct, eq=False, gc=False):
    """`served` is fixed on arrival, so that a swap never falls between a large request's rows.

    deadline: on `time.monotonic`'s clock.
    alone: it runs whole, as a batch of its own. rows: its layout's, or 1 if it is alone.
    taken: the rows given to batches so far. pieces: their outputs, if it takes several batches.
    failed: it has had its error, though a batch may still have some of its rows.
    """

    delivery: Delivery
    request: Request[msgspec.Raw]
    deadline: float
    served: Served
    inputs: Tensors
    layout: Layout
    select: dict[str, Selection]
    alone: bool
    rows: int
    taken: int = 0
    pieces: list[Tensors] | None = None
    failed: bool = False

    @property
    def rows_left(self) -> int:
        return self.rows - self.taken

    @property
    def is_suspect(self) -> bool:
        """Whether it may have killed the workers that held it before."""
        return self.delivery.deliveries >= SUSPECT_DELIVERY


Part = tuple[Job, int, int]
"""The rows of a job, from a start to an end, that are in one batch."""

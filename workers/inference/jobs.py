"""A request while a worker holds it, and the version that will answer it."""

import weakref
from dataclasses import dataclass, field

from broker.queues.requests import SUSPECT_DELIVERY, Delivery
from broker.registry.catalog import Version
from broker.wire.messages import Request
from broker.wire.tensors import Array
from workers.models.model import Model


class Served:
    """A loaded version. Its model is closed when neither the shelf nor any job refers to it."""

    def __init__(self, version: Version, model: Model, max_batch: int) -> None:
        self.version = version
        self.model = model
        self.max_batch = max_batch
        weakref.finalize(self, model.close)


@dataclass(slots=True, eq=False)
class Job:
    """`served` is fixed on arrival, so that a swap never falls between a large request's rows.

    deadline: on `time.monotonic`'s clock.
    taken: the rows given to batches so far. pieces: their outputs, if it takes several batches.
    """

    delivery: Delivery
    request: Request
    deadline: float
    served: Served
    taken: int = 0
    pieces: list[dict[str, Array]] = field(default_factory=list)

    @property
    def rows_left(self) -> int:
        return self.request.rows - self.taken

    @property
    def is_suspect(self) -> bool:
        """Whether it may have killed the workers that held it before."""
        return self.delivery.deliveries >= SUSPECT_DELIVERY

    def row_shapes(self) -> list[tuple[int, ...]]:
        return [array.shape[1:] for array in self.request.inputs.values()]


Part = tuple[Job, int, int]
"""The rows of a job, from a start to an end, that are in one batch."""

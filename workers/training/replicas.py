"""One batch over several GPUs.

Each takes a part of the rows. The weights and the optimizer stay on the first, which steps once on
the mean gradient: so any optimizer works, and a checkpoint is the same for any number of GPUs.
"""

import logging
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from workers.models.runtimes.backend import load_tensorflow
from workers.training.algorithm import Batch, Tensor

log = logging.getLogger(__name__)

LEAST_ROWS = 64
"""For each GPU. Fewer leave it idle, and make batch norm's statistics noisy."""

Gradients = tuple[dict[str, Tensor], dict[int, Tensor]]
"""The loss's terms, and a gradient for the place of each variable that it reaches."""


class Replicas:
    def __init__(self, rows: int) -> None:
        self._tf = tf = load_tensorflow()
        found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        self._devices = [device.name for device in found[: max(1, rows // LEAST_ROWS)]]
        count, self._rows = len(self._devices), rows
        self._parts = list(pairwise(rows * at // count for at in range(count + 1)))
        if len(found) > 1:
            all_of_them = f"; --batch-size {LEAST_ROWS * len(found)} would use all"
            more = all_of_them if count < len(found) else ""
            log.info("training on %d of %d %ss%s", count, len(found), found[0].device_type, more)
        if count > 1:
            adding = tf.distribute.ReductionToOneDevice()  # needs no NCCL, nor its shared memory
            self._strategy = tf.distribute.MirroredStrategy(self._devices, adding)

    def mean(self, gradients: Callable[[Batch], Gradients], batch: Batch) -> Gradients:
        """For a function that is being traced."""
        if len(self._devices) == 1:
            return gradients(batch)
        tf, strategy = self._tf, self._strategy

        def part_of(replica: Any) -> Any:
            start, end = self._parts[replica.replica_id_in_sync_group]
            rows = tf.nest.map_structure(lambda tensor: tensor[start:end], batch)
            return rows, tf.constant((end - start) / self._rows)

        def weighted(rows: Batch, share: Tensor) -> Any:
            return tf.nest.map_structure(lambda t: t * tf.cast(share, t.dtype), gradients(rows))

        each = strategy.run(
            weighted, strategy.experimental_distribute_values_from_function(part_of)
        )
        with tf.device(self._devices[0]):  # or the sums would be made on the CPU
            sums: Gradients = tf.nest.map_structure(lambda t: strategy.reduce("SUM", t, None), each)
        return sums

"""Sample inputs: a model's own, or made up to warm it and to compare two runtimes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from broker.connection.transport import Transport
from broker.registry.store import Registry
from broker.wire.errors import FleetError
from broker.wire.signature import TensorSpec
from broker.wire.tensors import NUMERIC, Array

_VARYING = 8  # the length made up for an axis of any length


def registered_sample(transport: Transport, model: str) -> dict[str, Any] | None:
    """The row that `current` declares, as JSON values with bytes in base64."""
    try:
        version = Registry(transport, model).catalog().resolve()
    except FleetError:  # an ACL may close the catalog to clients
        return None
    return version.manifest.architecture.get("sample")


def is_plain(specs: Mapping[str, TensorSpec]) -> bool:
    """Whether these are all numbers of a fixed shape."""
    return all(spec.size and spec.dtype in NUMERIC for spec in specs.values())


def sample_batch(inputs: Mapping[str, TensorSpec], rows: int) -> dict[str, Array]:
    """Distinct rows, with values from 0 to 1: fit for planes, masks and ids."""
    random = np.random.default_rng(0)
    batch: dict[str, Array] = {}
    for name, spec in inputs.items():
        shape = [_VARYING if size == -1 else size for size in spec.shape]
        values = random.random(shape if spec.whole else (rows, *shape))
        if spec.dtype in NUMERIC:
            batch[name] = np.asarray(values if "float" in spec.dtype else values < 0.3, spec.dtype)
        else:
            batch[name] = np.full(values.shape, "a" if spec.dtype == "str" else b"a", object)
    return batch

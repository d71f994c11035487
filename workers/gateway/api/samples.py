"""A request that works for each model: the sample that it declares, or else a made-up one."""

import math
from typing import Any

import numpy as np

from broker import ModelInfo, TensorSpec
from broker.connection.transport import Transport
from workers.gateway.api.kserve_tensors import DATATYPES
from workers.models.samples import registered_sample
from workers.values import from_json, to_json

_VARYING_LENGTH = 8
_MAX_VALUES = 1 << 20
_FILLERS = {"str": "Hello, world", "bytes": "SGVsbG8=", "bool": False}


def sample_row(transport: Transport, info: ModelInfo) -> dict[str, Any] | None:
    """One row of each input, or all of a whole one, as JSON values; None if too large to show."""
    if declared := registered_sample(transport, info.name):
        return {
            name: to_json(from_json(declared[name], spec.dtype, name), spec.dtype)
            for name, spec in info.inputs.items()
        }
    if sum(math.prod(_shape(spec)) for spec in info.inputs.values()) > _MAX_VALUES:
        return None
    return {
        name: np.full(_shape(spec), _FILLERS.get(spec.dtype, 0)).tolist()
        for name, spec in info.inputs.items()
    }


def _shape(spec: TensorSpec) -> list[int]:
    return [_VARYING_LENGTH if size == -1 else size for size in spec.shape]


def sample_requests(info: ModelInfo, row: dict[str, Any]) -> dict[str, Any]:
    """The row as a body for each of the routes that run a model."""
    return {
        "infer": {"inputs": [_tensor(name, spec, row[name]) for name, spec in info.inputs.items()]},
        "predict": {"model": info.name, **row},
        "batch_predict": {
            "model": info.name,
            "dataset": {"columns": list(row), "data": [list(row.values())]},
        },
    }


def _tensor(name: str, spec: TensorSpec, value: Any) -> dict[str, Any]:
    rows = np.array(value if spec.whole else [value], object)
    tensor = {"name": name, "datatype": DATATYPES[spec.dtype], "shape": rows.shape}
    coding = {"parameters": {"content_type": "base64"}} if spec.dtype == "bytes" else {}
    return {**tensor, **coding, "data": rows.ravel().tolist()}

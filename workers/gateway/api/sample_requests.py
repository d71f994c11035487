"""For the API page: bodies that a model's routes accept as they are."""

import math
from typing import Any

import numpy as np

from broker import BadRequest, ModelInfo, TensorSpec
from broker.connection.transport import Transport
from broker.wire.episodes import encode_episode
from workers.episode_json import from_document
from workers.gateway.api.kserve_tensors import DATATYPES
from workers.models.samples import registered_sample
from workers.values import from_json, to_json

_VARYING_LENGTH = 8
_MAX_VALUES = 1 << 20
_VALUE_BYTES = 16  # the most that a filler takes, as JSON or as a tensor
_FILLERS = {"str": "Hello, world", "bytes": "SGVsbG8=", "bool": False}
_EPISODE_ID = "api-page-sample"


def sample_requests(transport: Transport, info: ModelInfo, max_body: int) -> dict[str, Any]:
    """By route. One that no small body can satisfy is left out."""
    if (row := _row(transport, info, min(max_body, info.limits.max_message_bytes))) is None:
        return {}
    table = {"columns": list(row), "data": [list(row.values())]}
    bodies = {
        "infer": {"inputs": [_tensor(name, spec, row[name]) for name, spec in info.inputs.items()]},
        "predict": None if "model" in row else {"model": info.name, **row},
        "batch_predict": {"model": info.name, "dataset": table},
        "episodes": _episode(info, row),
    }
    return {route: body for route, body in bodies.items() if body}


def _row(transport: Transport, info: ModelInfo, limit: int) -> dict[str, Any] | None:
    """One row of each input, or all of a whole one, as JSON values; None if too large to show."""
    if declared := registered_sample(transport, info.name):
        return {
            name: to_json(from_json(declared[name], spec.dtype, name), spec.dtype)
            for name, spec in info.inputs.items()
        }
    values = sum(math.prod(_shape(spec)) for spec in info.inputs.values())
    if values > min(_MAX_VALUES, limit // _VALUE_BYTES):
        return None
    return {
        name: np.full(_shape(spec), _FILLERS.get(spec.dtype, 0)).tolist()
        for name, spec in info.inputs.items()
    }


def _shape(spec: TensorSpec) -> list[int]:
    return [_VARYING_LENGTH if size == -1 else size for size in spec.shape]


def _tensor(name: str, spec: TensorSpec, value: Any) -> dict[str, Any]:
    rows = np.array(value if spec.whole else [value], object)
    tensor = {"name": name, "datatype": DATATYPES[spec.dtype], "shape": rows.shape}
    coding = {"parameters": {"content_type": "base64"}} if spec.dtype == "bytes" else {}
    return {**tensor, **coding, "data": rows.ravel().tolist()}


def _episode(info: ModelInfo, row: dict[str, Any]) -> dict[str, Any] | None:
    """It does reach the trainer, so it teaches next to nothing: one drawn step with one legal
    move, under an id that counts once however often it is sent."""
    observed = {name: row[name] if s.whole else [row[name]] for name, s in info.inputs.items()}
    step = {"actions": [0], "returns": [0], "legal": {"rows": [[0]]}}
    document = {"id": _EPISODE_ID, "observations": observed, **step}
    try:
        encode_episode(_EPISODE_ID, from_document(document, info.signature), info.signature)
    except BadRequest:  # its inputs have no rows
        return None
    return document

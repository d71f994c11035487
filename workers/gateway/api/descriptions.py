"""A model as the protocol's metadata, and as Triton's model configuration."""

from typing import Any

from broker import ModelInfo, TensorSpec
from workers.gateway.api.kserve_tensors import DATATYPES

_PLATFORM = "plyfleet"
_MOST_ROWS = 1 << 16


def metadata(info: ModelInfo) -> dict[str, Any]:
    def described(name: str, spec: TensorSpec) -> dict[str, Any]:
        tensor = {"name": name, "datatype": DATATYPES[spec.dtype], "shape": _shape(spec)}
        return tensor | ({"any_rank": True} if spec.any_rank else {})

    return {
        "name": info.name,
        "versions": list(map(str, info.versions)),
        "platform": _PLATFORM,
        "inputs": [
            *(described(*item) for item in info.inputs.items()),
            *(described(*item) | {"optional": True} for item in info.optional.items()),
        ],
        "outputs": [described(*item) for item in info.outputs.items()],
        "labels": {label: str(number) for label, number in info.labels.items()},
    }


def configuration(info: ModelInfo, max_body: int) -> dict[str, Any]:
    """Where `max_batch_size` is not 0, every tensor has rows, and its `dims` leave them out."""

    def described(name: str, spec: TensorSpec) -> dict[str, Any]:
        kind = DATATYPES[spec.dtype].replace("BYTES", "STRING")
        return {"name": name, "data_type": f"TYPE_{kind}", "dims": _shape(spec)[bool(rows) :]}

    rows = _most_rows(info, min(max_body, info.limits.max_message_bytes))
    batching = {"preferred_batch_size": [min(info.limits.max_batch, rows)]}
    return {
        "name": info.name,
        "platform": _PLATFORM,
        "max_batch_size": rows,
        "input": [
            described(name, spec) | {"optional": name in info.optional}
            for name, spec in info.signature.accepted.items()
        ],
        "output": [described(*item) for item in info.outputs.items()],
        **({"dynamic_batching": batching} if rows and info.batched else {}),
    }


def _shape(spec: TensorSpec) -> list[int]:
    """The protocol has no shape for any rank."""
    return [-1] if spec.any_rank else [*spec.shape] if spec.whole else [-1, *spec.shape]


def _most_rows(info: ModelInfo, limit: int) -> int:
    """Clients send no more in one request, so it is what a message holds, and not a batch."""
    specs = [*info.signature.accepted.values(), *info.outputs.values()]
    if any(spec.whole for spec in specs) or not all(spec.shape for spec in info.inputs.values()):
        return 0  # Triton's tools cannot make an input whose rows have no axis
    return max(1, min(_MOST_ROWS, limit // (1 + sum(spec.row_bytes for spec in specs))))

"""Weights as safetensors, the form in which they are stored and travel."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from broker.wire.errors import ModelError
from broker.wire.tensors import Array
from workers.models.failures import blaming

RESIDUAL_NAME = "plyfleet_residual"
_ORDER = "plyfleet.order"

Shapes = Mapping[str, tuple[int, ...]]


def weights_of(keras_model: Any) -> bytes:
    arrays = {name: v.numpy() for name, v in variables_of(keras_model).items()}
    return pack({n: a.astype("f4") if a.dtype.name == "bfloat16" else a for n, a in arrays.items()})


def set_weights(keras_model: Any, weights: bytes) -> None:
    """Set every weight, or raise ModelError and set none."""
    arrays = unpack(weights, shapes_of(keras_model))
    for name, variable in variables_of(keras_model).items():
        variable.assign(arrays[name])


def variables_of(keras_model: Any) -> dict[str, Any]:
    if keras_model.name == RESIDUAL_NAME:
        return {"/".join(v.path.split("/")[-2:]): v for v in keras_model.weights}
    return by_position(keras_model.weights)


def by_position(weights: Iterable[Any]) -> dict[str, Any]:
    """For a user's graph, because Keras numbers its layers anew in each process."""
    return {f"{position:04d}": each for position, each in enumerate(weights)}


def shapes_of(keras_model: Any) -> Shapes:
    return {name: tuple(v.shape) for name, v in variables_of(keras_model).items()}


def layout_of(arrays: Mapping[str, Array]) -> str:
    """A digest of the names and shapes, by which weights are checked where no graph is at hand."""
    shapes = sorted((name, array.shape) for name, array in arrays.items())
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16]


def pack(arrays: Mapping[str, Array], metadata: dict[str, str] | None = None) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, metadata)


def pack_in_order(arrays: Mapping[str, Array], metadata: dict[str, str] | None = None) -> bytes:
    """For a user's code, which may go by position. The format itself sorts its names."""
    return pack(arrays, {**(metadata or {}), _ORDER: json.dumps(list(arrays))})


def _names(weights: bytes) -> list[str]:
    header = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")])
    order = json.loads((header.pop("__metadata__", None) or {}).get(_ORDER, "[]"))
    return order if sorted(order) == sorted(header) else sorted(header)


def _array(dtype: str, shape: list[int], data: bytes) -> Array:
    if dtype == "BF16":  # the upper half of a float32, which is how it is stored here
        return np.ndarray(shape, "<f4", np.frombuffer(data, "<u2").astype("<u4") << 16)
    kind = "?" if dtype == "BOOL" else f"<{dtype[0].lower()}{int(dtype[1:]) // 8}"
    return np.ndarray(shape, kind, data)


def unpack(weights: bytes, shapes: Shapes | None = None) -> dict[str, Array]:
    """The arrays in `weights`, if they are finite and have exactly these `shapes`."""
    with blaming("the weights are not valid safetensors"):
        views = dict(safetensors.deserialize(weights))  # type: ignore[no-untyped-call]
        arrays = {name: _array(**views[name]) for name in _names(weights)}
    for name in sorted({*arrays, *(shapes or ())}):
        found = arrays[name].shape if name in arrays else "nothing"
        if shapes is not None and found != (expected := shapes.get(name, "nothing")):
            raise ModelError(
                f"the weights do not fit the network: {name!r}: expected {expected}, got {found}"
            )
        if not np.isfinite(arrays[name]).all():
            raise ModelError(f"the weights hold NaN or infinity, in {name!r}")
    return arrays

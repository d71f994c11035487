"""What a training loop publishes, arrays or a file, as a checked manifest and weights."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.directory import Directory
from broker.registry.presence import stats_of
from broker.registry.stats import WorkerStats
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, brief
from broker.wire.tensors import NUMERIC, Array
from workers.models.failures import blaming
from workers.models.formats.files import describe_arrays, read_model_file
from workers.models.formats.weights import by_position, unpack
from workers.models.networks import OnnxNetwork, is_class_weights, needs_graph_file, network_of
from workers.models.runtimes.torch_tensors import from_torch, is_torch
from workers.models.sources.source import adopt

Published = Mapping[str, Any] | str | os.PathLike[str]


def read_published(published: Published, registry: Registry) -> tuple[Manifest, bytes]:
    """The registry's next version. Raises `BadRequest`, and changes nothing, if it cannot be."""
    catalog = registry.find()
    if isinstance(published, str | os.PathLike):
        manifest, weights = read_model_file(os.fspath(published), catalog)
    else:
        arrays, head = _as_arrays(published), catalog.line[0].manifest if catalog else None
        if head and needs_graph_file(head) and not all(map(str.isdecimal, arrays)):
            arrays = by_position(arrays.values())
        with blaming(f"cannot publish these weights for {registry.model!r}", BadRequest):
            manifest, weights = describe_arrays(arrays, head)
            unpack(weights)
        manifest = adopt(manifest, catalog, named=True)
    if catalog:
        catalog.check_signature(manifest.signature, registry.model)
        if is_class_weights(manifest):
            _check_shapes(manifest, weights, catalog, registry)
    return manifest, weights


def arrays_of(manifest: Manifest, weights: bytes) -> dict[str, Array]:
    """A version's weights by name, as a loop may change them. Code has none."""
    if isinstance(network_of(manifest), OnnxNetwork):
        import onnx

        tensors = onnx.load_from_string(weights).graph.initializer
        return {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors}
    return {name: array.copy() for name, array in unpack(weights).items()} if weights else {}


def _as_arrays(published: object) -> dict[str, Array]:
    if not isinstance(published, Mapping) or not published:
        raise BadRequest(
            "expected {name: array}, such as a state_dict(), or the path of a .onnx, .safetensors "
            f"or .keras file; got {'no arrays' if published == {} else brief(published)}"
        )
    arrays = {}
    for name, value in published.items():
        if not isinstance(name, str) or name == "__metadata__":
            raise BadRequest(f"{brief(name)} cannot name weights; use text")
        if isinstance(value, Mapping):
            raise BadRequest(f"weights[{name!r}] is a dict; flatten it to one array for each name")
        with blaming(f"weights[{name!r}] is not an array", BadRequest):
            arrays[name] = _as_array(value)
    return arrays


def _as_array(value: Any) -> Array:
    array = from_torch(value) if is_torch(value) else np.asarray(value)
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.name not in NUMERIC:
        raise BadRequest(f"expected booleans, integers or floats, got {array.dtype}")
    return array


def _check_shapes(manifest: Manifest, weights: bytes, catalog: Catalog, registry: Registry) -> None:
    model = _last_good(catalog, registry)
    layout = model.manifest.architecture.get("layout")
    if is_class_weights(model.manifest) and layout != manifest.architecture["layout"]:
        shapes = {name: array.shape for name, array in unpack(registry.weights(model)).items()}
        with blaming(
            f"a run's weights keep the names and shapes of version {model.number}, so another "
            "network needs another name or `up --fresh`",
            BadRequest,
        ):
            unpack(weights, shapes)


def _last_good(catalog: Catalog, registry: Registry) -> Version:
    """The head, unless a worker has refused it: a mistake must not bar its own correction."""
    members = Directory(registry.transport).members(registry.model)
    for worker in stats_of(members, WorkerStats).values():
        if worker.error and (served := catalog.with_digest(worker.digest or "")):
            return served
    return catalog.line[0]

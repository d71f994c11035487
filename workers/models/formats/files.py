"""Versions as files: in, for `publish` and `--from`, and out, for `export`."""

from collections.abc import Sequence
from pathlib import Path

import safetensors
from ai_edge_litert import schema_py_generated as schema

from broker.registry.catalog import Catalog, Manifest, Version
from broker.wire.errors import BadRequest
from workers.models.failures import blaming
from workers.models.formats import graphs
from workers.models.formats.keras_file import UNZIPPED, read_keras, write_keras, zip_folder
from workers.models.formats.stamps import STAMP_NAME, read_stamp, write_stamp
from workers.models.formats.weights import pack, set_weights, unpack
from workers.models.resnet import residual
from workers.models.resnet.residual_litert import load_residual, serialize
from workers.models.runtimes.conversion import Conversions
from workers.models.sources.source import Source, adopt
from workers.models.sources.specs import FILE_SUFFIXES, KERAS_SUFFIXES, parse_outputs
from workers.process.durable import write_atomically

_KERAS_SUFFIXES = (".keras", ".safetensors", ".tflite")
_SUFFIXES = {residual.KIND: _KERAS_SUFFIXES, graphs.KIND: _KERAS_SUFFIXES, "onnx": (".onnx",)}


def read_model_file(
    path: str | Path, catalog: Catalog | None = None, outputs: str | Sequence[str] | None = None
) -> tuple[Manifest, bytes]:
    """A file's manifest and weights, checked, as a version of the catalog's model."""
    path, names = Path(path).expanduser(), parse_outputs(outputs)
    unzipped = (path / UNZIPPED[0]).is_file()
    if path.suffix not in (*FILE_SUFFIXES, ".safetensors") and not unzipped:
        raise BadRequest(
            f"{path} is not a .keras, .h5, .safetensors or .onnx file; a class or a SavedModel "
            "comes with its worker, as --model NAME=SOURCE"
        )
    if not (unzipped or path.is_file()):
        raise BadRequest(f"there is no file {path}")
    if path.suffix == ".onnx":
        from workers.models.runtimes.onnx import (
            read_onnx,  # outside `blaming`: its extra may be missing
        )

    with blaming(f"cannot use {path}", BadRequest):
        if unzipped or path.suffix in KERAS_SUFFIXES:
            manifest, weights = read_keras(
                zip_folder(path) if unzipped else path.read_bytes(), names
            )
        elif path.suffix == ".onnx":
            manifest, weights = read_onnx(path.read_bytes(), names)
        else:
            manifest, weights = _read_safetensors(path, catalog)
    return adopt(manifest, catalog, named=bool(names)), weights


def _read_safetensors(path: Path, catalog: Catalog | None) -> tuple[Manifest, bytes]:
    """Weights from elsewhere carry no stamp, and are taken to fit the head's graph."""
    with safetensors.safe_open(path, "numpy") as file:
        stamp = (file.metadata() or {}).get(STAMP_NAME)
    manifest = read_stamp(stamp) if stamp else catalog.line[0].manifest if catalog else None
    if manifest is None or manifest.architecture["kind"] not in (residual.KIND, graphs.KIND):
        raise BadRequest("it holds only weights, and the model has no Keras graph for them")
    return manifest, pack(graphs.fitting_arrays(manifest, path.read_bytes()))


def export(
    version: Version, weights: bytes, path: str | Path, source: Source | None = None
) -> None:
    """Write a version in the format of the path's suffix. A user's graph comes from `source`."""
    path, manifest = Path(path).expanduser(), version.manifest
    suffixes = _SUFFIXES.get(manifest.architecture["kind"])
    if suffixes is None:
        raise BadRequest(f"version {version.number} is code that comes with its worker, not a file")
    if path.suffix not in suffixes:
        raise BadRequest(f"version {version.number} exports as {', '.join(suffixes)}, not {path}")
    if not path.parent.is_dir():
        raise BadRequest(f"there is no folder {path.parent}")
    graph = source.graph_file(manifest) if source else None
    with blaming(f"cannot export version {version.number} as {path}", BadRequest):
        write_atomically(path, _encode(manifest, weights, path.suffix, graph))


def _encode(manifest: Manifest, weights: bytes, suffix: str, graph: bytes | None) -> bytes:
    if suffix == ".onnx":
        return weights
    if suffix == ".safetensors":
        return pack(unpack(weights), {STAMP_NAME: write_stamp(manifest)})
    if suffix == ".keras":
        model = graphs.build_graph(manifest, graph)
        set_weights(model, weights)
        return write_keras(model, manifest)
    if manifest.architecture["kind"] == residual.KIND:
        network = residual.Residual.from_json(manifest.architecture)
        content = load_residual(network, unpack(weights, network.shapes())).content
    else:
        content = Conversions().convert(manifest, weights, graph)
    converted = schema.ModelT.InitFromPackedBuf(content)
    converted.description = write_stamp(manifest)
    return serialize(converted)

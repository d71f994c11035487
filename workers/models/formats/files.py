"""Versions as files: in, for `publish` and `--from`, and out, for `export`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import safetensors

from broker.registry.catalog import Catalog, Manifest, Version
from broker.wire.errors import BadRequest
from broker.wire.tensors import Array
from workers.models.failures import blaming
from workers.models.formats.keras_file import UNZIPPED, read_keras, zip_folder
from workers.models.formats.stamps import STAMP_NAME, read_stamp
from workers.models.formats.weights import layout_of, pack, pack_in_order, unpack
from workers.models.networks import (
    ClassWeights,
    is_trainable,
    needs_graph_file,
    network_of,
    takes_class_weights,
)
from workers.models.sources.source import Source, adopt
from workers.models.sources.specs import FILE_SUFFIXES, KERAS_SUFFIXES, parse_outputs
from workers.process.durable import write_atomically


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
    with blaming(f"cannot use {path}", BadRequest):
        if unzipped or path.suffix in KERAS_SUFFIXES:
            manifest, weights = read_keras(
                zip_folder(path) if unzipped else path.read_bytes(), names
            )
        elif path.suffix == ".onnx":
            from workers.models.formats.onnx_file import read_as_one_file
            from workers.models.runtimes.onnx import read_onnx

            manifest, weights = read_onnx(read_as_one_file(path), names)
        else:
            manifest, weights = _read_safetensors(path, catalog)
    return adopt(manifest, catalog, named=bool(names)), weights


def graph_in(path: str | Path, manifest: Manifest) -> bytes | None:
    """What must be kept of a file that `read_model_file` has read, since Redis takes no graph."""
    path = Path(path).expanduser()
    if path.suffix == ".safetensors" or not needs_graph_file(manifest):
        return None
    return zip_folder(path) if path.is_dir() else path.read_bytes()


def _read_safetensors(path: Path, catalog: Catalog | None) -> tuple[Manifest, bytes]:
    """Weights from elsewhere carry no stamp, and are taken to fit the head's graph."""
    with safetensors.safe_open(path, "numpy") as file:
        stamp = (file.metadata() or {}).get(STAMP_NAME)
    manifest = read_stamp(stamp) if stamp else catalog.line[0].manifest if catalog else None
    return describe_arrays(unpack(path.read_bytes()), manifest)


def describe_arrays(arrays: Mapping[str, Array], like: Manifest | None) -> tuple[Manifest, bytes]:
    """As other weights for the network of `like`."""
    if like and is_trainable(like):
        network_of(like, weights := pack(arrays)).check()
        return like, weights
    if not (like and takes_class_weights(like)):
        raise BadRequest(
            "it holds only weights, and the model is neither a Keras network nor a class that "
            "defines load(self, weights); start its worker with one of these first"
        )
    sample = {name: row for name, row in like.architecture.items() if name == "sample"}
    architecture = {"kind": ClassWeights.kind, "layout": layout_of(arrays), **sample}
    return replace(like, architecture=architecture), pack_in_order(arrays)


def export(
    version: Version, weights: bytes, path: str | Path, source: Source | None = None
) -> None:
    """Write a version in the format of the path's suffix. A user's graph comes from `source`."""
    path = Path(path).expanduser()
    network = network_of(version.manifest, weights, source.graph_file if source else lambda _: None)
    if not (suffixes := network.suffixes):
        raise BadRequest(f"version {version.number} is code that comes with its worker, not a file")
    if path.suffix not in suffixes:
        raise BadRequest(f"version {version.number} exports as {', '.join(suffixes)}, not {path}")
    if not path.parent.is_dir():
        raise BadRequest(f"there is no folder {path.parent}")
    with blaming(f"cannot export version {version.number} as {path}", BadRequest):
        write_atomically(path, network.export(path.suffix))

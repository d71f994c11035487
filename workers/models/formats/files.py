"""Versions as files: in, for `publish` and `--from`, and out, for `export`."""

from collections.abc import Sequence
from pathlib import Path

import safetensors

from broker.registry.catalog import Catalog, Manifest, Version
from broker.wire.errors import BadRequest
from workers.models.failures import blaming
from workers.models.formats.keras_file import UNZIPPED, read_keras, zip_folder
from workers.models.formats.stamps import STAMP_NAME, read_stamp
from workers.models.formats.weights import pack, unpack
from workers.models.networks import (
    is_trainable,
    network_of,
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
            from workers.models.runtimes.onnx import read_onnx

            manifest, weights = read_onnx(path.read_bytes(), names)
        else:
            manifest, weights = _read_safetensors(path, catalog)
    return adopt(manifest, catalog, named=bool(names)), weights


def _read_safetensors(path: Path, catalog: Catalog | None) -> tuple[Manifest, bytes]:
    """Weights from elsewhere carry no stamp, and are taken to fit the head's graph."""
    with safetensors.safe_open(path, "numpy") as file:
        stamp = (file.metadata() or {}).get(STAMP_NAME)
    manifest = read_stamp(stamp) if stamp else catalog.line[0].manifest if catalog else None
    if manifest is None or not is_trainable(manifest):
        raise BadRequest("it holds only weights, and the model has no Keras graph for them")
    network_of(manifest, weights := path.read_bytes()).check()
    return manifest, pack(unpack(weights))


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

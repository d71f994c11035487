"""Reading and writing Keras's files: .keras, its unzipped folder, and .h5."""

import io
import tempfile
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from broker.registry.catalog import Manifest
from broker.wire.errors import ModelError
from workers.models.formats import graphs
from workers.models.formats.keras_function import find_function
from workers.models.formats.stamps import STAMP_NAME, read_stamp, write_stamp
from workers.models.formats.weights import layout_of, unpack, weights_of
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_keras import build_keras, measure
from workers.models.softmax import softmax_to_store

UNZIPPED = ("model.weights.h5", "config.json", "metadata.json", "assets/*/**/*")
"""The parts of a Keras folder. The Hub's picture of it lies straight in `assets`."""


def read_keras(file: bytes, outputs: Sequence[str] | None) -> tuple[Manifest, bytes]:
    """The manifest and the weights. A built-in network is recognised, wherever it was saved."""
    stamp = None if file.startswith(graphs.HDF5) else _stamp_of(file)
    game = stamp.game if stamp else None
    model = graphs.load_graph(file)
    weights = weights_of(model)
    layout = layout_of(unpack(weights))
    stamped = list(stamp.signature.outputs) if stamp else None
    signature = graphs.signature_of(model, outputs or stamped)
    if (network := _as_residual(model)) and network.signature == signature:
        return network.manifest(game), weights
    architecture = {
        "kind": graphs.KIND,
        "graph": graphs.graph_digest(model, file),
        "layout": layout,
    }
    softmax = softmax_to_store(signature, partial(graphs.call_by_name, model, signature))
    planes = stamp.planes if stamp else "auto"
    return Manifest(signature, architecture, game, softmax=softmax, planes=planes), weights


def read_function(reference: str, outputs: Sequence[str] | None) -> tuple[Manifest, bytes]:
    """Its graph is known by its weights' shapes alone, so that they outlive edits to the code."""
    model = graphs.load_graph(reference)
    layout = layout_of(unpack(weights := weights_of(model)))
    built = {"graph": f"function {layout}", "function": find_function(reference).digest}
    architecture = {"kind": graphs.KIND, "layout": layout, **built}
    return Manifest(graphs.signature_of(model, outputs), architecture, planes="auto"), weights


def _stamp_of(file: bytes) -> Manifest | None:
    if not zipfile.is_zipfile(io.BytesIO(file)):
        raise ModelError("it is not a .keras archive or an .h5 file; save it with Keras 3")
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return read_stamp(archive.read(STAMP_NAME)) if STAMP_NAME in archive.namelist() else None


def zip_folder(folder: Path) -> bytes:
    """The .keras file of a model that was saved unzipped, as it is for the Hub."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(path for part in UNZIPPED for path in folder.glob(part)):
            if path.is_file():  # with no date, so that equal folders give equal files
                name = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                archive.writestr(name, path.read_bytes())
    return content.getvalue()


def _as_residual(model: Any) -> Residual | None:
    network = measure(model)
    if network and graphs.graph_digest(build_keras(network)) == graphs.graph_digest(model):
        return network
    return None


def write_keras(model: Any, manifest: Manifest) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        model.save(path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(STAMP_NAME, write_stamp(manifest))
        return path.read_bytes()

"""LiteRT's files, and running any exported file with no Redis. A .tflite needs only LiteRT."""

from pathlib import Path
from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from broker.registry.catalog import Manifest, Version
from broker.wire.errors import BadRequest
from workers.models.failures import blaming
from workers.models.formats.stamps import read_stamp, write_stamp
from workers.models.formats.tflite import serialize
from workers.models.model import Model
from workers.models.runtimes.litert import LiteRTModel
from workers.models.runtimes.options import RuntimeOptions


class Exported(NamedTuple):
    """A file's model, ready to predict, and what the file says of it."""

    model: Model
    manifest: Manifest


def with_stamp(content: bytes, manifest: Manifest) -> bytes:
    """As the .tflite file that `load_exported` and LiteRT's signature runner take."""
    converted = schema.ModelT.InitFromPackedBuf(content)
    converted.description = write_stamp(manifest)
    graph, signature = converted.subgraphs[0], manifest.signature
    inputs, outputs = (
        [schema.TensorMapT(name, int(index)) for name, index in zip(specs, indices, strict=True)]
        for specs, indices in ((signature.inputs, graph.inputs), (signature.outputs, graph.outputs))
    )
    converted.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serving_default", 0)]
    return serialize(converted)


def load_exported(path: str | Path, threads: int = 1) -> Exported:
    path = Path(path).expanduser()
    if not path.is_file():
        raise BadRequest(f"there is no file {path}")
    if path.suffix != ".tflite":
        return _load_publishable(path, threads)
    with blaming(f"cannot load {path}", BadRequest):
        content = path.read_bytes()
        is_litert = schema.Model.ModelBufferHasIdentifier(content, 0)
        stamp = schema.Model.GetRootAs(content).Description() if is_litert else None
        if not stamp or not stamp.startswith(b"{"):
            raise BadRequest("it was not written by `plyfleet export`")
        manifest = read_stamp(stamp)
        model = LiteRTModel(content, manifest.signature, threads)
    return Exported(model, manifest)


def _load_publishable(path: Path, threads: int) -> Exported:
    from workers.models.formats.files import read_model_file
    from workers.models.networks import network_of
    from workers.models.sources.specs import ModelSpec
    from workers.models.sources.stored import FileSource

    manifest, weights = read_model_file(path)
    if path.suffix == ".safetensors" and not network_of(manifest).is_whole:
        raise BadRequest(
            f"{path} holds only weights, for a network of your own; publish it under a label, "
            "and name it as MODEL@LABEL"
        )
    spec, options = ModelSpec("exported", str(path)), RuntimeOptions(threads=threads)
    source = FileSource(spec, options, path.read_bytes(), path.suffix)
    try:
        model = source.load(Version(0, "", manifest, len(weights), 0), weights)
    finally:
        source.close()
    return Exported(model, manifest)

"""What an ONNX file takes and gives, and where it keeps its weights."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

from onnx import TensorProto, helper, load_model, load_model_from_string

from broker.registry.catalog import Manifest
from broker.wire.errors import ModelError, brief
from broker.wire.signature import Signature, TensorSpec
from workers.models.formats.stamps import STAMP_NAME, read_stamp, write_stamp
from workers.models.rows.onnx_graph import shape_of
from workers.models.runtimes.graph import spec_of
from workers.models.sources.specs import name_outputs

OPSET = 15
"""Of the files that are written: old enough for engines' and browsers' runtimes."""
_DEFAULTS_SINCE = 4  # the version of the format from which a caller may override an initializer


def signature_of(model: Any, outputs: Sequence[str] | None) -> Signature:
    graph = model.graph
    if not graph.output:
        raise ModelError("it is not an ONNX model with outputs")
    defaults = {tensor.name for tensor in graph.initializer}
    inputs, optional = {}, {}
    specs: dict[str, TensorSpec] = {}
    for value in graph.input:
        if value.type.HasField("optional_type"):
            optional[value.name] = _whole(value.name, value.type.optional_type.elem_type)
        elif value.name not in defaults:
            inputs[value.name] = _spec(value.name, value.type)
        elif model.ir_version >= _DEFAULTS_SINCE and _dtype(value.type) != "bfloat16":
            optional[value.name] = _whole(value.name, value.type)
    for value in graph.output:
        if value.type.sequence_type.elem_type.HasField("map_type"):
            specs |= _table(graph, value)
        else:
            specs[value.name] = _spec(value.name, value.type)
    names = name_outputs(list(specs), outputs)
    return Signature(inputs, dict(zip(names, specs.values(), strict=True)), optional)


def _dtype(kind: Any) -> str:
    if not kind.HasField("tensor_type"):
        return str(kind.WhichOneof("value")).removesuffix("_type")
    dtype = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
    return "str" if dtype.kind == "O" else str(dtype.name)


def _spec(name: str, kind: Any) -> TensorSpec:
    return spec_of(name, _dtype(kind), shape_of(kind))


def _whole(name: str, kind: Any) -> TensorSpec:
    spec = _spec(name, kind)
    return spec if spec.whole else TensorSpec(spec.dtype, tuple(shape_of(kind) or ()), whole=True)


def _table(graph: Any, value: Any) -> dict[str, TensorSpec]:
    """scikit-learn's probabilities, a map for each row, as its values and its keys."""
    entry = value.type.sequence_type.elem_type.map_type
    makers = [n for n in graph.node if n.op_type == "ZipMap" and value.name in n.output]
    widths = [len({*a.strings, *a.ints}) for node in makers for a in node.attribute]
    shape = (max(widths, default=-1),)
    return {
        value.name: TensorSpec(_dtype(entry.value_type), shape),
        f"{value.name}_keys": TensorSpec(
            "str" if entry.key_type == TensorProto.STRING else "int64", shape
        ),
    }


def with_stamp(content: bytes, manifest: Manifest) -> bytes:
    model = load_model_from_string(content)
    others = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(model, others | {STAMP_NAME: write_stamp(manifest)})
    return bytes(model.SerializeToString())


def stamp_of(content: bytes) -> Manifest | None:
    entries = load_model_from_string(content).metadata_props
    return next((read_stamp(entry.value) for entry in entries if entry.key == STAMP_NAME), None)


def read_as_one_file(path: Path) -> bytes:
    """With any weights that lie beside it, which is where PyTorch puts them."""
    content = path.read_bytes()
    return bytes(load_model(path).SerializeToString()) if external_files(content) else content


def external_files(content: bytes) -> list[str]:
    """The files beside it that an ONNX file keeps weights in. A self-contained one has none."""
    names = sorted(set(locations(load_model_from_string(content))))
    for name in names:
        if PurePath(name).is_absolute() or ".." in PurePath(name).parts:
            raise ModelError(f"its weights must lie in its own folder, and it names {brief(name)}")
    return names


def locations(message: Any) -> Iterator[str]:
    if isinstance(message, TensorProto):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from locations(child)

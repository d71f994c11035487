"""Keras models seen from outside: their signature, their identity, and how to call them."""

import hashlib
import io
import json
import re
import tempfile
import traceback
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from broker.wire.errors import ModelError
from broker.wire.signature import Signature, TensorSpec
from workers.models.formats.keras_function import build_graph
from workers.models.runtimes.backend import load_keras, load_tensorflow
from workers.models.sources.specs import name_outputs

KIND = "keras"
HDF5 = b"\x89HDF"
"""How an .h5 file begins."""
_MENTIONS = ("name", "keras_history", "input_layers", "output_layers")
_DTYPES = ("float16", "bfloat16", "float32", "float64", "mixed_float16", "mixed_bfloat16")
# Parts of a layer's configuration that do not change what it computes with given weights.
_INCIDENTAL = re.compile(
    r"shared_object_id|compile_config|build_config|module|trainable|seed|.*_(initializer|regularizer)"
)


GraphSource = bytes | str
"""A .keras file's content, or the function that builds the model, as typed. Never from Redis."""


def load_graph(source: GraphSource) -> Any:
    model = build_graph(source) if isinstance(source, str) else _load_file(source)
    if not getattr(model, "inputs", None):
        raise ModelError(
            "the model declares no inputs; build it from keras.Input, as in "
            "keras.Model(x := keras.Input(shape), model(x))"
        )
    for layer in model._flatten_layers():
        if getattr(layer, "stateful", False):
            raise ModelError(
                f"its layer {layer.name!r} keeps state between calls, which would pass from one "
                "caller to the next; build it with stateful=False, and to carry a state, make it "
                "an input and an output with initial_state and return_state"
            )
        # cuDNN's LSTM and GRU refuse most masks and XLA, and hide that their rows are independent.
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False
        if hasattr(layer, "lookup_table") and not layer.lookup_table.size():
            raise ModelError(
                f"its layer {layer.name!r} has no vocabulary, which Keras may omit from a folder "
                'or an .h5 file; adapt it, and save the model with model.save("net.keras")'
            )
    return model


def _load_file(file: bytes) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".h5" if file.startswith(HDF5) else ".keras") as copy:
        Path(copy.name).write_bytes(file)
        try:
            return load_keras().saving.load_model(copy.name, compile=False, safe_mode=True)
        except (TypeError, ValueError) as error:
            raise _explained(error) from error


def _explained(error: Exception) -> Exception:
    """Keras blames the whole model, and advises options that no safe loader has."""
    said = "".join(traceback.format_exception(error))
    cure = "name a function that builds or loads the model, with --model NAME=file.py:function"
    if "safe_mode=False" in said or "enable_unsafe_deserialization" in said:
        return ModelError(f"it holds Python code, as a Lambda layer does, which is not run; {cure}")
    if missing := re.search(r"(?:Could not locate \w+|Unknown \w+:) '(\w+)'", said):
        return ModelError(f"it needs {missing[1]!r}, which is no part of Keras 3; {cure}")
    if "No model config found" in said:
        return ModelError(
            'it holds only weights; save the whole model with model.save("net.keras")'
        )
    return error


def call(model: Any, inputs: Sequence[Any], training: bool = False) -> list[Any]:
    """The outputs for `inputs`, both flat and in the signature's order."""
    tree = load_keras().tree
    structure = getattr(model, "_functional", model).input  # a Sequential has an inner model
    flat = tree.flatten(model(tree.pack_sequence_as(structure, list(inputs)), training=training))
    return list(flat)


def call_by_name(
    model: Any, signature: Signature, batch: Mapping[str, Any], training: bool = False
) -> dict[str, Any]:
    inputs = [load_keras().ops.convert_to_tensor(batch[name]) for name in signature.inputs]
    return dict(zip(signature.outputs, call(model, inputs, training), strict=True))


def signature_of(model: Any, outputs: Sequence[str] | None) -> Signature:
    graph = getattr(model, "_functional", model)
    input_names = _names(graph.input, model.inputs, "input")
    output_names = name_outputs(_names(graph.output, model.outputs, "output"), outputs)
    rows = {None, *(tensor.shape[0] for tensor in model.inputs if tensor.shape)}
    inputs = _specs(input_names, model.inputs, rows)
    return Signature(inputs, _specs(output_names, model.outputs, rows))


def tensor_specs(inputs: Mapping[str, TensorSpec]) -> list[Any]:
    tf = load_tensorflow()
    return [
        tf.TensorSpec(
            [None if size == -1 else size for size in (-1, *spec.shape)[spec.whole :]],
            tf.string if spec.dtype in ("str", "bytes") else spec.dtype,
        )
        for spec in inputs.values()
    ]


def graph_digest(model: Any, file: bytes | None = None) -> str:
    """Equal for two models exactly when one's weights can stand in for the other's."""
    keras = load_keras()
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(model), default=str))
    digest = hashlib.sha256(json.dumps(_anonymous(config), sort_keys=True).encode())
    # A Normalization layer's statistics and a vocabulary are fixed when the graph is built.
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            digest.update(b"".join(variable.numpy().tobytes() for variable in layer.weights))
    if file and not file.startswith(HDF5):
        with zipfile.ZipFile(io.BytesIO(file)) as archive:
            for name in sorted(n for n in archive.namelist() if n.startswith("assets/")):
                digest.update(archive.read(name))
    return digest.hexdigest()


def _anonymous(config: Any) -> Any:
    """`config` with each layer's name replaced by its place, wherever it is mentioned."""
    places: dict[str, int] = {}

    def visit(node: Any, key: str = "") -> Any:
        if isinstance(node, dict):
            return {k: visit(node[k], k) for k in sorted(node) if not _INCIDENTAL.fullmatch(k)}
        if isinstance(node, list):
            return [visit(item, key) for item in node]
        if isinstance(node, str) and key in _MENTIONS:
            return node if node in _DTYPES else places.setdefault(node, len(places))
        return node

    return visit(config)


def _names(structure: Any, tensors: Sequence[Any], side: str) -> list[str]:
    """Names that the author chose. Those that Keras made up differ from save to save."""
    if isinstance(structure, dict) and len(structure) == len(tensors):
        return [str(path[0]) for path, _ in load_keras().tree.flatten_with_path(structure)]
    makers = [tensor._keras_history.operation for tensor in tensors]
    names = [maker.name for maker in makers]
    return [
        f"{side}_{place}" if _made_up(maker) or names.count(maker.name) > 1 else maker.name
        for place, maker in enumerate(makers)
    ]


def _made_up(maker: Any) -> bool:
    letters = re.sub(r"_\d+$", "", maker.name).replace("_", "")
    return letters == type(maker).__name__.lower()


def _specs(names: Sequence[str], tensors: Sequence[Any], rows: set[Any]) -> dict[str, TensorSpec]:
    """`rows` are the lengths that Keras may give the batch."""
    dtypes, specs = {"string": "str", "bfloat16": "float32"}, {}
    for name, tensor in zip(names, tensors, strict=True):
        whole = not tensor.shape or tensor.shape[0] not in rows
        dtype, shape = dtypes.get(tensor.dtype, tensor.dtype), tensor.shape[not whole :]
        specs[name] = TensorSpec(dtype, tuple(shape), whole=whole)
    return specs

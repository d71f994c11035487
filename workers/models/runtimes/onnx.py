"""ONNX files, run by onnxruntime."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, load_model_from_string

from broker.registry.catalog import Manifest
from broker.wire.errors import BadRequest, ModelError
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import Array
from workers.models.model import Model
from workers.models.runtimes.checked import CheckedModel
from workers.models.runtimes.options import RuntimeOptions
from workers.models.samples import sample_row
from workers.models.sources.specs import name_outputs

KIND = "onnx"
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_ONLY_FATAL = 4  # its errors reach us as exceptions too


def describe_onnx(content: bytes, outputs: Sequence[str] | None) -> Manifest:
    graph = load_model_from_string(content).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: _spec(value) for value in graph.input if value.name not in constants}
    if not inputs or not graph.output:
        raise ModelError("it is not an ONNX model with inputs and outputs")
    names = name_outputs([value.name for value in graph.output], outputs)
    specs = dict(zip(names, map(_spec, graph.output), strict=True))
    return Manifest(Signature(inputs, specs), {"kind": KIND})


def read_onnx(content: bytes, outputs: Sequence[str] | None) -> tuple[Manifest, bytes]:
    """A file's manifest and weights, once it is known to load."""
    manifest = describe_onnx(content, outputs)
    CheckedModel(OnnxModel(content, manifest.signature, RuntimeOptions(device="cpu"))).setup()
    return manifest, content


def external_files(content: bytes) -> list[str]:
    """The files beside it that an ONNX file keeps weights in. A self-contained one has none."""
    return sorted(set(_locations(load_model_from_string(content))))


def _locations(message: Any) -> Iterator[str]:
    if isinstance(message, TensorProto):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(child)


def _spec(value: Any) -> TensorSpec:
    tensor = value.type.tensor_type
    sizes = [max(0, dim.dim_value) or -1 for dim in tensor.shape.dim]
    if not sizes or sizes[0] > 1:
        raise ModelError(
            f"{value.name!r} must be a tensor whose first axis is the batch, and has shape "
            f"{tuple(sizes)}; export it with that axis dynamic"
        )
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return TensorSpec("str" if dtype.kind == "O" else dtype.name, tuple(sizes[1:]))


class OnnxModel(Model):
    """`file` is a self-contained file's bytes, or the path of one that has others beside it."""

    def __init__(self, file: bytes | Path, signature: Signature, options: RuntimeOptions) -> None:
        if isinstance(file, bytes) and external_files(file):  # never open a path from Redis
            raise ModelError(
                "its weights lie in other files, so it cannot travel through Redis; save it as "
                "one file, or start workers with --model NAME=FILE.onnx"
            )
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.thread_count
        settings.log_severity_level = _ONLY_FATAL
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(file, settings, _providers(options.device))
        on_gpu = _CUDA in self._session.get_providers()
        if options.device == "gpu" and not on_gpu:
            raise BadRequest("--device gpu: onnxruntime cannot use a GPU; it needs onnxruntime-gpu")
        self.runtime = "onnxruntime+cuda" if on_gpu else "onnxruntime"
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self.sample = sample_row(self.inputs)
        self._one_by_one = any(value.shape[0] == 1 for value in self._session.get_inputs())

    def predict(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        if self._one_by_one:
            rows = range(len(next(iter(batch.values()))))
            feeds = ({name: array[i : i + 1] for name, array in batch.items()} for i in rows)
            parts = [self._session.run(None, feed) for feed in feeds]
            results = [np.concatenate(part) for part in zip(*parts, strict=True)]
        else:
            results = self._session.run(None, batch)
        return dict(zip(self.outputs, results, strict=True))


def _providers(device: str) -> list[str]:
    wanted = device != "cpu" and _CUDA in onnxruntime.get_available_providers()
    return [_CUDA, _CPU] if wanted else [_CPU]

"""ONNX files, run by onnxruntime."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import load_model_from_string

from broker.registry.catalog import Manifest
from broker.wire.errors import BadRequest, ModelError
from broker.wire.tensors import NUMERIC, Array
from workers.models.failures import blaming
from workers.models.formats.onnx_file import locations, signature_of, stamp_of, with_stamp
from workers.models.model import Predict
from workers.models.networks import OnnxNetwork
from workers.models.rows.onnx_graph import analyse, shape_of
from workers.models.runtimes.graph import GraphModel
from workers.models.runtimes.litert import verify
from workers.models.runtimes.options import RuntimeOptions
from workers.models.softmax import softmax_to_store

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_ON_THE_CPU = RuntimeOptions(device="cpu")
_ONLY_FATAL = 4  # its errors reach us as exceptions too


def read_onnx(content: bytes, outputs: Sequence[str] | None) -> tuple[Manifest, bytes]:
    """A file's manifest and weights, once it is known to load."""
    model, stamp = OnnxModel(content, outputs, _ON_THE_CPU), stamp_of(content)
    if stamp and not outputs and [*stamp.signature.outputs.values()] == [*model.outputs.values()]:
        model = model.naming(list(stamp.signature.outputs))
    softmax = softmax_to_store(model.signature, model.predict)
    manifest = Manifest(model.signature, {"kind": OnnxNetwork.kind}, softmax=softmax, planes="auto")
    return replace(manifest, game=stamp.game, planes=stamp.planes) if stamp else manifest, content


def export_onnx(content: bytes, reference: Predict, manifest: Manifest) -> bytes:
    """A network that was written as ONNX, with its stamp, once it is known to be faithful."""
    with blaming("ONNX cannot express it"):
        model = OnnxModel(content, None, _ON_THE_CPU)
    verify(model, reference, "the network", "ONNX")
    return with_stamp(content, manifest)


class OnnxModel(GraphModel):
    """`file` is a self-contained file's bytes, or the path of one that has others beside it."""

    def __init__(
        self, file: bytes | Path, outputs: Sequence[str] | None, options: RuntimeOptions
    ) -> None:
        model = load_model_from_string(file if isinstance(file, bytes) else file.read_bytes())
        if isinstance(file, bytes) and any(locations(model)):  # never open a path from Redis
            raise ModelError(
                "its weights lie in other files, so it cannot travel through Redis; save it as "
                "one file, or start workers with --model NAME=FILE.onnx"
            )
        signature = signature_of(model, outputs)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.thread_count
        settings.log_severity_level = _ONLY_FATAL
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(file, settings, _providers(options.device))
        on_gpu = _CUDA in self._session.get_providers()
        if options.device == "gpu" and not on_gpu:
            raise BadRequest("--device gpu: onnxruntime cannot use a GPU; it needs onnxruntime-gpu")
        self.runtime = "onnxruntime+cuda" if on_gpu else "onnxruntime"
        shapes = {value.name: shape_of(value.type) for value in model.graph.input}
        rows = {name: shapes[name] or () for name, s in signature.inputs.items() if not s.whole}
        one_row = [name for name, shape in rows.items() if shape[0] == 1]
        super().__init__(signature, analyse(model, rows), one_row)

    def naming(self, outputs: Sequence[str]) -> "OnnxModel":
        """The same session, with other names for its outputs."""
        model = copy.copy(self)
        model.outputs = dict(zip(outputs, self.outputs.values(), strict=True))
        model.signature = replace(self.signature, outputs=model.outputs)
        return model

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        arrays: list[Any] = []
        for result in self._session.run(None, inputs):
            if type(result) is list:  # a map for each row
                arrays += self._table(result, len(arrays))
            else:
                arrays.append(result)
        return arrays

    def _table(self, rows: list[dict[Any, float]], place: int) -> list[Array]:
        values, keys = list(self.outputs.values())[place : place + 2]
        shape = (len(rows), len(rows[0]) if rows else values.size or 0)
        return [
            np.array([[*row.values()] for row in rows], values.dtype).reshape(shape),
            np.array([[*row] for row in rows], NUMERIC.get(keys.dtype, object)).reshape(shape),
        ]


def _providers(device: str) -> list[str]:
    wanted = device != "cpu" and _CUDA in onnxruntime.get_available_providers()
    return [_CUDA, _CPU] if wanted else [_CPU]

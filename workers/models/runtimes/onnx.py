"""ONNX files, run by onnxruntime."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, load_model_from_string

from broker.registry.catalog import Manifest
from broker.wire.errors import BadRequest, ModelError
from broker.wire.tensors import NUMERIC, Array
from workers.models.failures import blaming
from workers.models.formats.onnx_file import locations, signature_of, stamp_of, with_stamp
from workers.models.model import Predict
from workers.models.networks import OnnxNetwork
from workers.models.rows.onnx_graph import analyse, shape_of
from workers.models.runtimes.gpus import find_gpus, has_nvidia_gpu
from workers.models.runtimes.graph import GraphModel, Selected
from workers.models.runtimes.litert import verify
from workers.models.runtimes.options import RuntimeOptions
from workers.models.softmax import softmax_to_store

log = logging.getLogger(__name__)

_CUDA, _CPU, _GPU_MEMORY = "CUDAExecutionProvider", "CPUExecutionProvider", "cuda"
# Each version has a session, which must plan quickly and hold no more memory than it uses.
_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "arena_extend_strategy": "kSameAsRequested"}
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

    runtime = "onnxruntime"
    patience = 16  # on a GPU it plans each convolution again whenever the size changes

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
        wants_gpu = options.needs_gpu or (options.device == "auto" and has_nvidia_gpu())
        self._session = _open_session(file, options.thread_count, wants_gpu and _has_cuda())
        on_gpu = wants_gpu and _CUDA in self._session.get_providers()
        if options.needs_gpu and not on_gpu:
            raise BadRequest(f"--device {options.device}: {_why_no_gpu()}")
        if wants_gpu and not on_gpu:
            _warn_of_idle_gpu()
        shapes = {value.name: shape_of(value.type) for value in model.graph.input}
        rows = {name: shapes[name] or () for name, s in signature.inputs.items() if not s.whole}
        one_row = [name for name, shape in rows.items() if shape[0] == 1]
        super().__init__(signature, analyse(model, rows), one_row)
        self._names = [output.name for output in self._session.get_outputs()]
        self._has_maps = len(self._names) != len(self.outputs)
        if on_gpu:
            self.use_gpu(options)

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

    def run_padded(
        self, inputs: Mapping[str, Array], places: Mapping[str, Array]
    ) -> Sequence[Selected]:
        if self._has_maps or not places:
            return super().run_padded(inputs, places)
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, np.ascontiguousarray(array))
        for own, name in zip(self._names, self.outputs, strict=True):
            binding.bind_output(own, _GPU_MEMORY if name in places else "cpu")
        self._session.run_with_iobinding(binding)
        results = []
        for (name, spec), value in zip(self.outputs.items(), binding.get_outputs(), strict=True):
            if name in places:
                [array] = _gatherer(spec.dtype).run(None, {"x": value, "places": places[name]})
            else:
                array = value.numpy().copy()
            results.append((tuple(value.shape()), array))
        return results

    def _table(self, rows: list[dict[Any, float]], place: int) -> list[Array]:
        values, keys = list(self.outputs.values())[place : place + 2]
        shape = (len(rows), len(rows[0]) if rows else values.size or 0)
        return [
            np.array([[*row.values()] for row in rows], values.dtype).reshape(shape),
            np.array([[*row] for row in rows], NUMERIC.get(keys.dtype, object)).reshape(shape),
        ]


def _open_session(file: bytes | Path, threads: int, cuda: bool) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = _ONLY_FATAL
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [(_CUDA, _CUDA_OPTIONS), _CPU] if cuda else [_CPU]
    session = onnxruntime.InferenceSession(file, settings, providers)
    session.disable_fallback()  # or one failed call would leave it on the CPU for good
    return session


@cache
def _has_cuda() -> bool:
    onnxruntime.preload_dlls()  # it does not look for pip's NVIDIA packages by itself
    return _CUDA in onnxruntime.get_available_providers()


def _why_no_gpu() -> str:
    cure = (
        "it has printed why; plyfleet[onnxruntime-gpu] has the libraries that it needs"
        if _has_cuda()
        else "this is its CPU build; install plyfleet[onnxruntime-gpu] in a new environment"
    )
    return f"ONNX Runtime finds no GPU: {find_gpus().trouble or cure}"


@cache
def _warn_of_idle_gpu() -> None:
    log.warning("the CPU does the work, as %s", _why_no_gpu())


@cache
def _gatherer(dtype: str) -> Any:
    """A session that takes `places` from `x` where that lies, so no user's graph is edited."""
    kind, value = helper.np_dtype_to_tensor_dtype(NUMERIC[dtype]), helper.make_tensor_value_info
    graph = helper.make_graph(
        [
            helper.make_node("Reshape", ["x", "one_axis"], ["flat"]),
            helper.make_node("Gather", ["flat", "places"], ["entries"]),
        ],
        "select",
        [value("x", kind, None), value("places", TensorProto.INT64, ["count"])],
        [value("entries", kind, ["count"])],
        [helper.make_tensor("one_axis", TensorProto.INT64, [1], [-1])],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return _open_session(model.SerializeToString(), 1, cuda=True)

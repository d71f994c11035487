"""The built-in network as an ONNX file. Its versions are two seeds."""

import onnxruntime

from benchmarks.gpu.task import BOARDS, MODEL, NETWORK
from workers import Trainer
from workers.models.formats.weights import unpack
from workers.models.resnet.residual_numpy import forward
from workers.models.resnet.residual_onnx import build_onnx
from workers.process.cores import usual_threads

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
onnxruntime.preload_dlls()
HAS_CUDA, TRAINS = _CUDA in onnxruntime.get_available_providers(), False


def _content(version):
    return build_onnx(NETWORK, unpack(NETWORK.seed(version)))


def _file(fleet, version):
    (path := fleet.folder / f"{version}.onnx").write_bytes(_content(version))
    return path


def source(fleet):
    return [f"--model={MODEL}={_file(fleet, 0)}"]


def on_cpu(fleet, version):
    return forward(NETWORK, unpack(NETWORK.seed(version)), BOARDS)


def bare(device, boards, places):
    """It computes the whole graph whatever is fetched, so this spares it only the policy's copy."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = usual_threads()
    providers = [_CUDA, _CPU] if device == "gpu" else [_CPU]
    session = onnxruntime.InferenceSession(_content(0), settings, providers)
    return lambda: session.run(["value"], {"board": boards})


def next_version(fleet, device):
    with Trainer(MODEL, url=fleet.url, data_dir=fleet.folder) as trainer:
        trainer.publish(_file(fleet, 1))

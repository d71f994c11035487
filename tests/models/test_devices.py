"""Finding and choosing GPUs. A small library of the tests' own stands in for NVIDIA's driver."""

import logging
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock, patch

import pytest

from broker import BadRequest, FleetError, ModelError
from tests.models.builders import load_current, scaling_class, scaling_onnx
from tests.support.needs import need, on_linux, with_all_programs
from workers import Model
from workers.local.plan import FleetPlan
from workers.models.runtimes import backend, gpus, onnx
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources import opening
from workers.models.sources.specs import ModelSpec
from workers.options.roles import UpOptions

DRIVER = """
#include <cstdlib>
extern "C" int cuInit(int) { return getenv("STATUS") ? atoi(getenv("STATUS")) : 0; }
extern "C" int cuCtxSynchronize() { return cuInit(0); }
extern "C" int cuDeviceGetCount(int *count) { *count = 3; return 0; }
extern "C" int cuGetErrorName(int, const char **name) { *name = "CUDA_ERROR_MISMATCH"; return 0; }
"""
ASSERTING = """
import ctypes, os
from tests.support.serving import Scale

class Asserting(Scale):
    device = "cuda"

    def setup(self):
        ctypes.CDLL("libcuda.so.1")

    def predict(self, batch):
        os.environ["STATUS"] = str(int(batch["x"].max()))
        raise RuntimeError("a kernel failed")
"""
THERE, ABSENT = Path(__file__), Path(__file__) / "absent"


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """`machine(count)` has that many of NVIDIA's GPUs. The environment is put back afterwards."""

    def having(count, amd=False):
        monkeypatch.setattr(gpus, "_NVIDIA", THERE if count else ABSENT)
        monkeypatch.setattr(gpus, "_AMD", THERE if amd else ABSENT)
        monkeypatch.setattr(gpus, "_ask_driver", lambda visible: (count, ""))

    monkeypatch.setattr(gpus, "_demanded", False)
    for file in ("_NVIDIA", "_WSL", "_AMD"):
        monkeypatch.setattr(gpus, file, ABSENT)
    with patch.dict(os.environ):
        os.environ.pop(gpus.VISIBLE, None)
        yield having


@pytest.fixture
def driver(machine, tmp_path):
    build = [need("g++"), "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER, text=True, check=True, env=with_all_programs())
    os.environ["LD_LIBRARY_PATH"] = str(tmp_path)


@on_linux
def test_the_driver_gives_the_count_or_the_reason(driver):
    assert gpus._ask_driver.__wrapped__(None) == (3, "")
    os.environ["STATUS"] = "803"
    assert gpus._ask_driver.__wrapped__(None) == (0, "NVIDIA's driver says CUDA_ERROR_MISMATCH")


@on_linux
def test_a_worker_whose_gpu_is_spoilt_ends_and_answers_nothing(driver, plyfleet, fleet, tmp_path):
    (file := tmp_path / "asserting.py").write_text(ASSERTING)
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    worker = plyfleet.start("worker", f"--model=m={file}:Asserting").wait_for("serving version")
    out_of_memory, device_side_assert = 2, 710
    with pytest.raises(ModelError, match="a kernel failed"):
        fleet.predict("m", [out_of_memory] * 4)
    fleet.submit("m", [device_side_assert] * 4)
    assert (worker.wait(), fleet.info("m").backlog) == (1, 1)
    assert "only a new process can use the GPU again: NVIDIA's driver says" in worker.log


@pytest.mark.parametrize(
    ("given", "device", "visible", "of_a_class"),
    [
        (None, "auto", None, "cuda"),
        (None, "cpu", "-1", "cpu"),
        (None, "gpu:1", "1", "cuda"),
        ("5, GPU-8f", "gpu:1", "GPU-8f", "cuda"),
        ("", "auto", "", "cpu"),
    ],
)
def test_the_device_reaches_any_framework_and_a_class(machine, given, device, visible, of_a_class):
    machine(2)
    os.environ.update({} if given is None else {gpus.VISIBLE: given})
    gpus.use_device(device)
    assert (os.environ.get(gpus.VISIBLE), Model().device) == (visible, of_a_class)
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


@pytest.mark.parametrize(
    ("count", "device", "complaint"),
    [
        (2, "gpu:2", "there is only gpu:0, gpu:1"),
        (0, "gpu:0", "driver is not loaded"),
        (2, "cuda:0", "expected auto, cpu, gpu or gpu:N"),
        (2, "gpu:-1", "expected auto, cpu, gpu or gpu:N"),
    ],
)
def test_a_gpu_that_is_not_there_is_refused(machine, count, device, complaint):
    machine(count)
    with pytest.raises(BadRequest, match=complaint):
        gpus.use_device(device)


@pytest.mark.parametrize("kind", ["built-in", "class", "onnx"])
def test_every_kind_of_model_says_why_it_has_no_gpu(kind, source, registry, tmp_path, monkeypatch):
    files = {
        "class": scaling_class(tmp_path / "scale.py", 2),
        "onnx": scaling_onnx(tmp_path / "scale.onnx", 2),
    }
    if kind == "built-in":
        monkeypatch.setattr(backend.load_tensorflow().config, "get_visible_devices", lambda _: [])
    with pytest.raises(FleetError, match=r"--device gpu: .*driver is not loaded"):
        load_current(source("net", files.get(kind, "tictactoe"), device="gpu"), registry())


def test_an_idle_gpu_draws_a_warning_with_the_runtime_s_reason(machine, monkeypatch, caplog):
    machine(1)
    log = (
        "I0000 00:00:1.1 7 dso_loader.cc:60] Successfully opened dynamic library libcudart.so.12\n"
        "I0000 00:00:1.2 7 dso_loader.cc:74] Could not load dynamic library 'libcudnn.so.9'; dl\n"
        "W0000 00:00:1.3 7 gpu_device.cc:2] Cannot dlopen some GPU libraries. Please make sure\n"
    )
    monkeypatch.setattr(backend, "_LISTING", f"import sys; sys.stderr.write({log!r})")
    monkeypatch.setattr(backend, "_complaints", backend._complaints.__wrapped__)
    monkeypatch.setattr(backend.load_tensorflow().config, "list_physical_devices", lambda _: [])
    monkeypatch.setattr(onnx, "_has_cuda", lambda: False)
    with caplog.at_level(logging.WARNING):
        backend._start(1, "auto")
        onnx._warn_of_idle_gpu.__wrapped__()
    assert "says: Could not load dynamic library 'libcudnn.so.9'; Cannot dlopen some" in caplog.text
    assert "install plyfleet[onnxruntime-gpu]" in caplog.text


def test_an_amd_card_is_left_to_rocm_builds(machine):
    machine(0, amd=True)
    assert not backend._machine_has_gpu()
    assert "ROCm" in backend._why_no_gpu()
    assert "plyfleet[gpu]" not in backend._why_no_gpu()
    assert Model().device == "cpu"
    gpus.use_device("gpu")
    gpus.require_gpu("gpu")
    assert Model().device == "cuda"


def test_a_gpu_is_passed_over_where_tensorflow_is_not_installed(machine, monkeypatch):
    machine(1)
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert not backend.uses_gpu(RuntimeOptions())


def test_a_model_that_is_only_named_may_be_onnx_and_need_no_tensorflow(machine, monkeypatch):
    monkeypatch.setattr(opening, "load_tensorflow", Mock(side_effect=ModuleNotFoundError))
    spec, options = ModelSpec("net"), RuntimeOptions(device="gpu")
    with pytest.raises(BadRequest, match="driver is not loaded"):
        opening.open_source(spec, options)
    machine(1)
    opening.open_source(spec, options).close()


@pytest.mark.parametrize(
    ("count", "options", "wanted"),
    [
        (3, {}, ["0", "1", "2"]),
        (2, {"device": "gpu"}, ["0", "1"]),
        (1, {}, [None]),
        *((3, {"device": device}, [None]) for device in ("cpu", "gpu:1")),
        (3, {"runtime": "litert"}, [None]),
    ],
)
def test_up_gives_each_gpu_a_worker(machine, count, options, wanted):
    machine(count)
    workers = FleetPlan(UpOptions(model=["tablut"], **options)).workers()
    assert [worker.environment.get(gpus.VISIBLE) for worker in workers] == wanted
    assert len({worker.name for worker in workers}) == len(wanted)
    assert all(f"--device={options.get('device', 'auto')}" in w.command for w in workers)

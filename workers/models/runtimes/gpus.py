"""Which GPUs there are, and which this process may use, whatever framework it comes to load."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from broker.wire.errors import BadRequest, brief

VISIBLE = "CUDA_VISIBLE_DEVICES"
_NVIDIA, _WSL, _AMD = map(Path, ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))
_DEVICE = re.compile(r"auto|cpu|gpu(:[0-9]{1,4})?")
_DRIVER_SECONDS = 120
# Left alone, TensorFlow and JAX each take nearly all of a GPU's memory, which others share.
_SHARING = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

_demanded = False


class Gpus(NamedTuple):
    """names: NVIDIA's GPUs, as CUDA_VISIBLE_DEVICES has them. trouble: why there is none."""

    names: list[str]
    trouble: str = ""


def check_device(device: str) -> str:
    if not _DEVICE.fullmatch(device):
        raise BadRequest(f"--device: expected auto, cpu, gpu or gpu:N; got {brief(device)}")
    return device


def use_device(device: str) -> None:
    """Call this before any framework starts: CUDA reads the environment only once."""
    global _demanded
    kind, _, number = check_device(device).partition(":")
    _demanded = kind == "gpu"
    for name, value in _SHARING.items():
        os.environ.setdefault(name, value)
    if kind == "cpu":
        os.environ[VISIBLE] = "-1"
    elif number:
        names, trouble = find_gpus()
        if int(number) >= len(names):
            known = ", ".join(f"gpu:{n}" for n in range(len(names)))
            raise BadRequest(f"--device {device}: {trouble or f'there is only {known}'}")
        os.environ[VISIBLE] = names[int(number)]


def usual_device() -> str:
    """As PyTorch names it, whose ROCm build says `cuda` too."""
    return "cuda" if find_gpus().names or (_demanded and has_amd_gpu()) else "cpu"


def require_gpu(device: str) -> None:
    """For a user's code, of which nothing more is known."""
    if device.startswith("gpu") and not (find_gpus().names or has_amd_gpu()):
        raise BadRequest(f"--device {device}: {find_gpus().trouble}")


def has_nvidia_gpu() -> bool:
    """Though its driver may not work."""
    return not _is_hidden() and (_NVIDIA.exists() or bool(find_gpus().names))


def has_amd_gpu() -> bool:
    return not _is_hidden() and _AMD.exists()


def find_gpus() -> Gpus:
    visible = os.environ.get(VISIBLE)
    if _is_hidden():
        return Gpus([], f"{VISIBLE}={visible} hides every GPU")
    if not (_NVIDIA.exists() or _WSL.exists()):
        if has_amd_gpu():
            return Gpus(
                [],
                "the GPU is AMD's, which needs the framework's ROCm build and not CUDA; "
                "HIP_VISIBLE_DEVICES picks one of several",
            )
        return Gpus([], f"there is no {_NVIDIA}: NVIDIA's driver is not loaded, or not let in here")
    count, trouble = _ask_driver(visible)
    names = visible.split(",") if visible else map(str, range(count))
    return Gpus([name.strip() for name in names][:count], trouble)


def _is_hidden() -> bool:
    return os.environ.get(VISIBLE) in ("", "-1")


@cache
def _ask_driver(visible: str | None) -> tuple[int, str]:
    """In a child, since asking would fix this process's GPUs, and spoil CUDA for its forks."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("cuda_driver.py"))]
    try:
        said = subprocess.run(command, capture_output=True, timeout=_DRIVER_SECONDS, check=True)
    except subprocess.SubprocessError as error:
        return 0, f"NVIDIA's driver does not answer: {error}"
    count, trouble = json.loads(said.stdout)
    return count, trouble and trouble + (f", with {VISIBLE}={visible}" if visible else "")

"""The one place where TensorFlow is imported and set up."""

import logging
import os
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from broker.wire.errors import BadRequest
from workers.models.runtimes.noise import without_chatter
from workers.models.runtimes.options import RuntimeOptions

log = logging.getLogger(__name__)

_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, WSL
_importing = threading.Lock()
_ready = threading.Event()


def load_tensorflow(threads: int | None = None, device: str = "auto") -> Any:
    """The `tensorflow` module. A process's first call fixes its threads and its devices."""
    with _importing:
        if not _ready.is_set():
            _start(RuntimeOptions(threads=threads).thread_count, device)
            _ready.set()
    tf = sys.modules["tensorflow"]
    if device == "gpu" and not tf.config.get_visible_devices("GPU"):
        raise BadRequest(
            "--device gpu: TensorFlow finds no GPU; check the driver and install plyfleet[gpu]"
        )
    return tf


def load_keras() -> Any:
    load_tensorflow()
    return sys.modules["keras"]


def tensorflow_is_loaded() -> bool:
    return _ready.is_set()


def uses_gpu(options: RuntimeOptions) -> bool:
    """Whether networks run on a GPU. With none, or with no TensorFlow, `auto` imports nothing."""
    if options.device == "cpu" or options.runtime == "litert":
        return False
    if options.device == "auto" and not (_machine_has_gpu() and find_spec("tensorflow")):
        return False
    return bool(load_tensorflow(options.threads, options.device).config.get_visible_devices("GPU"))


def _machine_has_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(Path(file).exists() for file in _GPU_DEVICE_FILES)


def _start(threads: int, device: str) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with without_chatter():
        import keras  # noqa: F401
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)
    # It refuses these once it has run anything, which a user's own code may have made it do.
    with suppress(RuntimeError):
        # Left alone, it sizes its pools by the host's cores and not by the container's quota.
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        if device == "cpu":
            tf.config.set_visible_devices([], "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    if device == "auto" and not gpus and _machine_has_gpu():
        log.warning(
            "this machine has a GPU that TensorFlow cannot use, so the CPU does the work; "
            "check the driver and install plyfleet[gpu]"
        )

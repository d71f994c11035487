"""The one place where TensorFlow is imported and set up."""

import logging
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

from broker.wire.errors import BadRequest
from workers.imports import importing_quickly
from workers.models.runtimes.gpus import find_gpus, has_amd_gpu, has_nvidia_gpu
from workers.models.runtimes.noise import without_chatter
from workers.models.runtimes.options import RuntimeOptions

log = logging.getLogger(__name__)

_LISTING = "import tensorflow as tf; tf.config.list_physical_devices('GPU')"
_TALKATIVE = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
_COMPLAINT = re.compile(
    r"^(?:[EW]\d{4} .*?] |I\d{4} .*?] (?=Could not load|Ignoring visible))(.*?)(?:;|\. |$)", re.M
)
_importing = threading.Lock()
_ready = threading.Event()
_hidden: list[str] = []


def forgo_keras_extras() -> None:
    """For a process that only trains or converts. Keras imports these if it can, which takes
    seconds, for its plots and its readers of data. A user's code can still import them."""
    _hidden.extend(("matplotlib", "pandas", "scipy.signal", "scipy.sparse"))


def load_tensorflow(threads: int | None = None, device: str = "auto") -> Any:
    """The `tensorflow` module. A process's first call fixes its threads and its devices."""
    with _importing:
        if not _ready.is_set():
            _start(RuntimeOptions(threads=threads).thread_count, device)
            _ready.set()
    tf = sys.modules["tensorflow"]
    if device.startswith("gpu") and not tf.config.get_visible_devices("GPU"):
        raise BadRequest(f"--device {device}: TensorFlow finds no GPU: {_why_no_gpu()}")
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
    """An AMD card, as many a laptop has, counts only for the build that could use it."""
    return has_nvidia_gpu() or (has_amd_gpu() and any(distributions(name="tensorflow-rocm")))


def _why_no_gpu() -> str:
    return find_gpus().trouble or f"install plyfleet[gpu], since it says: {_complaints()}"


@cache
def _complaints() -> str:
    """From a second start: TensorFlow says them once, at a log level that would flood the log."""
    command, environment = [sys.executable, "-P", "-c", _LISTING], {**os.environ, **_TALKATIVE}
    said = subprocess.run(command, env=environment, capture_output=True, errors="replace").stderr
    return "; ".join(dict.fromkeys(_COMPLAINT.findall(said))) or "nothing"


def _start(threads: int, device: str) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with without_chatter(), importing_quickly(*_hidden):
        import keras  # noqa: F401
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)
    # It refuses these once it has run anything, which a user's own code may have made it do.
    with suppress(RuntimeError):
        # Left alone, it sizes its pools by the host's cores and not by the container's quota.
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(max(1, len(gpus)))
        if device == "cpu":
            tf.config.set_visible_devices([], "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    if device == "auto" and not gpus and _machine_has_gpu():
        log.warning(
            "this machine has a GPU that TensorFlow cannot use, so the CPU does the work: %s",
            _why_no_gpu(),
        )

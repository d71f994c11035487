"""Which extra to install for a package that is missing."""

EXTRAS = {
    "player": "ai_edge_litert flatbuffers numba prometheus_client safetensors",
    "serve": "fakeredis huggingface_hub posix_ipc prometheus_client psutil safetensors uvloop",
    "gateway": "chartkick google grpc httptools numba orjson prometheus_client python_multipart "
    "starlette uvicorn uvloop",
    "onnxruntime": "onnx onnxruntime",
    "openspiel": "pyspiel",
    "workers": "keras tensorboard tensorflow",
    "onnx": "tf2onnx",
}
"""The packages that each lists in pyproject.toml."""
_USUAL = {"gateway": "gateway", **dict.fromkeys(("bench", "shm", "up", "worker"), "serve")}


def what_to_install(error: BaseException, command: str = "") -> str | None:
    """None for any other failure. Of the extras that have the package, `command` has its own."""
    package = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    having = [extra for extra, packages in EXTRAS.items() if package in packages.split()]
    if not having:
        return None
    extra = _USUAL[command] if _USUAL.get(command) in having else having[0]
    if extra in ("onnx", "openspiel"):
        return f"{package} is missing; install plyfleet[{extra}]"
    if extra == "workers" or command == "trainer":
        return f"{package} is missing; install plyfleet[workers]"
    whole = "onnx" if extra == "onnxruntime" else "workers"
    return f"{package} is missing; install plyfleet[{extra}], or for every role plyfleet[{whole}]"

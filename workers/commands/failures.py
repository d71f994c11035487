"""A command's expected failures, each as one line rather than a traceback."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import typer

_EXTRAS = {
    "player": ("ai_edge_litert", "flatbuffers", "numba"),
    "workers": (
        "fakeredis",
        "huggingface_hub",
        "keras",
        "posix_ipc",
        "safetensors",
        "tensorflow",
        "fastapi",
        "orjson",
        "starlette",
        "uvicorn",
    ),
    "onnx": ("onnx", "onnxruntime"),
}


def explaining(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def run(**options: Any) -> Any:
        from broker import FleetError
        from workers.process.logs import configure_logging

        configure_logging()
        try:
            return command(**options)
        except (FleetError, FileNotFoundError, PermissionError) as error:
            _fail(str(error))
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            for extra, packages in _EXTRAS.items():
                if package in packages:
                    _fail(f"{package} is missing; install the {extra} extra: plyfleet[{extra}]")
            raise

    return run


def _fail(message: str) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(1)

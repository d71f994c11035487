"""A command's expected failures, each as one line rather than a traceback."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import typer

log = logging.getLogger(__name__)

_EXTRAS = {
    "player": ("ai_edge_litert", "flatbuffers", "numba", "prometheus_client"),
    "workers": (
        "fakeredis",
        "huggingface_hub",
        "keras",
        "posix_ipc",
        "safetensors",
        "tensorflow",
        "orjson",
        "starlette",
        "uvicorn",
    ),
    "onnx": ("onnx", "onnxruntime"),
}


def explaining(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def run(**options: Any) -> Any:
        from workers.process.cores import fit_thread_pools

        fit_thread_pools()  # before numpy is imported
        from broker import FleetError
        from workers.process.logs import configure_logging

        as_json = options.get("log_format") == "json"
        configure_logging(options.get("log_level", "info"), as_json)
        try:
            if "data_dir" in options and command.__name__ != "up":
                options["redis"] = _find_redis(options["redis"], options["data_dir"])
            return command(**options)
        except (FleetError, FileNotFoundError, PermissionError) as error:
            _fail(str(error), as_json)
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            for extra, packages in _EXTRAS.items():
                if package in packages:
                    remedy = f"install the {extra} extra: plyfleet[{extra}]"
                    _fail(f"{package} is missing; {remedy}", as_json)
            raise

    return run


def _find_redis(url: str | None, data_dir: Path) -> str | None:
    """The one that is named, or else that of the `up` which is running on the folder."""
    from broker.connection.addresses import recorded_url, resolve_url

    return resolve_url(url, data_dir) if url else recorded_url(data_dir)


def _fail(message: str, as_json: bool) -> NoReturn:
    if as_json:
        log.critical("error: %s", message)
    else:
        typer.echo(f"error: {message}", err=True)
    raise typer.Exit(1)

"""A command's expected failures, each as one line rather than a traceback."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import typer

from workers.extras import what_to_install

log = logging.getLogger(__name__)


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
            if advice := what_to_install(error, command.__name__):
                _fail(advice, as_json)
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

"""What makes a command a role: signals, probes, metrics, and the options for those and for logs."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

import typer

from workers.commands.options import option
from workers.models.runtimes.noise import quieten_tensorflow
from workers.process.monitor import Monitor, stop_on_signals
from workers.process.pulse import watch_pulses


class LogFormat(StrEnum):
    text = "text"
    json = "json"


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def _not_nan(seconds: float) -> float:
    if seconds != seconds:  # it passes any range
        raise typer.BadParameter("nan is not a number of seconds")
    return seconds


def _shared_options(
    *,
    metrics_port: Annotated[
        int | None,
        option("--metrics-port", "For /healthz, /readyz and /metrics.", min=0, max=65535),
    ] = None,
    metrics_host: Annotated[
        str, option("--metrics-host", "The address of that port.")
    ] = "127.0.0.1",
    hang_seconds: Annotated[
        float,
        option("--hang-seconds", "A loop stuck so long has hung.", min=0.1, callback=_not_nan),
    ] = 120.0,
    log_format: Annotated[LogFormat, option("--log-format", "How to log.")] = LogFormat.text,
    log_level: Annotated[LogLevel, option("--log-level", "The least to log.")] = LogLevel.info,
) -> None:
    """Only its signature is used. `explaining` acts on the two for logs."""


def role(command: Callable[..., None]) -> Callable[..., None]:
    """The command takes `monitor` first, and gains the shared options."""
    shared = inspect.signature(_shared_options).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run(**options: Any) -> None:
        given = {name: options.pop(name) for name in shared}
        monitor = Monitor(command.__name__, stop_on_signals())
        # A call to the fleet may take all of its --timeout, and that is no fault of the caller's.
        watch_pulses(given["hang_seconds"] + max(0, options.get("timeout", 0)), monitor.stop)
        quieten_tensorflow()
        if given["metrics_port"] is not None:
            from workers.process.probes import serve_probes

            serve_probes(monitor, given["metrics_host"], given["metrics_port"])
        command(monitor, **options)

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run

"""A command is a class of options, and a function that takes them and is imported when needed."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, NoReturn

import typer

from workers.extras import what_to_install
from workers.imports import importing_quickly
from workers.models.runtimes.noise import quieten_tensorflow
from workers.options.roles import RoleOptions
from workers.options.shared import FleetOptions
from workers.process.allocator import keep_freed_memory
from workers.process.cores import fit_thread_pools
from workers.process.monitor import Monitor, exiting_at_once, stop_on_signals
from workers.process.pulse import watch_pulses

log = logging.getLogger(__name__)


def command(name: str, declared: type[FleetOptions], function: str) -> Callable[..., None]:
    """What typer calls. function: as module:name. A role's takes its `Monitor` too."""

    def run(**given: Any) -> None:
        redis_first = _origin("redis") == "COMMANDLINE" != _origin("data_dir")
        _run(name, declared(**given, redis_first=redis_first), function)

    # --help lists what is required, then the command's own, and the most widely shared last.
    known = inspect.signature(declared).parameters
    names = dict.fromkeys(n for group in declared.__mro__ for n in inspect.get_annotations(group))
    del names["redis_first"]
    parameters = sorted((known[n] for n in names), key=lambda p: p.default is not p.empty)
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = declared.__doc__
    return run


def _origin(option: str) -> str:
    """COMMANDLINE, ENVIRONMENT or DEFAULT."""
    context = typer.main.get_current_context()  # type: ignore[attr-defined]
    source = context.get_parameter_source(option)
    return source.name if source else "DEFAULT"


def _locate(options: FleetOptions) -> FleetOptions:
    """With the Redis and the namespace that are named, or else those of the `up` on the folder."""
    from broker.connection.addresses import recorded_url, resolve_namespace, resolve_url

    folder = options.data_dir
    url = resolve_url(options.redis, folder) if options.redis else recorded_url(folder)
    named = None if _origin("namespace") == "DEFAULT" else options.namespace
    return replace(options, redis=url, namespace=resolve_namespace(named, url, folder))


def _run(name: str, options: FleetOptions, function: str) -> None:
    """An expected failure is one line, and no traceback."""
    fit_thread_pools()  # before numpy is imported
    keep_freed_memory()
    with importing_quickly():
        from broker import FleetError
        from workers.models.runtimes.gpus import check_device, use_device
        from workers.process.logs import configure_logging

    as_json = getattr(options, "log_format", "text") == "json"
    configure_logging(getattr(options, "log_level", "info"), as_json)
    try:
        if device := getattr(options, "device", None):
            (check_device if name == "up" else use_device)(device)
        options = options if name == "up" else _locate(options)
        if isinstance(options, RoleOptions):
            _run_role(name, options, function)
        else:
            with importing_quickly():
                run = resolve_name(function)
            run(options)
    except (FleetError, FileNotFoundError, PermissionError) as error:
        _fail(str(error), as_json)
    except ModuleNotFoundError as error:
        if advice := what_to_install(error, name):
            _fail(advice, as_json)
        raise


def _run_role(name: str, options: RoleOptions, function: str) -> None:
    """Signals and probes are answered from before the slow imports."""
    monitor = Monitor(name, stop_on_signals())
    # A call to the fleet may take all of its --timeout, and that is no fault of the caller's.
    watch_pulses(options.hang_seconds + max(0, getattr(options, "timeout", 0)), monitor.stop)
    quieten_tensorflow()
    if options.metrics_port is not None:
        from workers.process.probes import serve_probes

        serve_probes(monitor, options.metrics_host, options.metrics_port)
    with exiting_at_once(monitor.stop), importing_quickly():
        run = resolve_name(function)
    run(options, monitor)


def _fail(message: str, as_json: bool) -> NoReturn:
    if as_json:
        log.critical("error: %s", message)
    else:
        typer.echo(f"error: {message}", err=True)
    raise typer.Exit(1)

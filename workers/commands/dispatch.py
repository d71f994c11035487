"""A command is a class of options, and a function that takes them and is imported when needed."""

import inspect
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from workers.commands.failures import explaining
from workers.models.runtimes.noise import quieten_tensorflow
from workers.options.roles import RoleOptions
from workers.options.shared import FleetOptions
from workers.process.monitor import Monitor, exiting_at_once, stop_on_signals
from workers.process.pulse import watch_pulses


def command(name: str, declared: type[FleetOptions], function: str) -> Callable[..., None]:
    """What typer calls. function: as module:name. A role's takes its `Monitor` too."""

    def run(**given: Any) -> None:
        options = declared(**given)
        if isinstance(options, RoleOptions):
            _run_role(name, options, function)
        else:
            resolve_name(function)(options)

    # --help lists what is required, then the command's own, and the most widely shared last.
    known = inspect.signature(declared).parameters
    names = dict.fromkeys(n for group in declared.__mro__ for n in inspect.get_annotations(group))
    parameters = sorted((known[n] for n in names), key=lambda p: p.default is not p.empty)
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__name__, run.__doc__ = name, declared.__doc__
    return explaining(run)


def _run_role(name: str, options: RoleOptions, function: str) -> None:
    """Signals and probes are answered from before the slow imports."""
    monitor = Monitor(name, stop_on_signals())
    # A call to the fleet may take all of its --timeout, and that is no fault of the caller's.
    watch_pulses(options.hang_seconds + max(0, getattr(options, "timeout", 0)), monitor.stop)
    quieten_tensorflow()
    if options.metrics_port is not None:
        from workers.process.probes import serve_probes

        serve_probes(monitor, options.metrics_host, options.metrics_port)
    with exiting_at_once(monitor.stop):
        run = resolve_name(function)
    run(options, monitor)

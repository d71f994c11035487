"""`plyfleet shm`."""

from typing import Annotated

import typer

from workers.commands import options
from workers.commands.options import option

app = typer.Typer()


@app.command()
def shm(
    semaphore: Annotated[str, typer.Argument(help="The name of the engine's POSIX semaphore.")],
    segment: Annotated[str, typer.Argument(help="The name of its shared memory segment.")],
    model: options.ModelName,
    version: Annotated[
        str | None, option("--version", "A number, a label or current~N. By default current.")
    ] = None,
    wait: Annotated[
        float, option("--wait", "Seconds to wait for the engine to make its objects.", min=0)
    ] = 5.0,
    timeout: Annotated[
        float, option("--timeout", "Seconds after which a request is sent again.")
    ] = 10.0,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Answer a C++ engine that asks through POSIX shared memory."""
    from workers.process.stopping import stop_on_signals

    stop = stop_on_signals()
    from broker import Client
    from broker.keys import check_name
    from broker.messages import check_version
    from workers.bridges.shared_memory import Bridge
    from workers.bridges.shared_objects import attach

    name, wanted = check_name(model), check_version(version)
    with Client(redis, namespace, timeout) as fleet:
        if engine := attach(semaphore, segment, wait, stop):
            with engine:
                Bridge(engine, fleet, name, wanted, stop).run()

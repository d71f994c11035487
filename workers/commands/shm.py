"""`plyfleet shm`."""

from typing import Annotated

import typer

from workers.commands import options
from workers.commands.options import option
from workers.commands.role import role
from workers.process.monitor import Monitor

app = typer.Typer()


@app.command()
@role
def shm(
    monitor: Monitor,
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
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Answer a C++ engine that asks through POSIX shared memory."""
    from broker import Client
    from broker.connection.transport import Transport
    from broker.wire.keys import check_name
    from broker.wire.messages import check_version
    from workers.bridges.shared_memory import Bridge
    from workers.bridges.shared_objects import attach
    from workers.process.pulse import Pulse
    from workers.report import metrics

    name, wanted = check_name(model), check_version(version)
    with Transport(redis, namespace) as transport:
        transport.check_login(name)
    with Client(redis, namespace, timeout) as fleet:
        if engine := attach(semaphore, segment, wait, monitor.stop):
            with engine, Pulse("the bridge"):
                bridge = Bridge(engine, fleet, name, wanted, monitor.stop)
                monitor.exports.append(
                    lambda scrape: metrics.shm(scrape, name, bridge.requests, bridge.fleet_seconds)
                )
                monitor.set_ready()
                bridge.run()

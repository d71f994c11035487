"""`status`: what runs, how fast, and what is wrong."""

from typing import TYPE_CHECKING, Annotated

import typer

from workers.commands import options
from workers.commands.options import option

if TYPE_CHECKING:
    from broker.connection.transport import Transport
    from workers.report.observer import Report

app = typer.Typer()

_VERSIONS_SHOWN = 8


@app.command()
def status(
    model: options.OnlyModels = None,
    window: Annotated[
        float, option("--window", "Seconds over which rates are measured.", min=0, max=3600)
    ] = 2.0,
    as_json: options.Json = False,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Show each model's roles, rates and ratings, and say what is wrong."""
    import json

    from rich.console import Console

    from broker.connection.transport import Transport
    from workers.report.view import draw

    with Transport(redis, namespace) as transport:
        reports = _observe(transport, model, window)
    if as_json:
        models = {report.snapshot.model: report.to_json() for report in reports}
        typer.echo(json.dumps({"redis": transport.where, "namespace": namespace, "models": models}))
        return
    typer.echo(f"{transport.where}, namespace {namespace}")
    if not reports:
        typer.echo("no model is registered; start one with `plyfleet worker --model NAME`")
    console = Console()
    for report in reports:
        console.print("", draw(report, _VERSIONS_SHOWN))


def _observe(transport: "Transport", models: list[str] | None, window: float) -> list["Report"]:
    import time

    from broker.registry.directory import Directory
    from workers.report.observer import Observer

    directory, observer = Directory(transport), Observer(transport, window)
    known = directory.names()
    names = models or known
    snapshots = [observer.look(name).snapshot for name in names]
    for snapshot in snapshots:
        if snapshot.model not in known and not (snapshot.processes or snapshot.versions):
            raise directory.unknown(snapshot.model)
    if any(snapshot.processes for snapshot in snapshots):
        time.sleep(window)
    return [observer.look(name) for name in names]

"""`status`: what runs, how fast, and what is wrong."""

from typing import Annotated

import typer

from workers.commands import options
from workers.commands.options import option

app = typer.Typer()

_VERSIONS_SHOWN = 8


@app.command()
def status(
    model: options.OnlyModels = None,
    window: Annotated[
        float, option("--window", "Seconds over which rates are measured.", min=0, max=3600)
    ] = 2.0,
    as_json: options.Json = False,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
) -> None:
    """Show each model's roles, rates and ratings, and say what is wrong."""
    import json

    from rich.console import Console

    from workers.report.screens import draw
    from workers.runs.survey import survey

    where, reports = survey(model, data_dir, redis, namespace, window)
    if as_json:
        models = {report.snapshot.model: report.to_json() for report in reports}
        typer.echo(json.dumps({"redis": where, "namespace": namespace, "models": models}))
        return
    typer.echo(f"{where}, namespace {namespace}" if where else f"{data_dir}, with no Redis")
    if not reports:
        typer.echo("no model is registered; start one with `plyfleet worker --model NAME`")
    console = Console()
    for report in reports:
        console.print("", draw(report, _VERSIONS_SHOWN))

"""`plyfleet bench`."""

import json
from typing import Annotated, Any

import typer

from workers.commands import options
from workers.commands.options import option

app = typer.Typer()


@app.command()
def bench(
    model: options.ModelSource,
    private: Annotated[
        bool, option("--private", "Start a server and a worker for the run, and measure those.")
    ] = False,
    clients: Annotated[int, option("--clients", "Client processes.", min=1, max=256)] = 4,
    rows: Annotated[
        int | None,
        option("--rows", "Rows in each request: 64, or 1 if it is not batched.", min=1, max=65_536),
    ] = None,
    select: Annotated[
        bool | None,
        option(
            "--select/--no-select", "Ask for 64 policy entries a row. By default if it is wide."
        ),
    ] = None,
    seconds: Annotated[float, option("--seconds", "The length of a round.", min=0.1, max=60)] = 2,
    rounds: Annotated[int, option("--rounds", "Rounds to take the median of.", min=1)] = 5,
    signature: options.SignatureName = None,
    runtime: options.Runtime = options.RuntimeName.auto,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = 1,
    data_dir: options.DataDir = options.DEFAULT_DATA_DIR,
    redis: options.Redis = None,
    namespace: options.Namespace = options.DEFAULT_NAMESPACE,
    as_json: options.Json = False,
) -> None:
    """Measure the fleet beside the bare runtime, and check every reply."""
    from contextlib import closing

    from broker import Unavailable
    from broker.connection.transport import Transport
    from broker.registry.directory import Directory
    from broker.registry.store import Registry
    from broker.wire.errors import Disconnected
    from workers.bench.measure import measure
    from workers.bench.private import private_worker
    from workers.models.runtimes.options import RuntimeOptions
    from workers.models.sources.opening import open_source
    from workers.models.sources.specs import parse_specs

    [spec] = parse_specs([model], signature=signature)
    source = open_source(spec, RuntimeOptions(runtime.value, device.value, threads))
    same = [
        f"--model={model}",
        f"--runtime={runtime}",
        f"--device={device}",
        f"--threads={threads}",
        *([f"--signature={signature}"] if signature else []),
    ]
    fleet = private_worker(spec.name, same) if private else Transport(redis, namespace)
    with closing(source), fleet as transport:
        advice = "start a fleet with `plyfleet up`, or add --private"
        try:
            info = Directory(transport).find(spec.name)
        except Disconnected as error:
            raise Unavailable(f"{error}; {advice}") from None
        if not (info and info.workers):
            raise Unavailable(f"no worker is serving {spec.name!r}; {advice}")
        shape: dict[str, Any] = {"clients": clients, "rows": rows, "select": select}
        registry = Registry(transport, spec.name)
        figures = measure(registry, source, seconds=seconds, rounds=rounds, **shape)
    typer.echo(json.dumps(figures) if as_json else _describe(figures))


def _describe(figures: dict[str, Any]) -> str:
    lines = [
        "{model} version {version}: {clients} client(s), {rows} row(s) a request"
        + (", with select" if figures["select"] else ""),
        "fleet     {rows_per_second:,.0f} rows/s, p50 {p50_ms:.3f} ms, p99 {p99_ms:.3f} ms",
        "bare      {bare_rows_per_second:,.0f} rows/s on {runtime}, in batches of {bare_batch}",
        "ratio     {share_of_bare:.2f}",
        "verified  {verified_requests:,} replies, at most {largest_difference:.1e} away",
    ]
    if "set_get_ms" in figures:
        lines.append(
            "overhead  {overhead_in_set_gets:.2f} times a redis-py SET and GET ({set_get_ms:.3f} "
            "ms), less the model's {model_ms:.3f} ms"
        )
    return "\n".join(lines).format(**figures)

"""The fleet beside the bare runtime, in alternating rounds, with every reply checked afterwards."""

import json
from contextlib import closing
from statistics import median
from typing import Any

from broker import BadRequest, Unavailable
from broker.client.baseline import time_set_and_get
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.store import Registry
from broker.wire.errors import Disconnected
from broker.wire.tensors import NUMERIC
from workers.bench.client import FleetLine
from workers.bench.client_pool import ClientPool
from workers.bench.load import Load, summarise
from workers.bench.private import private_worker
from workers.bench.reference import (
    Verifier,
    bare_rate,
    best_batch,
    check_repeats,
    enough_requests,
    own_sample,
)
from workers.models.model import Model
from workers.models.runtimes.options import RuntimeOptions
from workers.models.samples import is_plain
from workers.models.sources.opening import open_source
from workers.models.sources.source import Source
from workers.models.sources.specs import parse_specs
from workers.options.tools import BenchOptions


def bench(options: BenchOptions) -> None:
    [spec] = parse_specs([options.model], signature=options.signature)
    source = open_source(spec, RuntimeOptions(options.runtime, options.device, options.threads))
    shared = ("model", "runtime", "threads", "signature")
    same = [f"--{name}={value}" for name in shared if (value := getattr(options, name))]
    same.append(f"--device={options.device.partition(':')[0]}")  # it inherits our choice of GPU
    place = (options.redis, options.namespace)
    fleet = private_worker(spec.name, same) if options.private else Transport(*place)
    with closing(source), fleet as transport:
        advice = "add --private, or start a fleet with `up`"
        try:
            info = Directory(transport).find(spec.name)
        except Disconnected as error:
            raise Unavailable(f"{error}; {advice}") from None
        if not (info and info.workers):
            raise Unavailable(f"no worker is serving {spec.name!r}; {advice}")
        load = {n: getattr(options, n) for n in ("clients", "rows", "select", "seconds", "rounds")}
        figures = measure(Registry(transport, spec.name), source, **load)
    print(json.dumps(figures) if options.as_json else _describe(figures))


def measure(
    registry: Registry,
    source: Source,
    *,
    clients: int,
    rows: int | None,
    select: bool | None,
    seconds: float,
    rounds: int,
) -> dict[str, Any]:
    """Medians over the rounds. Each ratio is taken within a round, so that drift cancels."""
    catalog, transport = registry.catalog(), registry.transport
    signature, version = catalog.signature, source.default_version(catalog)
    model = source.load(version, registry.weights(version))
    for name, spec in signature.inputs.items():
        if not model.sample and (spec.dtype not in NUMERIC or spec.any_rank or -1 in spec.shape):
            raise BadRequest(
                "for a model with no `sample`, bench invents its inputs, so they must be numbers "
                f"of a fixed shape, and {name} is {spec}"
            )
    has_rows = not all(spec.whole for spec in signature.inputs.values())
    rows = rows if rows and has_rows else 64 if model.batched else 1
    check_repeats(model, rows)
    by_request = not (model.batched and is_plain(signature.outputs))
    policy = None if by_request else signature.policy_output
    wide = bool(policy and (signature.outputs[policy].size or 0) > 256)
    selected = policy if (wide if select is None else select) else None
    best = best_batch(model, seconds / 10) if model.batched else rows
    requests = enough_requests(bare_rate(model, best, seconds / 10), clients, rows, seconds)
    sample = own_sample(model, rows)
    load = Load(signature, rows, requests, seconds, selected, by_request=by_request, sample=sample)
    line = FleetLine(transport.url, transport.namespace, registry.model, version.number)
    verifier, figures = Verifier({version.number: model}), []
    with ClientPool() as pool:
        for number in range(rounds):
            runs = pool.run(line, load, range(number * clients, (number + 1) * clients))
            fleet, bare = summarise(load, runs), bare_rate(model, best, seconds)
            fleet |= {
                "bare_rows_per_second": bare,
                "share_of_bare": fleet["rows_per_second"] / bare,
            }
            if clients == rows == 1:
                fleet |= _lone(registry, model, seconds, fleet["p50_ms"])
            verifier.verify(load, runs)
            figures.append(fleet)
    return {
        "model": registry.model,
        "version": version.number,
        "runtime": model.runtime,
        "clients": clients,
        "rows": rows,
        "select": selected,
        "bare_batch": best,
        "verified_requests": verifier.verified,
        "largest_difference": verifier.difference,
    } | {name: median(round[name] for round in figures) for name in figures[0]}


def _lone(registry: Registry, model: Model, seconds: float, latency_ms: float) -> dict[str, float]:
    model_ms = 1000 / bare_rate(model, 1, seconds / 4)
    if not (times := time_set_and_get(registry.transport, registry.model, seconds)):
        return {}
    plain_ms = median(times) * 1000
    overhead = (latency_ms - model_ms) / plain_ms
    return {"model_ms": model_ms, "set_get_ms": plain_ms, "overhead_in_set_gets": overhead}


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

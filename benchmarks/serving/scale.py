"""How workers add up, and what a request costs Redis, which they all share."""

import re
from itertools import pairwise

from benchmarks.serving import sleeper
from benchmarks.serving.networks import LEVELS, Network
from benchmarks.serving.runs import Figures, checked_run, few_rounds, medians
from benchmarks.serving.servers import start_fleet
from workers.bench.load import Load
from workers.bench.reference import Verifier, enough_requests

_WORKERS, _ROWS = (1, 2, 4, 8), 64
_BATCHES_IN_FLIGHT = 3  # for each worker: one computing, one read ahead, and one on its way
_REQUESTS = {  # by model: clients, rows, and the output selected from
    "tictactoe": [(32, 1, None)],
    "tablut": [(32, 1, "policy"), (32, 1, None), (4, 64, "policy"), (4, 64, None)],
}


def scale(pool, options) -> dict:
    return {"workers": more_workers(pool, options), "redis": redis_costs(pool, options)}


def more_workers(pool, options) -> list[dict]:
    """Requests of 64 rows from one asyncio process. `ideal` is every worker always asleep."""
    batch, seconds, results = sleeper.Sleeper.max_batch, 2 * options.seconds, []
    verifier = Verifier({0: sleeper.Awake()})
    with start_fleet(sleeper.SPEC, options.worker_option) as (server, fleet):
        for running, count in pairwise((1, *_WORKERS)):
            for _ in range(count - running):
                fleet.start("worker", "--model", sleeper.SPEC, *options.worker_option)
            fleet.wait_for_workers("sleeper", count)
            ideal = count * sleeper.capacity(batch)
            in_flight = count * _BATCHES_IN_FLIGHT * batch // _ROWS
            requests = in_flight + enough_requests(ideal, 1, _ROWS, seconds)
            load = Load(
                sleeper.SIGNATURE, _ROWS, requests, seconds, in_flight=in_flight, levels=LEVELS
            )
            rounds = [checked_run(pool, server, load, 1, verifier) for _ in few_rounds(options)]
            results.append({"workers": count, "ideal": ideal, **medians(rounds), "rounds": rounds})
    return results


def redis_costs(pool, options) -> list[dict]:
    """All of Redis's threads count, with the append-only file on."""

    def run(clients: int, rows: int, select: str | None) -> Figures:
        load, before = network.load(clients, rows, options.seconds, select=select), traffic()
        figures = checked_run(pool, server, load, clients, network.verifier)
        sent = figures["rows"] / rows + clients  # each client warms up with one
        return {
            "us_per_request": figures["redis_us_per_row"] * rows,
            "bytes_per_request": (traffic() - before) / sent,
        }

    def traffic() -> int:
        stats = fleet.transport.execute(model, "INFO", "stats")
        return sum(map(int, re.findall(rb"total_net_(?:in|out)put_bytes:(\d+)", stats)))

    results = []
    for model, shapes in _REQUESTS.items():
        network = Network(model)
        with start_fleet(model, options.worker_option) as (server, fleet):
            rounds = [[run(*shape) for shape in shapes] for _ in few_rounds(options)]
        for (clients, rows, select), own in zip(shapes, zip(*rounds, strict=True), strict=True):
            shape = {"model": model, "clients": clients, "rows": rows, "select": bool(select)}
            results.append(shape | medians(own) | {"rounds": own})
    return results

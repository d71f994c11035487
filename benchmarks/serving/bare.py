"""What serving adds to the bare runtime, on one model thread. These are `plyfleet bench`'s runs."""

from contextlib import closing

from broker.registry.store import Registry
from workers.bench.measure import measure
from workers.bench.private import private_worker
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_source
from workers.models.sources.specs import parse_specs


def bare(pool, options) -> dict:
    return {
        "batches": _beside_bare("tablut", options, clients=4, rows=64, select=True),
        "lone": _beside_bare("tictactoe", options, clients=1, rows=1, select=False),
    }


def _beside_bare(model: str, options, **shape) -> dict:
    source = open_source(parse_specs([model])[0], RuntimeOptions(threads=1))
    flags = ["--model", model, "--threads", "1", *options.worker_option]
    with closing(source), private_worker(model, flags) as transport:
        length = {"seconds": options.seconds, "rounds": options.repeats + 2}
        return measure(Registry(transport, model), source, **length, **shape)

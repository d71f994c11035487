"""What serving adds to the bare runtime, on one model thread. These are `plyfleet bench`'s runs."""

from contextlib import closing

from broker.registry import Registry
from workers.commands.benchmark.measure import measure
from workers.commands.benchmark.private import private_worker
from workers.models.runtime import RuntimeOptions
from workers.models.sources import open_source
from workers.models.specs import parse_specs


def bare(crew, options) -> dict:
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

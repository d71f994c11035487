"""Can one actor keep a worker busy, and what does a simulation cost it?

    python benchmarks/selfplay.py [--seconds 30] [--game tablut] [options for plyfleet selfplay]

It runs a private redis-server, a one-thread worker and one actor, with no trainer. The bare
runtime is timed in this process, before and after, while nothing else is at work.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from broker import Client
from broker.connection.backoff import UntilStopped
from broker.connection.transport import Transport
from broker.registry.store import Registry
from workers.games import BUILT_IN, load_game
from workers.models.model import Model
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_source
from workers.models.sources.specs import parse_specs
from workers.process.server import choose_port

PLYFLEET = (sys.executable, "-m", "cli")
START_SECONDS = 300
WARM_UP = 10_000  # simulations

Stats = Mapping[str, Any]


@contextmanager
def running(*command: str) -> Iterator[None]:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def bare_rate(model: Model, game: str, seconds: float) -> float:
    """Rows a second in full batches."""
    rules = load_game(game)
    batch = {"board": np.array([rules.planes(rules.initial())] * model.max_batch)}
    rows, started = 0, time.monotonic()
    while (elapsed := time.monotonic() - started) < seconds:
        model.predict(batch)
        rows += model.max_batch
    return rows / elapsed


def heartbeats(fleet: Client, game: str) -> dict[str, Stats]:
    """Each role's stats, as soon as the actor is under way."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        stats = {member.role: member.stats for member in fleet.info(game).members}
        if "worker" in stats and stats.get("selfplay", {}).get("simulations", 0) > WARM_UP:
            return stats
        time.sleep(0.2)
    sys.exit("the worker and the actor are not both running")


def measure(url: str, game: str, seconds: float, actor_options: list[str]) -> None:
    with ExitStack() as stack:
        registry = Registry(stack.enter_context(Transport(url)), game)
        source = open_source(parse_specs([game])[0], RuntimeOptions(device="cpu", threads=1))
        stack.callback(source.close)
        UntilStopped(threading.Event()).retry(lambda: source.register(registry))
        version = registry.catalog().resolve()
        model = source.load(version, registry.weights(version))
        bare_before = bare_rate(model, game, seconds / 6)
        place = ("--redis", url, "--model", game)
        with (
            Client(url) as fleet,
            running(*PLYFLEET, "worker", *place, "--device", "cpu", "--threads", "1"),
            running(*PLYFLEET, "selfplay", *place, *actor_options),
        ):
            first = heartbeats(fleet, game)
            time.sleep(seconds)
            last = heartbeats(fleet, game)
        bare_after = bare_rate(model, game, seconds / 6)

    def rate(role: str, counter: str) -> float:
        before, after = first[role], last[role]
        return float(after[counter] - before[counter]) / (after["seconds"] - before["seconds"])

    rows, bare = rate("worker", "rows"), (bare_before + bare_after) / 2
    cpu, simulations = rate("selfplay", "cpu_seconds"), rate("selfplay", "simulations")
    print(f"bare {model.runtime}: {bare:,.0f} rows/s ({bare_before:,.0f}, then {bare_after:,.0f})")
    print(
        f"worker: {rows:,.0f} rows/s, {rows / bare:.2f} of bare; "
        f"mean batch {rows / rate('worker', 'batches'):.1f}, "
        f"busy {rate('worker', 'busy_seconds'):.0%}"
    )
    print(
        f"actor: {1e6 * cpu / simulations:.1f} us of CPU and {rows / simulations:.2f} rows "
        "a simulation; "
        f"{simulations:,.0f} simulations/s, {rate('selfplay', 'games'):.1f} games/s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--game", choices=BUILT_IN, default="tablut")
    parser.add_argument("--seconds", type=float, default=30)
    options, actor_options = parser.parse_known_args()
    port = str(choose_port(0))
    server = ("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
    with tempfile.TemporaryDirectory() as folder, running(*server, "--dir", folder):
        measure(f"redis://127.0.0.1:{port}", options.game, options.seconds, actor_options)


if __name__ == "__main__":
    main()

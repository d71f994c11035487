"""Can one actor keep a worker busy, and what does a simulation cost it?

    python benchmarks/selfplay.py [--seconds 30] [--game tablut] [options for plyfleet selfplay]

It runs `up`'s server, a one-thread worker and one actor, with no trainer. The bare
runtime is timed in this process, before and after, while nothing else is at work.
"""

import argparse
import sys
import time
from contextlib import closing

from broker import Client
from broker.registry.store import Registry
from workers.bench.private import PrivateFleet, private_fleet
from workers.bench.reference import bare_rate
from workers.games import BUILT_IN
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_source
from workers.models.sources.specs import parse_specs

START_SECONDS = 300
WARM_UP = 10_000  # simulations


def heartbeats(fleet: Client, game: str) -> dict[str, dict]:
    """Each role's stats, as soon as the actor is under way."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        stats = {member.role: member.stats for member in fleet.info(game).members}
        if "worker" in stats and stats.get("selfplay", {}).get("simulations", 0) > WARM_UP:
            return stats
        time.sleep(0.2)
    sys.exit("the worker and the actor are not both running")


def measure(fleet: PrivateFleet, game: str, seconds: float, actor_options: list[str]) -> None:
    registry = Registry(fleet.transport, game)
    source = open_source(parse_specs([game])[0], RuntimeOptions(device="cpu", threads=1))
    with closing(source), Client(fleet.transport.url) as client:
        version = source.register(registry).resolve()
        model = source.load(version, registry.weights(version))
        bare_before = bare_rate(model, model.max_batch, seconds / 6)
        fleet.start("worker", "--model", game, "--device", "cpu", "--threads", "1")
        fleet.start("selfplay", "--model", game, *actor_options)
        first = heartbeats(client, game)
        time.sleep(seconds)
        last = heartbeats(client, game)
        fleet.supervisor.stop(down_to=1)
        bare_after = bare_rate(model, model.max_batch, seconds / 6)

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
    with private_fleet() as fleet:
        measure(fleet, options.game, options.seconds, actor_options)


if __name__ == "__main__":
    main()

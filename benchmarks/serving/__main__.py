"""Measure plyfleet beside other servers, and against its targets. Run it from the clone's root."""

import argparse
import json
import logging
import os
import resource
import sys
from pathlib import Path
from statistics import geometric_mean

from benchmarks.serving.compare import LOADS, SERVERS, compare
from broker import FleetError
from workers.commands.benchmark.crew import Crew

MODELS = ("tictactoe", "tablut")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    for flag, known in {"servers": SERVERS, "models": MODELS, "loads": LOADS}.items():
        parser.add_argument(f"--{flag}", nargs="+", choices=known, default=list(known))
    parser.add_argument("--seconds", type=float, default=0.8, help="the length of one run")
    parser.add_argument("--repeats", type=int, default=5, help="rounds; slow peers get fewer")
    parser.add_argument("--worker-option", action="append", default=[], metavar="=--FLAG=VALUE")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="a folder")
    parser.add_argument("--verbose", action="store_true", help="show what the servers print")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    logging.basicConfig(level=logging.DEBUG if options.verbose else logging.WARNING)
    for name in [name for name in os.environ if name.startswith("PLYFLEET_")]:
        del os.environ[name]  # the defaults are what is measured
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Crew(preload=["benchmarks.serving.lines", "uvloop"]) as crew:
        cases = compare(crew, options)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.json").write_text(json.dumps({"compare": cases}, indent=1))
    if {"plyfleet", "mosec"} <= set(options.servers):
        r = [min(c["servers"][m]["ratio"] for m in ("mosec off", "mosec on")) for c in cases]
        print(*(f"{x:.2f}" for x in r), f"geometric mean {geometric_mean(r):.2f}")


if __name__ == "__main__":
    try:
        main()
    except FleetError as error:
        sys.exit(f"error: {error}")

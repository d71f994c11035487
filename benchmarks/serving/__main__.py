"""Measure plyfleet beside other servers, and against its targets.

Run it on Linux, from the root of a clone, after `make peers`. It leaves results.json, results.md
and serving.svg in --out.
"""

import argparse
import json
import logging
import os
import platform
import re
import resource
import signal
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

from benchmarks.serving.bare import bare
from benchmarks.serving.calls import KINDS, calls
from benchmarks.serving.compare import LOADS, MODELS, SERVERS, compare, dtypes
from benchmarks.serving.footprint import footprint
from benchmarks.serving.gateway import gateway
from benchmarks.serving.growth import growth
from benchmarks.serving.requests import requests
from benchmarks.serving.scale import scale
from benchmarks.serving.servers import PRELOAD, ROOT
from benchmarks.serving.swaps import swaps
from benchmarks.serving.tables import render
from benchmarks.serving.targets import judge
from broker import FleetError
from workers.bench.client_pool import ClientPool
from workers.models.runtimes.options import RuntimeOptions
from workers.process.cores import available_cores
from workers.process.server import installed_servers

PARTS = {
    part.__name__: part
    for part in (calls, dtypes, requests, compare, gateway, bare, swaps, growth, footprint, scale)
}


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    def above_zero(kind: type):
        def number(text: str):
            if not 0 < kind(text) < 1000:
                raise argparse.ArgumentTypeError(f"expected above 0 and below 1000, got {text}")
            return kind(text)

        return number

    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="*", choices=[*PARTS, "all"], default=["compare"], help="what to measure")
    for name, known in {"servers": SERVERS, "models": MODELS, "loads": LOADS}.items():
        add(
            f"--{name}",
            nargs="+",
            choices=known,
            default=list(known),
            help="for `compare`, `dtypes` and `gateway`",
        )
    add("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="for `calls`")
    add("--baseline", default="7e81a7b", metavar="COMMIT", help="for `calls` and `requests`")
    add("--seconds", type=above_zero(float), default=0.8, help="a run; some take a multiple")
    add("--repeats", type=above_zero(int), default=5, help="rounds; what is slow gets fewer")
    add("--worker-option", action="append", default=[], help="as in --worker-option=--threads=2")
    add("--out", type=Path, default=Path("build/bench"), help="the folder for the results")
    add("--keep", action="store_true", help="keep the other parts of the results in --out")
    add("--verbose", action="store_true", help="show what the servers print")
    return parser.parse_args(arguments)


def main(options: argparse.Namespace) -> None:
    logging.basicConfig(level=logging.DEBUG if options.verbose else logging.WARNING)
    for name in [name for name in os.environ if name.startswith("PLYFLEET_")]:
        del os.environ[name]  # the defaults are what is measured
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    options.out.mkdir(parents=True, exist_ok=True)
    file = options.out / "results.json"
    results = (
        json.loads(file.read_text()) if options.keep and file.exists() else {"about": _about()}
    )
    with ClientPool(PRELOAD) as pool:
        for name in PARTS if "all" in options.parts else options.parts:
            began = time.monotonic()
            results[name] = PARTS[name](pool, options)
            how = [f"--seconds {options.seconds:g} --repeats {options.repeats}"]
            took = f"{time.monotonic() - began:.0f} s with {' '.join(how + options.worker_option)}"
            results["about"][f"`{name}`"] = took
            print(f"{name}: {took}", file=sys.stderr)
            _save(results, file)  # now, in case a later part fails
    _save(results, file)
    if "compare" in results:
        from benchmarks.serving.chart import draw

        draw(results["compare"], options.out / "serving.svg")
    print(render(results))


def _save(results: dict, file: Path) -> None:
    results["targets"] = judge(results)
    file.write_text(json.dumps(results, indent=1))
    file.with_suffix(".md").write_text(render(results))


def _about() -> dict[str, str]:
    if not (redis := next(iter(installed_servers()), None)):
        sys.exit("error: the benchmark needs redis-server or valkey-server on the PATH")
    server = subprocess.run([redis, "--version"], capture_output=True, text=True).stdout
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    pins = (ROOT / "benchmarks/peers/requirements.txt").read_text()
    return {
        "Machine": f"{available_cores()} cores of {cpu[1] if cpu else platform.machine()}",
        "Model threads": str(RuntimeOptions().thread_count),
        "Software": f"Python {platform.python_version()}, {server.partition(' sha')[0]}, "
        f"LiteRT {metadata.version('ai-edge-litert')}",
        "Peers": ", ".join(re.findall(r"^(?:mosec|litserve)==\S+", pins, re.MULTILINE)),
    }


if __name__ == "__main__":
    arguments = parse()
    if sys.platform != "linux":
        sys.exit("error: the benchmark reads /proc, so it needs Linux; `plyfleet bench` does not")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that folders are removed
    try:
        main(arguments)
    except (FleetError, OSError) as error:
        sys.exit(f"error: {error}")

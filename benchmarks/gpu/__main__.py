"""Check each installed runtime on this machine's GPU, or with none on its CPU.

It needs the `serve` extra, and no network. It fails if anything is wrong, but not if it is slow.
"""

import argparse
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

RUNTIMES = {
    "tensorflow": ("tensorflow", "keras"),
    "pytorch": ("torch",),
    "onnx": ("onnxruntime", "onnx"),
}
NEEDED = "hiredis msgpack msgspec numpy prometheus_client psutil redis rich safetensors typer"
ROOT = Path(__file__).parents[2]
NOT_CHECKED = 3
"""The exit status of a check whose runtime was built without CUDA."""
_LONGEST_CHECK = 1800  # seconds


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=list(RUNTIMES))
    parser.add_argument("--device", default="auto", metavar="auto|cpu|gpu|gpu:N")
    parser.add_argument("--blocks", type=int, help="of the network: 10 on a GPU, 3 on a CPU")
    parser.add_argument("--filters", type=int, help="128 on a GPU, 32 on a CPU")
    parser.add_argument("--seconds", type=float, default=2, help="of each timing")
    parser.add_argument("--rounds", type=int, default=3, help="of timings")
    given = parser.parse_args()
    if missing := _missing(NEEDED.split()):
        parser.exit(2, f"error: install plyfleet[serve], which has {missing}\n")

    from broker import FleetError
    from workers.models.runtimes import gpus
    from workers.process.server import installed_servers

    try:
        gpus.use_device(given.device)
        gpus.require_gpu(given.device)
    except FleetError as error:
        parser.exit(2, f"error: {error}\n")
    on_gpu = gpus.usual_device() == "cuda"
    blocks, filters = (
        given.blocks or (10 if on_gpu else 3),
        given.filters or (128 if on_gpu else 32),
    )
    place = "the GPU" if on_gpu else f"the CPU ({gpus.find_gpus().trouble})"
    print(f"On {place}, with {blocks} blocks of {filters} filters on a 9x9 board.", flush=True)
    if not installed_servers():
        print("No redis-server is on PATH, so the speeds are those of fakeredis.", flush=True)
    environment = {name: v for name, v in os.environ.items() if not name.startswith("PLYFLEET_")}
    environment["GPU_CHECK_SIZE"] = f"{blocks} {filters}"
    environment["PYTHONPATH"] = os.pathsep.join(
        [str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])]
    )
    options = ["gpu" if on_gpu else "cpu", str(given.seconds), str(given.rounds)]
    statuses = {name: _check(name, options, environment) for name in given.runtimes}
    passed = [name for name, status in statuses.items() if status == 0]
    failed = [name for name, status in statuses.items() if status not in (0, NOT_CHECKED)]
    print(f"Right on {place.partition(' (')[0]}: {', '.join(passed) or 'none'}.", end=" ")
    print(f"Failed: {', '.join(failed) or 'none'}.")
    return int(bool(failed or not passed))


def _check(name: str, options: list[str], environment: dict[str, str]) -> int:
    """In a process of its own: two runtimes may bring different CUDAs, and either may crash."""
    print(name, flush=True)
    if missing := _missing(RUNTIMES[name]):
        print(f"  not checked: it lacks {missing}")
        return NOT_CHECKED
    command = [sys.executable, "-m", "benchmarks.gpu.check", name, *options]
    try:
        return subprocess.call(command, env=environment, timeout=_LONGEST_CHECK)
    except subprocess.TimeoutExpired:
        print(f"  FAILED: it did not finish in {_LONGEST_CHECK} s")
        return 1


def _missing(packages) -> str:
    return ", ".join(package for package in packages if not find_spec(package))


if __name__ == "__main__":
    sys.exit(main())

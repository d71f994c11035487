"""The serving benchmark at toy size, against plyfleet alone. No figure here is judged."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.serving import sleeper
from broker import ModelError
from tests.support.servers import on_a_real_server
from tests.support.serving import Scale
from workers.bench.client import FleetLine, run_client
from workers.bench.load import Load
from workers.bench.reference import Verifier

LOAD = Load(sleeper.SIGNATURE, rows=3, requests=20, seconds=60, levels=8)


def benchmark(out, options):
    toy = f"--models tictactoe --seconds 0.05 --repeats 1 {options}".split()
    command = [sys.executable, "-m", "benchmarks.serving", "--out", out, *toy]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.long
@on_a_real_server
def test_a_comparison_leaves_results_tables_and_a_chart(tmp_path):
    result = benchmark(tmp_path, "--servers plyfleet gateway --loads 32x1")
    assert result.returncode == 0, result.stderr
    [case] = json.loads((tmp_path / "results.json").read_text())["compare"]
    direct, gateway = case["servers"]["plyfleet"], case["servers"]["gateway"]
    assert case["verified"] == direct["rows"] + gateway["rows"] >= 64
    assert gateway["ratio"] == direct["rows_per_second"] / gateway["rows_per_second"]
    shares = [gateway[f"{process}_us_per_row"] for process in ("redis", "worker", "gateway")]
    assert min(shares) > 0
    assert gateway["server_us_per_row"] == pytest.approx(sum(shares))
    assert gateway["peak_mb"] > direct["peak_mb"] > 0
    assert "| Case | plyfleet | plyfleet's gateway |" in (tmp_path / "results.md").read_text()
    assert (
        "32 processes of 1 row" in ElementTree.parse(tmp_path / "serving.svg").getroot().itertext()
    )


@on_a_real_server
def test_a_server_with_another_network_fails_the_run(tmp_path):
    result = benchmark(tmp_path, "--servers plyfleet --loads async --worker-option=--blocks=1")
    assert result.returncode == 1
    assert "away from what version 0 gives" in result.stderr
    assert not list(tmp_path.iterdir())


class Served(sleeper.Awake, Scale):
    pass


@pytest.fixture
def line(serve, transport):
    serve("awake", Served)
    return FleetLine(transport.url, transport.namespace, "awake")


@pytest.mark.parametrize("select", [None, "policy"])
@pytest.mark.parametrize("in_flight", [0, 4])
def test_one_wrong_number_among_the_replies_is_found(line, select, in_flight):
    load, verifier = (
        replace(LOAD, select=select, in_flight=in_flight),
        Verifier({0: sleeper.Awake()}),
    )
    first, second = (run_client(line, load, 1, time.monotonic) for _ in range(2))
    first.cut(5)
    verifier.verify(load, [first, second])
    assert verifier.verified == 25
    for wrong in (second.outputs["policy"].flat[-1] + 1, np.nan):
        second.outputs["policy"].flat[-1] = wrong
        with pytest.raises(ModelError, match="'policy' is"):
            verifier.verify(load, [first, second])
    first.versions[2] = 7
    with pytest.raises(ModelError, match="version 7"):
        verifier.verify(load, [first])


def test_an_open_loop_counts_the_wait_to_be_sent(line):
    """All are due at once and one is in flight, so the last has waited for the whole run."""
    run = run_client(line, replace(LOAD, in_flight=1, rate=1e9), 1, time.monotonic)
    assert len(run.latencies) == LOAD.requests
    assert (np.diff(run.latencies) > 0).all()


def test_inputs_do_not_repeat_within_or_between_seeds():
    load = replace(LOAD, rows=64, requests=500)
    boards = np.concatenate([load.make(seed).inputs["board"].reshape(-1, 18) for seed in (1, 2)])
    assert len({board.tobytes() for board in boards}) == len(boards)

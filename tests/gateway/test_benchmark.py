"""The benchmark's part for the gateway, at toy size. No figure here is judged."""

import json

import pytest

from tests.benchmarks.test_runs import benchmark
from tests.support.servers import on_a_real_server


@pytest.mark.long
@on_a_real_server
def test_both_protocols_are_measured_beside_the_library(tmp_path):
    result = benchmark(tmp_path, "--parts gateway --loads 4x64")
    assert result.returncode == 0, result.stderr
    [case] = json.loads((tmp_path / "results.json").read_text())["gateway"]
    library, _, grpc = case["ways"].values()
    assert grpc["share"] == grpc["rows_per_second"] / library["rows_per_second"]
    assert "| Case | The library | HTTP | gRPC |" in (tmp_path / "results.md").read_text()

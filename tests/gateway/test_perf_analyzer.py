"""Triton's load generator, which reads the metadata, the configuration and the statistics."""

import re
import subprocess

import pytest

from tests.support.needs import need

pytestmark = pytest.mark.long  # and its wheel needs a newer glibc than many machines have


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.parametrize(
    "options",
    [
        "-m scale -b 3",
        "-m scale -b 3 -x 1 --async --concurrency-range 4",
        "-m running -b 3 --shape series:5",
        "-m shout --shape text:3 --string-data hello",
        "-m wild -b 3",
    ],
)
def test_it_measures_the_client_s_side_and_the_server_s(gateway, protocol, options):
    address = gateway.grpc_address if protocol == "grpc" else gateway.address
    briefly = "--measurement-interval 100 --stability-percentage 999"
    command = [need("perf_analyzer"), "-i", protocol, "-u", address, *options.split()]
    result = subprocess.run(
        [*command, *briefly.split()], capture_output=True, text=True, timeout=120, env={}
    )
    assert result.returncode == 0, result.stdout + result.stderr

    def figure(name):
        return int(re.search(rf"{name}:? (\d+)", result.stdout)[1])

    answered = figure("Successful request count")
    assert answered == pytest.approx(figure("Request count"), rel=0.5)
    assert figure("Inference count") == pytest.approx(3 * answered, rel=0.2)
    assert 0 < figure("Execution count") <= figure("Inference count")
    assert 0 < figure("compute infer") < figure("Avg request latency")

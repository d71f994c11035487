"""A worker whose model holds the GIL is alive. One that is stopped, dead or stuck so is not."""

import signal
from pathlib import Path

import psutil
import pytest

from tests.support.processes import is_running
from tests.support.waiting import wait_until

MODEL = f"greedy={Path(__file__).with_name('fragile.py')}:Greedy"


@pytest.fixture
def start_two(plyfleet, server):
    def start(*options):
        workers = [plyfleet.start("worker", "--model", MODEL, *options) for _ in range(2)]
        return [worker.wait_for("serving version") for worker in workers]

    return start


def holder_and_other(workers, folder):
    [holder] = wait_until(lambda: [w for w in workers if (folder / f"ran-{w.pid}").exists()])
    return holder, *(set(workers) - {holder})


def test_a_model_that_holds_the_gil_keeps_its_request_and_is_still_listed(
    start_two, fleet, tmp_path
):
    def is_answered():
        assert len(fleet.info("greedy").workers) == 2
        return future.done()

    start_two()
    wait_until(lambda: len(fleet.info("greedy").workers) == 2)
    future = fleet.submit("greedy", [7, 7])  # longer than a lease, and than a heartbeat's life
    wait_until(is_answered)
    assert future.result()["echo"] == 7
    assert [path.read_text() for path in tmp_path.glob("ran-*")] == ["1\n"]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP, None], ids=str)
def test_it_is_rescued_when_it_dies_freezes_or_hangs_with_the_gil(start_two, fleet, tmp_path, fate):
    workers = start_two() if fate else start_two("--hang-seconds=1")
    future = fleet.submit("greedy", [7, 1000])
    victim, survivor = holder_and_other(workers, tmp_path)
    children = psutil.Process(victim.pid).children()
    if fate:
        victim.signal(fate)
    assert future.result()["pid"] == survivor.pid
    victim.kill()
    wait_until(lambda: not any(is_running(child.pid) for child in children))

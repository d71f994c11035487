import signal
import time
from pathlib import Path

import pytest

from broker import ModelError
from broker.queues.requests import SUSPECT_DELIVERY, RequestQueue
from tests.inference.fragile import DIE
from tests.support.waiting import wait_until

MODEL = f"fragile={Path(__file__).with_name('fragile.py')}:Fragile"
STREAM = "plyfleet:{fragile}:requests"


@pytest.fixture
def start_workers(plyfleet, server):
    def start(count, *options):
        workers = [plyfleet.start("worker", "--model", MODEL, *options) for _ in range(count)]
        return [worker.wait_for("serving version") for worker in workers]

    return start


def holder(workers, folder):
    return wait_until(lambda: [w for w in workers if (folder / f"ran-{w.pid}").exists()])[0]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_another_worker_answers_for_one_that_dies_or_freezes(start_workers, fleet, tmp_path, blow):
    workers = start_workers(2)
    future = fleet.submit("fragile", [7, 1])
    victim = holder(workers, tmp_path)
    victim.signal(blow)
    [survivor] = set(workers) - {victim}
    assert (future.result()["echo"], future.result()["pid"]) == (7, survivor.pid)
    if blow == signal.SIGSTOP:
        victim.signal(signal.SIGCONT)
        assert survivor.stop() == 0
        assert fleet.predict("fragile", [8, 0])["pid"] == victim.pid


@pytest.mark.chaos
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rescue_takes_under_three_seconds(start_workers, fleet, tmp_path, blow):
    workers = start_workers(2)
    future = fleet.submit("fragile", [7, 0.3])
    victim = holder(workers, tmp_path)
    victim.signal(blow)
    struck = time.monotonic()
    assert future.result()["pid"] != victim.pid
    print(f"answered {time.monotonic() - struck:.2f} s after {blow.name}")
    assert time.monotonic() - struck < 3


def test_a_request_that_kills_workers_is_set_aside_and_its_mates_served(start_workers, fleet):
    workers = start_workers(SUSPECT_DELIVERY + 1, "--max-wait-ms", 100)
    values = [1, 2, 3, DIE, 4, 5, 6]
    futures = {value: fleet.submit("fragile", [value, 0], timeout=60) for value in values}
    with pytest.raises(ModelError, match="set aside"):
        futures.pop(DIE).result()
    assert [future.result()["echo"] for future in futures.values()] == list(futures)
    assert sum(worker.alive for worker in workers) == 1


def test_sigterm_finishes_what_is_held_and_reads_no_more(start_workers, fleet, server, tmp_path):
    [worker] = start_workers(1)
    held = fleet.submit("fragile", [7, 2])
    holder([worker], tmp_path).signal(signal.SIGTERM)
    later = fleet.submit("fragile", [8, 0])
    assert worker.wait() == 0
    assert held.result()["echo"] == 7
    assert "in all, 1 requests, 1 rows in 1 batches" in worker.log
    assert server.redis.xinfo_consumers(STREAM, "workers") == []
    start_workers(1)
    assert later.result()["echo"] == 8


def test_two_hundred_readers_that_vanish_leave_no_consumers(serve, transport, server, fleet):
    stream = "plyfleet:{scale}:requests"
    for number in range(100):
        with RequestQueue(transport, "scale", 1000, 1.5) as queue:
            for _ in range(2):
                queue.send([], (1, 1))
                queue.receive()
        # And one that is killed, holding an entry.
        server.redis.xadd(stream, {"body": b""})
        server.redis.xreadgroup("workers", f"killed-{number}", {stream: ">"})
    serve()
    wait_until(lambda: len(server.redis.xinfo_consumers(stream, "workers")) <= 1)
    wait_until(lambda: fleet.info("scale").backlog == 0)

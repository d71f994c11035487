from collections import defaultdict
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.queues.replies import Delivery
from broker.queues.requests import SUSPECT_DELIVERY
from broker.wire.codec import Layout
from workers.inference.batcher import LONG_RUN, LOW_TURN, Batcher
from workers.inference.jobs import Job
from workers.inference.pace import Pace

MAX_BATCH = 8
VERSIONS = [SimpleNamespace(max_batch=MAX_BATCH) for _ in range(2)]


def job(rows=1, priority=0, version=0, width=1, deliveries=1):
    delivery, layout = (
        Delivery(priority, b"1-0", b"", 0, deliveries),
        Layout(rows, (width,), False, {}),
    )
    return Job(delivery, None, 0, VERSIONS[version], {}, layout, {}, False, rows)


jobs = st.builds(
    job,
    rows=st.integers(1, 10) | st.integers(1, 200),
    priority=st.integers(0, 1),
    version=st.integers(0, 1),
    width=st.integers(1, 2),
    deliveries=st.sampled_from([1, 1, 1, 2, SUSPECT_DELIVERY]),
)


@given(st.lists(jobs | st.sampled_from(["take", "fail"]), max_size=60))
def test_every_row_runs_once_and_in_order_among_its_own_kind(events):
    batcher, spans, failed = Batcher(), defaultdict(list), set()

    def take():
        parts = batcher.take()
        assert 0 < sum(end - start for _, start, end in parts) <= MAX_BATCH
        assert (
            len({(id(j.served), j.delivery.priority, j.layout.row_shapes) for j, _, _ in parts})
            == 1
        )
        assert len(parts) == 1 or not any(j.is_suspect for j, _, _ in parts)
        for part, start, end in parts:
            assert part not in failed
            spans[part] += range(start, end)
            assert end - start == part.rows or part.rows > MAX_BATCH
        return parts

    for event in events:
        if isinstance(event, Job):
            batcher.add(event)
        elif batcher and (parts := take()) and event == "fail":
            batcher.drop(parts[-1][0])
            failed.add(parts[-1][0])
    while batcher:
        take()
    for added in {event for event in events if isinstance(event, Job)} - failed:
        assert spans[added] == list(range(added.rows))
    assert batcher.room(MAX_BATCH) == (MAX_BATCH, MAX_BATCH)
    assert not batcher.is_full(1)


def test_low_priority_gets_one_batch_in_a_few_while_both_wait():
    batcher = Batcher()
    for _ in range(3 * LOW_TURN):
        batcher.add(job(MAX_BATCH, priority=1))
        batcher.add(job(MAX_BATCH))
    order = [batcher.take()[0][0].delivery.priority for _ in range(2 * LOW_TURN)]
    assert order == ([0] * (LOW_TURN - 1) + [1]) * 2


def test_a_huge_request_lets_others_be_read_and_served():
    batcher, small = Batcher(), job()
    batcher.add(job(1000 * MAX_BATCH))
    for _ in range(LONG_RUN):
        assert batcher.room(MAX_BATCH)[0] == 0
        batcher.take()
    assert batcher.room(MAX_BATCH)[0] == MAX_BATCH
    batcher.add(small)
    assert small in [part[0] for _ in range(LONG_RUN + 1) for part in batcher.take()]


def test_huge_low_requests_do_not_keep_normal_ones_from_being_read():
    batcher = Batcher()
    while batcher.room(MAX_BATCH)[1]:
        batcher.add(job(1000 * MAX_BATCH, priority=1))
        while not batcher.room(MAX_BATCH)[1] and len(batcher._long) < len(batcher):
            batcher.take()
    assert batcher.room(MAX_BATCH) == (MAX_BATCH, 0)


def test_the_linger_follows_the_fixed_cost_of_a_batch():
    gpu, cpu = Pace(), Pace()
    for rows in [1, 31] * 30:
        gpu.note_batch(rows, 0.008 + rows * 1e-5)
        cpu.note_batch(rows, rows * 1e-4)
    assert gpu.linger(held=1, crowd=32) == pytest.approx(0.004, rel=0.05)
    assert 0 < cpu.linger(held=1, crowd=32) < 0.0002
    assert gpu.linger(held=1, crowd=1) == gpu.linger(held=30, crowd=32) == 0


def test_a_crowd_is_computed_in_parts_only_where_a_batch_has_little_fixed_cost():
    def first_batch(fixed_seconds):
        pace, batcher = Pace(), Batcher()
        for rows in [1, 30, 8, 16] * 10:
            pace.note_batch(rows, fixed_seconds + rows * 0.001)
        for _ in range(6):
            batcher.add(job())
        return len(batcher.take(pace.ample_rows))

    assert (first_batch(0.0), first_batch(0.01)) == (3, 6)


def test_a_crowd_stays_whole_while_the_fixed_cost_is_unknown():
    pace = Pace()
    for _ in range(50):
        pace.note_batch(64, 0.013)
    assert pace.ample_rows > 1e6

import resource
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.wire.errors import Unavailable
from workers.training.replay import Arrival, ReplayLimits, ReplayStore


def arrival(number, steps=5, size=10):
    return Arrival(f"e{number}", steps, str(number).encode().ljust(size))


def held(store):
    return [int(body) for body in store.bodies(0, store.totals.positions)]


def test_an_id_counts_once_across_restarts_and_after_its_episode_is_evicted(tmp_path):
    limits = ReplayLimits(positions=10)
    store = ReplayStore(tmp_path / "replay", limits)
    store.add(map(arrival, [0, 1, 1, 2, 3]))
    store.close()
    store = ReplayStore(tmp_path / "replay", limits)
    store.add(map(arrival, [0, 3, 4]))
    assert held(store) == [3, 4]
    assert (store.totals.episodes, store.totals.positions, store.totals.held) == (5, 25, 10)


def test_bytes_are_bounded_too_and_the_newest_episode_always_stays(tmp_path):
    store = ReplayStore(tmp_path / "replay", ReplayLimits(bytes=100))
    store.add(arrival(number, size=50) for number in range(9))
    assert held(store) == [7, 8]
    store.add([arrival(9, size=500)])
    assert held(store) == [9]


def test_the_file_and_the_memory_of_ids_stop_growing(tmp_path):
    def size_after(first):
        store = ReplayStore(tmp_path / "replay", ReplayLimits(positions=500, ids=1000))
        for start in range(first, first + 5000, 250):
            store.add(arrival(number, size=500) for number in range(start, start + 250))
        store.close()
        return (tmp_path / "replay").stat().st_size

    early, _, late = (size_after(first) for first in (10_000, 15_000, 20_000))
    assert late <= early * 1.1
    with sqlite3.connect(tmp_path / "replay") as db:
        assert db.execute("SELECT count(*) FROM ids").fetchone() == (1000,)


def folder_size(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def filled(path, made_to_shrink=True):
    """24 MB in 400 episodes."""
    store = ReplayStore(path, ReplayLimits())
    store.add(arrival(number, size=60_000) for number in range(400))
    store.close()
    if not made_to_shrink:  # as the first release made them
        with closing(sqlite3.connect(path)) as db:
            db.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    return path


@pytest.mark.parametrize("made_to_shrink", [True, False])
@pytest.mark.parametrize("limits", [ReplayLimits(positions=500), ReplayLimits(bytes=6_000_000)])
def test_a_smaller_limit_gives_the_disk_back_at_the_start(tmp_path, limits, made_to_shrink):
    store = ReplayStore(filled(tmp_path / "replay", made_to_shrink), limits)
    assert folder_size(tmp_path) < 6_500_000
    store.add([arrival(0)])
    assert held(store) == list(range(300, 400))


def test_a_file_that_has_no_room_to_be_copied_opens_all_the_same(tmp_path, caplog):
    path = filled(tmp_path / "replay", made_to_shrink=False)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, before[1]))
    try:
        store = ReplayStore(path, ReplayLimits(positions=500))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "could not be made smaller" in caplog.text
    assert held(store) == list(range(300, 400))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.lists(st.integers(0, 30), max_size=8), max_size=6), st.integers(1, 40))
def test_it_holds_the_newest_of_the_first_arrivals(tmp_path_factory, batches, capacity):
    store = ReplayStore(tmp_path_factory.mktemp("replay") / "db", ReplayLimits(capacity))
    for batch in batches:
        store.add(arrival(number, steps=1 + number % 7) for number in batch)
    firsts = list(dict.fromkeys(number for batch in batches for number in batch))
    newer = [sum(1 + n % 7 for n in firsts[at + 1 :]) for at in range(len(firsts))]
    assert held(store) == [n for n, after in zip(firsts, newer, strict=True) if after < capacity]
    assert store.totals.episodes == len(firsts)
    store.close()


def test_a_full_disk_stores_none_of_a_batch_and_a_retry_stores_all(tmp_path):
    store = ReplayStore(tmp_path / "replay", ReplayLimits())
    batch = [arrival(number, size=8 << 20) for number in range(4)]
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20 << 20, before[1]))
    try:
        with pytest.raises(OSError, match="replay"):
            store.add(batch)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert store.totals.episodes == 0
    store.add(batch)
    assert held(store) == [0, 1, 2, 3]


def test_a_newer_format_is_refused_untouched(tmp_path):
    path = tmp_path / "replay"
    db = sqlite3.connect(path)
    db.execute("PRAGMA user_version = 2")
    db.close()
    before = path.read_bytes()
    with pytest.raises(Unavailable, match="has format 2"):
        ReplayStore(path, ReplayLimits())
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "replay").write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match=r"replay is damaged.*move it away"):
        ReplayStore(tmp_path / "replay", ReplayLimits())

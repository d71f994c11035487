import io
import json
from dataclasses import astuple

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console
from rich.live import Live

from broker.registry.presence import Member, why_not_served
from broker.registry.shards import ShardInfo
from tests.report.fleets import actor, rating, report, snapshot, trainer, worker
from workers.process.histogram import SECONDS, Histogram
from workers.report.observer import Report
from workers.report.screens import LiveScreen, PlainScreen, draw
from workers.report.text import one_line


def drawn(of):
    console = Console(file=io.StringIO(), width=200)
    console.print(draw(of, versions_shown=2))
    return console.file.getvalue()


def test_a_sound_fleet_has_no_problems():
    assert report(worker(), trainer(untrained=150), actor()).problems == []


@pytest.mark.parametrize(
    ("seen", "sentence"),
    [
        (report(backlog=7), "no worker is serving it, and 7 requests wait"),
        (report(worker(state="failed", error="no file")), "failed to load it: no file"),
        (report(worker(error="4 is corrupt")), "stays on version 3: 4 is corrupt"),
        (report(worker(), trainer(hung="it is stuck")), "t has hung: it is stuck"),
        (report(worker(silent_seconds=7)), "w has been in one batch for 7 s"),
        (report(worker(), trainer(skipped="2 steps overflowed")), "last round, 2 steps"),
        (report(worker(), shards=[ShardInfo(2, "b:1")]), "shard 2 at b:1 does not answer"),
        (
            report(worker(), shards=[ShardInfo(0, backlog=(0, 0))], settings={"shards": 2}),
            "using 1 of --shards 2",
        ),
        (report(worker(errors=25)), "2.5 requests a second get an error"),
        (report(worker(errors=1)), "6.0 requests a minute get an error"),
        (report(worker(), worker("x", version=2)), "1 on version 3, 1 on version 2"),
        (report(worker(version=2), unlike_current=[2]), "`plyfleet promote --model go 2`"),
        (report(worker(), episode_backlog=9), "9 episodes wait, and no trainer is running"),
        (report(worker(), trainer(untrained=400), episode_backlog=1), "behind: 401 episodes"),
        (report(worker(), dead_letters=9, dead_reasons=["NaN"] * 2), "refused 9 episodes"),
        (report(worker(), trainer(set_aside=2, set_aside_reason="huge")), "last is huge"),
        (report(worker(), trainer(), mode="gated"), "no arena runs"),
        (report(worker(), trainer(), mode="pinned"), "pinned to version 3"),
    ],
)
def test_each_problem_is_one_sentence(seen, sentence):
    [problem] = seen.problems
    assert sentence in problem


def test_workers_in_the_middle_of_a_swap_are_no_problem():
    earlier = snapshot(worker(version=2), worker("x", version=2))
    assert Report.between(earlier, snapshot(worker(), worker("x", version=2))).problems == []
    assert report(worker(version=2)).problems == []
    assert (
        report(worker(version=2), worker("x", state="loading"), unlike_current=[2]).problems == []
    )


def test_a_worker_that_is_left_behind_is_named_though_the_others_keep_swapping():
    earlier = snapshot(worker(version=1), worker("x", version=2))
    [problem] = Report.between(earlier, snapshot(worker(version=1), worker("x"))).problems
    assert "1 on version 1, 1 on version 3" in problem


def test_latency_is_that_of_the_window_for_each_worker_and_for_all():
    def waited(*seconds):
        histogram = Histogram(SECONDS)
        histogram.add_all(seconds)
        return msgspec.to_builtins(histogram.counts())

    earlier = snapshot(worker(queue_wait=waited(9)), worker("idle", queue_wait=waited(9)))
    now = snapshot(
        worker(queue_wait=waited(9, *[0.0025] * 98), seconds=12),
        worker("idle", queue_wait=waited(9), seconds=12),
        worker("new", queue_wait=waited(0.4, 0.4)),
    )
    seen = Report.between(earlier, now)
    rates = seen.rates
    assert astuple(rates.workers["w"].queue_wait) == pytest.approx((0.0025, 0.0025, 0.00299))
    assert astuple(rates.queue_wait) == pytest.approx((0.01045, 0.00251, 0.4), rel=1e-3)
    assert rates.workers["idle"].queue_wait is rates.model_time is None
    assert "queue wait 10.45 ms (p99 400.00)" in drawn(seen)


def test_rates_add_over_processes_and_survive_a_restart():
    earlier = snapshot(worker(rows=1000), worker("dead", rows=10**6))
    now = snapshot(worker(rows=1400, seconds=12), worker("new", rows=50, seconds=1))
    assert Report.between(earlier, now).rates.rows == 200 + 50


def test_results_are_recent_once_there_are_enough_games():
    earlier = snapshot(actor(results={"first": 900, "draw": 0, "second": 100}))
    for more, expected in ((10, "white wins 89%"), (100, "white wins 0%")):
        results = {"first": 900, "draw": 0, "second": 100 + more}
        now = snapshot(worker(), actor(results=results, seconds=20))
        assert expected in one_line(Report.between(earlier, now))


@pytest.mark.parametrize(
    ("processes", "role"),
    [
        (
            [worker(rows=9, busy_seconds=9), actor(cpu_seconds=2), trainer(busy_seconds=10)],
            "worker",
        ),
        ([worker(rows=9, busy_seconds=3), actor(cpu_seconds=7), trainer()], "selfplay"),
        ([worker(rows=9, busy_seconds=9), actor(waiting=True), trainer()], "trainer"),
        ([worker(rows=9, busy_seconds=1), trainer(untrained=500)], "trainer"),
        ([worker(rows=9, busy_seconds=9)], "worker"),
        ([worker(rows=9, busy_seconds=1), trainer()], None),
        ([worker(rows=9, busy_seconds=2), actor(), trainer(busy_seconds=9)], "trainer"),
        ([worker(rows=9, busy_seconds=2), actor(), trainer()], "unclear"),
        ([], None),
    ],
)
def test_the_bottleneck(processes, role):
    bottleneck = report(*processes).bottleneck
    assert (bottleneck and bottleneck.role) == role


def test_roles_that_up_is_starting_are_not_missed():
    up = Member("u", "up", {"starting": ["worker", "trainer", "arena"]})
    seen = report(up, episode_backlog=9, backlog=2, mode="gated")
    assert (seen.problems, drawn(seen).count("starting")) == ([], 4)
    assert why_not_served("go", [up]) == "`up` is starting one"


def test_a_long_batch_is_work_and_a_problem_only_if_it_is_long_for_the_model():
    earlier = snapshot(worker(batches=1, busy_seconds=5))
    slow = Report.between(
        earlier, snapshot(worker(batches=1, busy_seconds=5, seconds=20, silent_seconds=10))
    )
    assert (slow.problems, slow.rates.busy["worker"]) == ([], 1)
    beside = [worker(state="hung", hung="a batch"), worker("x", state="loading")]
    assert why_not_served("go", beside).startswith("w has hung: a batch; restart it; one is still")


def test_piped_lines_tell_each_thing_once(capsys):
    screen = PlainScreen(interval=60)
    for waiting in (9, 1200):
        screen.show([report(worker(), episode_backlog=waiting, ratings=[rating(0, 0)])])
    screen.show([Report.unseen("go", "Redis is away")])
    for level in ("INFO", "WARNING"):
        screen.relay("worker", f"12:00:00 {level} news")
    printed = capsys.readouterr()
    assert [line.split(" ", 1)[1][:32] for line in printed.out.splitlines()] == [
        "go: learning: not now: no traine",
        "problem: go: 9 episodes wait, an",
        "problem: go: Redis is away",
    ]
    assert printed.err == "[worker] 12:00:00 WARNING news\n"


def test_the_live_view_prints_each_command_once_and_unfolded():
    console = Console(file=io.StringIO(), width=40)
    screen = LiveScreen(Live(console=console))
    for _ in range(2):
        screen.show([report(trainer(), game="go")])
    for role in ("worker", "arena"):
        assert console.file.getvalue().count(f"`plyfleet {role} --model go`") == 1


def test_the_line_and_the_page_tell_the_whole_story():
    seen = report(
        worker(rows=9000, batches=300, requests=600, busy_seconds=9, runtime="litert"),
        trainer(losses={"policy": 1.25, "value": 0.5}),
        actor(games=55, positions=2000, results={"first": 11, "draw": 0, "second": 44}),
        ratings=[rating(None, -100), rating(0, 0), rating(1, 100), rating(2, 300)],
    )
    assert one_line(seen) == (
        "go version 3 | 5.5 games/s, 200 positions/s | losses: policy 1.250, value 0.500 | "
        "white wins 20%, draws 0%, black wins 80% | Elo 300 (250 to 350) at version 2 | "
        "bottleneck: worker"
    )
    for text in ("mean batch 30.0", "0 ▁▃█ 300", "white W-D-L", "3-2-1", "worker: busy 90%"):
        assert text in drawn(seen)


def test_results_of_three_sides_are_their_recent_mean_outcomes():
    def playing(seconds, games, payoffs):
        told = {"results": {"first": games}, "payoffs": payoffs, "sides": ["a", "b", "c"]}
        return snapshot(worker(), actor(seconds=seconds, **told))

    earlier = playing(10, 100, [-50, 0, 50])
    recent = Report.between(earlier, playing(20, 200, [0, -25, 25]))
    assert "mean outcome a +0.500, b -0.250, c -0.250" in one_line(recent)
    assert Report.between(earlier, playing(20, 125, [-25, 0, 25])).rates.outcomes == [-0.2, 0, 0.2]


def test_text_from_redis_stays_text():
    page = drawn(report(worker(state="failed", error="[/red] [link=x]\x1b[2J")))
    assert "[/red] [link=x]" in page
    assert "\x1b" not in page


NAMES = st.sampled_from(
    [
        *("state", "version", "seconds", "rows", "batches", "busy_seconds", "cpu_seconds", "games"),
        *("results", "first", "losses", "sides", "waiting", "untrained", "episodes_per_round"),
        *("hung", "queue_wait", "sum", "counts", "payoffs", "silent_seconds", "trouble", "began"),
    ]
)
PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
FLAT = PLAIN | st.lists(PLAIN, max_size=2)
VALUES = FLAT | st.dictionaries(NAMES, FLAT, max_size=2)
ROLES = st.sampled_from(["worker", "trainer", "selfplay", "arena"])
PROCESSES = st.lists(
    st.builds(Member, st.sampled_from("ab"), ROLES, st.dictionaries(NAMES, VALUES)), max_size=3
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(PROCESSES, PROCESSES)
def test_no_heartbeat_can_break_a_report(earlier, now):
    seen = Report.between(snapshot(*earlier), snapshot(*now))
    assert one_line(seen).isprintable()
    assert drawn(seen).startswith("go")
    assert json.loads(json.dumps(seen.to_json()))["model"] == "go"

"""Whether it learns: the test's errors, the arena's matches, and the words."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from broker import TensorSpec
from broker.registry.catalog import KEEP_NEWEST
from broker.registry.directory import Directory
from broker.registry.presence import Heartbeat, Member
from broker.registry.stats import TrainerStats
from broker.registry.store import Registry
from tests.report.fleets import report, trainer, worker
from tests.support.serving import manifest_of
from tests.support.waiting import wait_until
from workers.arena import trend_watch
from workers.arena.evidence import RISK, Evidence
from workers.arena.fleet_matches import FleetMatches
from workers.arena.ledger import Ledger
from workers.arena.loop import Arena, ArenaSettings
from workers.games import load_game
from workers.models.model import Model
from workers.report.observer import Observer
from workers.report.trend import Duel, Trend

ARENA = Member("r", "arena", {})
GAIN, OVERALL = Duel(9, 4, 0.75, 44, 8, 12), Duel(9, 0, 0.95, 60, 2, 2)
RISEN = Trend(0, 9, 0, 90, latest=GAIN, change=GAIN, changed=60, rose=True, overall=OVERALL)


def matches_until_clear(chances, rng):
    """chances: of winning a decided opening, in each match. None if it never is."""
    evidence = Evidence()
    for won in rng.binomial(20, chances).tolist():
        if (evidence := evidence.after(won, 20 - won)).is_clear:
            return evidence.matches
    return None


@pytest.mark.parametrize(("chance", "most"), [(0.5, 0), (0.65, RISK)])
def test_looking_again_and_again_finds_no_gain_by_chance(chance, most):
    rng = np.random.default_rng(0)
    errors = [matches_until_clear([chance] * 100, rng) is not None for _ in range(500)]
    assert np.mean(errors) <= most


def test_a_gain_is_soon_clear_even_after_a_long_plateau():
    rng = np.random.default_rng(0)
    for plateau, usual in ((0, 3), (200, 5)):
        lengths = [matches_until_clear([0.5] * plateau + [0.9] * 30, rng) for _ in range(20)]
        assert plateau < np.median(lengths) <= plateau + usual


@pytest.mark.parametrize(
    ("others", "changes", "verdict"),
    [
        (
            [trainer(began=0), ARENA],
            {},
            "yes: without search, version 9 scores 75% against version 4 (+44 =8 -12), "
            "and 95% against version 0 (+60 =2 -2)",
        ),
        ([trainer(began=0), ARENA], {"rose": False}, "falling back: "),
        ([trainer(began=0), ARENA], {"checked": 400}, "levelled off: no clear change since"),
        ([trainer(began=0), ARENA], {"change": None}, "too early to tell: "),
        ([trainer(began=0), ARENA], {"change": None, "checked": 400}, "no clear gain: "),
        ([trainer(began=0), ARENA], {"latest": None, "checked": 400}, "too early to tell: no"),
        ([trainer(began=12), ARENA], {}, "too early to tell: "),
        ([ARENA], {}, f"not now: no trainer is running; {OVERALL}"),
        ([trainer(began=0, learning_rate=0), ARENA], {}, "no: the learning rate is 0"),
        ([trainer(began=0, trouble="the disk"), ARENA], {}, "no: the trainer is held up"),
        ([trainer(began=0, idle_seconds=600), ARENA], {}, "not now: the trainer has had no round"),
        ([trainer(began=0)], {}, "not measured: `plyfleet arena --model go`"),
    ],
)
def test_a_gain_is_a_yes_only_while_it_goes_on(others, changes, verdict):
    seen = report(worker(), *others, game="go", trend=replace(RISEN, **changes))
    assert seen.learning.startswith(verdict)


def test_an_old_gain_says_how_old_it_is():
    verdict = replace(RISEN, changed=7200, checked=10800).verdict()
    assert verdict.startswith("yes: ")
    assert verdict.endswith("; no clear change in the 60 min since")


class Lines(Model):
    """Its weights begin with how much it likes to complete or to block a line; 1 is not at all."""

    inputs = {"board": TensorSpec("uint8", (2, 3, 3))}
    outputs = {"policy": TensorSpec("float32", (9,)), "value": TensorSpec("float32", (1,))}
    ROWS = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 4, 8], [2, 4, 6]])
    LINES = np.eye(9)[[*ROWS, *ROWS[:3].T]].sum(axis=1)

    def __init__(self, weights):
        self.skill = float(weights.split()[0]) - 1

    def predict(self, batch):
        marks = batch["board"].reshape(-1, 2, 9) @ self.LINES.T
        policy = self.skill * (4.0**marks).sum(axis=1) @ self.LINES
        return {"policy": np.float32(policy), "value": np.zeros((len(policy), 1), np.float32)}


def test_time_runs_from_the_first_match_and_on_while_no_version_comes(
    serve, fleet, transport, tmp_path
):
    serve("ttt", Lines, game="tictactoe")
    registry, game, now = Registry(transport, "ttt"), load_game("tictactoe"), [0.0]
    ledger = Ledger(game, tmp_path / "ratings.json")
    matches = FleetMatches(fleet, "ttt", game, 0, threading.Event())
    watch = trend_watch.TrendWatch(matches, ledger, lambda: now[0])

    def answer_after(*pauses):
        for pause in pauses:
            now[0] += pause
            watch.step(registry.catalog(), began=0)
        return ledger.trend.verdict().partition(":")[0]

    assert answer_after(0, 3600) == "too early to tell"
    registry.publish(manifest_of(Lines, "tictactoe"), b"1 again")
    assert answer_after(0) == "too early to tell"
    registry.publish(manifest_of(Lines, "tictactoe"), b"5")
    assert answer_after(20, 20, 20, 20) == "yes"
    assert answer_after(3600) == "levelled off"


def test_a_match_outlasts_a_fast_trainer(serve, fleet, transport, tmp_path):
    serve("ttt", Lines, game="tictactoe")
    registry, game = Registry(transport, "ttt"), load_game("tictactoe")
    registry.publish(manifest_of(Lines, "tictactoe"), b"5")

    class Overtaken(FleetMatches):
        def play(self, match, games):
            for number in range(2 * KEEP_NEWEST):
                registry.publish(manifest_of(Lines, "tictactoe"), b"5 %d" % number)
            assert 1 in registry.catalog().versions
            super().play(match, games)

    ledger = Ledger(game, tmp_path / "ratings.json")
    matches = Overtaken(fleet, "ttt", game, 0, threading.Event())
    trend_watch.TrendWatch(matches, ledger).step(registry.catalog(), began=0)
    assert ledger.trend.latest.version == 1


def test_the_arena_tells_a_gain_from_none_and_starts_over_with_the_trainer(
    serve, fleet, transport, tmp_path, monkeypatch
):
    monkeypatch.setattr(trend_watch, "_SHORTEST_PAUSE", 0)
    monkeypatch.setattr(trend_watch, "_PAUSE_SHARE", 0)
    monkeypatch.setattr("workers.arena.loop._POLL_SECONDS", 0)
    monkeypatch.setattr("workers.arena.schedule.next_subject", lambda *_: None)
    serve("ttt", Lines, game="tictactoe")
    registry, stats = Registry(transport, "ttt"), {"began": 0}
    settings, game = ArenaSettings(share=100, seed=0), load_game("tictactoe")

    def verdict_after(weights):
        """Each time by a new arena, which must go on from its file."""
        registry.publish(manifest_of(Lines, "tictactoe"), weights)
        arena = Arena(fleet, transport, "ttt", game, tmp_path, settings, threading.Event())
        heartbeat.beat()
        for _ in range(4):
            arena.step()
        return Observer(transport, 0).look("ttt").learning

    heartbeat = Heartbeat(transport, "ttt", "trainer", lambda: TrainerStats(**stats))
    with heartbeat, Heartbeat(transport, "ttt", "arena", dict):
        wait_until(lambda: len(Directory(transport).members("ttt")) == 3)
        assert verdict_after(b"1 again").startswith("too early to tell: without search, version 1")
        assert verdict_after(b"5").startswith("yes: without search, version 2 scores")
        stats["began"] = 2
        assert verdict_after(b"5 again").startswith("too early to tell: without search, version 3")
        fallen = verdict_after(b"1 once more")
    assert fallen.startswith("falling back: without search, version 4")
    assert "against version 2" in fallen
    assert "against version 0" in fallen

"""Snapshots written by hand."""

from broker.registry.presence import Member
from workers.report.observer import Report
from workers.report.ratings import RatedPlayer
from workers.report.snapshot import Snapshot


def worker(id="w", **stats):
    return Member(id, "worker", {"state": "serving", "version": 3, "seconds": 10, **stats})


def trainer(id="t", **stats):
    usual = {"state": "collecting", "episodes_per_round": 200, "seconds": 10}
    return Member(id, "trainer", {**usual, **stats})


def actor(id="a", **stats):
    return Member(id, "selfplay", {"seconds": 10, "sides": ["white", "black"], **stats})


def rating(version, elo, margin=50):
    score = {"white": {"wins": 3, "draws": 2, "losses": 1}}
    return RatedPlayer(f"v{version}", version, elo, elo - margin, elo + margin, 6, score)


def snapshot(*processes, **fields):
    return Snapshot("go", processes, **{"labels": {"current": 3}, "mode": "auto", **fields})


def report(*processes, **fields):
    """Of a fleet that has been seen only once, so its rates are those since it started."""
    now = snapshot(*processes, **fields)
    return Report.between(now, now)

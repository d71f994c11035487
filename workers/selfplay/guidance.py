"""What an actor makes of the fleet's state: whom to play against, and when to hold back."""

from broker import ModelInfo
from workers.report.snapshot import Process

_OPPONENT_STRIDE, _OPPONENT_AGE = 4, 2


def past_opponent(info: ModelInfo) -> int | None:
    """The earlier version to play against: the newest fourth one, at least two behind `current`.

    A worker holds few versions and pays for each load, so the choice seldom changes, and every
    actor makes the same one. While there is no such version, the oldest one serves.
    """
    current = info.labels["current"]
    older = sorted(number for number in info.versions if number < current)
    spaced = [n for n in older if n % _OPPONENT_STRIDE == 0 and n <= current - _OPPONENT_AGE]
    return spaced[-1] if spaced else min(older, default=None)


def why_wait(info: ModelInfo) -> str | None:
    """A trainer that is starting has yet to say which game and algorithm it is for."""
    processes = [Process(m.id, m.role, m.stats) for m in info.members]
    trainers = [process for process in processes if process.role == "trainer"]
    if trainers and all(trainer.stats.get("settled") is False for trainer in trainers):
        return "the trainer is starting"
    if any(trainer.is_behind(info.episode_backlog) for trainer in trainers):
        return "the trainer is behind"
    return None

"""What an actor makes of the fleet's state: whom to play against, and when to hold back."""

from broker import ModelInfo

_ROUNDS_AHEAD = 2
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


def trainer_is_behind(info: ModelInfo) -> bool:
    """Whether a live trainer has more episodes before it than it could use while they are fresh."""
    for member in info.members:
        stats = member.stats
        if member.role == "trainer" and stats.get("state") != "standby":
            ahead = stats.get("untrained", 0) + info.episode_backlog
            if 0 < _ROUNDS_AHEAD * stats.get("episodes_per_round", 0) < ahead:
                return True
    return False

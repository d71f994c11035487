"""What the trainer's options say."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from broker.wire.errors import BadRequest
from workers.training.replay import ReplayLimits


@dataclass(frozen=True)
class TrainerSettings:
    """
    positions_per_round: so many new positions start a round too, however few their episodes.
    learning_rate, reuse: None for the algorithm's own.
    steps: in each round; None to have them follow from `reuse`.
    publish_seconds: the least time between versions, since workers must load each.
    start_from: a version or a file, as typed.
    given, algorithm: the options to store with the run, and where the algorithm's class is.
    """

    episodes_per_round: int = 200
    positions_per_round: int | None = 2_000
    batch_size: int = 128
    learning_rate: float | None = None
    reuse: float | None = None
    steps: int | None = None
    publish_seconds: float = 2.0
    start_from: str | None = None
    seed: int = 0
    replay: ReplayLimits = field(default_factory=ReplayLimits)
    given: Mapping[str, Any] = field(default_factory=dict)
    algorithm: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], **more: Any) -> "TrainerSettings":
        """From options by name, where an absent one has its default."""
        plain = ("batch_size", "learning_rate", "reuse", "steps", "publish_seconds", "seed")
        more |= {name: options[name] for name in plain if name in options}
        if episodes := options.get("episodes_per_round"):
            more |= {"episodes_per_round": episodes, "positions_per_round": None}
        positions = options.get("replay_positions", ReplayLimits.positions)
        size = options.get("replay_mb", 0) << 20 or ReplayLimits.bytes
        return cls(replay=ReplayLimits(positions, size), **more)

    def __post_init__(self) -> None:
        for flag, number in (("--learning-rate", self.learning_rate), ("--reuse", self.reuse)):
            if number is not None and not 0 < number < math.inf:
                raise BadRequest(f"{flag}: expected a number above 0, got {number}")
        if self.reuse and self.steps:
            raise BadRequest("--reuse and --steps both set a round's length; give only one")

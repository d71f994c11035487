"""The public classes: for a model, a game, an algorithm, a training loop or a player."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from broker.wire.signature import TensorSpec
    from workers.games.game import Game
    from workers.models.model import Model
    from workers.players.player import Player
    from workers.training.algorithm import Algorithm
    from workers.training.trainer import Trainer

__all__ = ["Algorithm", "Game", "Model", "Player", "TensorSpec", "Trainer"]

# Here, because it must come before anyone imports onnxruntime, a user's own class included.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "Algorithm": "workers.training.algorithm",
    "Game": "workers.games.game",
    "Model": "workers.models.model",
    "Player": "workers.players.player",
    "TensorSpec": "broker.wire.signature",
    "Trainer": "workers.training.trainer",
}


def __getattr__(name: str) -> Any:
    """Import each name on first use, because every command imports this package."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)

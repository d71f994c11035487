"""Which game an actor or an arena plays for a run."""

import threading
from typing import Any

from broker import ModelInfo
from broker.connection.backoff import UntilStopped
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.store import Registry
from workers.games import BUILT_IN, Game, load_game
from workers.players.remote import built_in_game, outputs_for
from workers.runs.folder import ModelFolder
from workers.runs.rules import join_game


def stored_game(folder: ModelFolder, name: str | None) -> Game[Any]:
    """The game that a run calls `name`: a built-in one, or the class that its folder names."""
    reference = None if name in BUILT_IN else folder.local.recall("game")
    return load_game(reference) if reference else built_in_game(folder.model, name)


def join_run(
    transport: Transport,
    info: ModelInfo,
    game: Game[Any] | None,
    folder: ModelFolder,
    stop: threading.Event,
) -> tuple[ModelInfo, Game[Any]] | None:
    """The model as it is once it has agreed to `game`, or to its own; None if stopped first."""
    agreed = game or stored_game(folder, info.game)
    outputs_for(agreed, info.name, info.signature)

    def join() -> tuple[ModelInfo, Game[Any]]:
        join_game(Registry(transport, info.name), agreed)
        return Directory(transport).info(info.name), agreed

    return UntilStopped(stop).retry(join)

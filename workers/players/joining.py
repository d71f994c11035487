"""Which game an actor or an arena plays for a run."""

from collections.abc import Callable
from typing import Any

from broker import ModelInfo, Overloaded, Unavailable, UnknownModel
from broker.connection.backoff import UntilStopped
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.store import Registry
from workers.games import Game, load_game, needs_no_code
from workers.models.encoding import Encoding
from workers.options.roles import PlayingOptions
from workers.players.remote import built_in_game
from workers.process.monitor import Monitor, exiting_at_once
from workers.runs.folder import ModelFolder
from workers.runs.rules import join_game


def stored_game(folder: ModelFolder, name: str | None) -> Game[Any]:
    """The game that a run calls `name`: a built-in one, or the class that its folder names."""
    reference = None if needs_no_code(name) else folder.local.recall("game")
    return load_game(reference) if reference else built_in_game(folder.model, name)


def join_run(
    transport: Transport,
    options: PlayingOptions,
    monitor: Monitor,
    warm_up: Callable[[Game[Any]], None],
) -> tuple[ModelInfo, Game[Any]] | None:
    """The model once it is there and has agreed to --game, or to its own; None if stopped first."""
    model, stop, directory = options.model, monitor.stop, Directory(transport)
    with exiting_at_once(stop):
        given = load_game(options.game) if options.game else None
        transport.check_login(model)
        warm_up(given or load_game("tictactoe"))  # the built-in games share their kernels
    monitor.set_ready()
    absent = (Overloaded, Unavailable, UnknownModel)
    info = UntilStopped(stop).retry(lambda: directory.info(model), absent)
    if info is None or stop.is_set():
        return None
    game = given or stored_game(ModelFolder(options.data_dir, model), info.game)
    Encoding(game, model, info.signature, info.planes).value_outputs()

    def join() -> tuple[ModelInfo, Game[Any]]:
        join_game(Registry(transport, model), game)
        return directory.info(model), game

    return UntilStopped(stop).retry(join)

"""Which game an actor or an arena plays for a run."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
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

_ABSENT = (Overloaded, Unavailable, UnknownModel)
_GLANCE_SECONDS = 1.0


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

    @cache
    def game_called(name: str | None) -> Game[Any]:
        return stored_game(ModelFolder(options.data_dir, model), name)

    def game_of(info: ModelInfo) -> Game[Any]:
        game = given or game_called(info.game)
        Encoding(game, model, info.signature, info.planes).value_outputs()
        return game

    with exiting_at_once(stop):
        given = load_game(options.game) if options.game else None
        transport.check_login(model)
        known = given
        with suppress(*_ABSENT):  # a mistake must not wait for the kernels
            known = game_of(Directory(transport, _GLANCE_SECONDS).info(model))
        warm_up(known or load_game("tictactoe"))  # the built-in games share their kernels
    monitor.set_ready()
    info = UntilStopped(stop).retry(lambda: directory.info(model), _ABSENT)
    if info is None or stop.is_set():
        return None
    game = game_of(info)

    def join() -> tuple[ModelInfo, Game[Any]]:
        join_game(Registry(transport, model), game)
        return directory.info(model), game

    return UntilStopped(stop).retry(join)

"""Finding a game by what was typed on the command line."""

import importlib
import importlib.util
from functools import cache
from typing import Any, TypeGuard

from broker import BadRequest
from workers.games.checked import CheckedGame, has_built_in_rules
from workers.games.checks import check_game
from workers.games.game import Game
from workers.plugins import describe, load_class

_BUILT_IN_CLASSES = {
    "tablut": "workers.games.tablut:Tablut",
    "reversi": "workers.games.reversi:Reversi",
    "tictactoe": "workers.games.tictactoe:TicTacToe",
}
BUILT_IN = tuple(_BUILT_IN_CLASSES)
OPENSPIEL = "openspiel:"


def needs_no_code(name: str | None) -> TypeGuard[str]:
    """Whether a game's name is mere data, which may be loaded wherever it was read."""
    return name in BUILT_IN or (name or "").startswith(OPENSPIEL)


def load_game(name: str | type[Game[Any]] | Game[Any]) -> Game[Any]:
    """The game with a built-in name or OpenSpiel's, or at `module:Class` or `file.py:Class`.

    The last two run the user's code: never pass a name that was read from Redis unless it
    `needs_no_code`. Such a game is tried out first, and its answers are checked from then on.
    So is a class or an instance.
    """
    if not isinstance(name, str):
        kind = name if isinstance(name, type) else type(name)
        if not issubclass(kind, Game):
            raise BadRequest(f"game: expected a name, or a Game or its class, not {kind.__name__}")
        return _tried(name, kind.__name__)
    if name in BUILT_IN:
        module, _, class_name = _BUILT_IN_CLASSES[name].partition(":")
        game: Game[Any] = getattr(importlib.import_module(module), class_name)()
        return game
    if name.startswith(OPENSPIEL):
        return _open_spiel(name)
    if ":" not in name:
        raise BadRequest(
            f"unknown game {name!r}; use one of {', '.join(BUILT_IN)}, {OPENSPIEL}NAME, "
            "or name your own as file.py:Class or module:Class"
        )
    return _tried(load_class(name, Game), name)  # type: ignore[type-abstract]


def _tried(given: type[Game[Any]] | Game[Any], name: str) -> Game[Any]:
    try:
        game = given() if isinstance(given, type) else given
        if isinstance(given, type):
            _check_class(given)
        elif not type(game).__module__.startswith("workers.games."):
            check_game(game)
            _check_name(game)
        else:
            return game
    except BadRequest as error:
        raise BadRequest(f"game {name}: {error}") from error
    except Exception as error:
        raise BadRequest(f"game {name} failed when tried: {describe(error)}") from error
    is_built_in = has_built_in_rules(game, "material") and game.graded is False
    return game if is_built_in else CheckedGame(game)


def _open_spiel(name: str) -> Game[Any]:
    try:
        from workers.games.openspiel.opening import open_game
    except ModuleNotFoundError as error:
        raise BadRequest(f"{name} needs OpenSpiel; install plyfleet[openspiel]") from error
    return open_game(name)


@cache  # a process may load its game several times
def _check_class(game_class: type[Game[Any]]) -> None:
    game = game_class()
    check_game(game)
    _check_name(game)


def _check_name(game: Game[Any]) -> None:
    """Only a game's name is stored, and every role takes a built-in's name for the built-in."""
    own = f"{type(game).__module__}:{type(game).__name__}"
    if needs_no_code(game.name) and _BUILT_IN_CLASSES.get(game.name) != own:
        raise BadRequest(
            f"{game.name!r} is a built-in game's name; set another in your class, "
            f'such as name = "my-{game.name}"'
        )

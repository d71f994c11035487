"""Finding a game, or any class of a user's, by what was typed on the command line."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from broker import BadRequest
from workers.games.checked import CheckedGame, describe, has_built_in_rules
from workers.games.checks import check_game
from workers.games.game import Game

T = TypeVar("T")

_BUILT_IN_CLASSES = {
    "tablut": "workers.games.tablut:Tablut",
    "reversi": "workers.games.reversi:Reversi",
    "tictactoe": "workers.games.tictactoe:TicTacToe",
}
BUILT_IN = tuple(_BUILT_IN_CLASSES)


def load_game(name: str) -> Game[Any]:
    """The game with a built-in name, or at `module:Class` or `file.py:Class`.

    The last two run the user's code: never pass a name that was read from Redis unless it is
    in `BUILT_IN`. Such a game is tried out first, and its answers are checked from then on.
    """
    if name in BUILT_IN:
        module, _, class_name = _BUILT_IN_CLASSES[name].partition(":")
        game: Game[Any] = getattr(importlib.import_module(module), class_name)()
        return game
    if ":" not in name:
        raise BadRequest(
            f"unknown game {name!r}; use one of {', '.join(BUILT_IN)}, "
            "or name your own as file.py:Class or module:Class"
        )
    game_class = load_class(name, Game)  # type: ignore[type-abstract]
    try:
        _check_class(game_class)
        game = game_class()
    except BadRequest as error:
        raise BadRequest(f"game {name}: {error}") from error
    except Exception as error:
        raise BadRequest(f"game {name} failed when tried: {describe(error)}") from error
    return game if has_built_in_rules(game, "material") else CheckedGame(game)


@cache  # a process may load its game several times
def _check_class(game_class: type[Game[Any]]) -> None:
    game = game_class()
    check_game(game)
    _check_name(game)


def _check_name(game: Game[Any]) -> None:
    """Only a game's name is stored, and every role takes a built-in's name for the built-in."""
    own = f"{type(game).__module__}:{type(game).__name__}"
    if _BUILT_IN_CLASSES.get(game.name, own) != own:
        raise BadRequest(
            f"{game.name!r} is a built-in game's name; set another in your class, "
            f'such as name = "my-{game.name}"'
        )


def load_class(reference: str, base: type[T]) -> type[T]:
    """The complete subclass of `base` at `module:Class` or `file.py:Class`."""
    place, _, class_name = reference.rpartition(":")
    if not place or not class_name.isidentifier():
        raise BadRequest(f"{reference!r} names no class; write file.py:Class or module:Class")
    module = _import(place)
    found = getattr(module, class_name, None)
    if found is None:
        known = [
            name
            for name, value in vars(module).items()
            if inspect.isclass(value) and issubclass(value, base) and value is not base
        ]
        hint = f"it has {', '.join(known)}" if known else f"nor any other {base.__name__}"
        raise BadRequest(f"{place} has no class {class_name}; {hint}")
    if not (inspect.isclass(found) and issubclass(found, base)):
        raise BadRequest(f"{reference} must be a subclass of {base.__name__}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise BadRequest(f"{reference} is incomplete; define {', '.join(missing)}")
    return found


def _import(place: str) -> ModuleType:
    try:
        if place.endswith(".py"):
            return _import_file(Path(place).expanduser().resolve())
        _search_last(Path.cwd())
        return importlib.import_module(place)
    except BadRequest:
        raise
    except Exception as error:
        raise BadRequest(f"cannot import {place}: {describe(error)}") from error


def _import_file(path: Path) -> ModuleType:
    # Named for its whole path, so that a file called random.py displaces nothing.
    name = f"_plyfleet_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise BadRequest(f"there is no file {path}")
    _search_last(path.parent)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search_last(folder: Path) -> None:
    """Let a user's code import its neighbours, without letting them shadow a library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))

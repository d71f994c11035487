"""A user's class or function, by what was typed: `file.py:Name` or `module:Name`."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

from broker import BadRequest

T = TypeVar("T")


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


def load_member(reference: str) -> Any:
    """Whatever is at `module:name` or `file.py:name`."""
    place, _, name = reference.rpartition(":")
    if not hasattr(module := _import(place), name):
        defined = [
            known
            for known, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__ and callable(value)
        ]
        raise BadRequest(
            f"{place} has no class or function {name}; it has {', '.join(defined) or 'none'}"
        )
    return getattr(module, name)


def class_copier(found: type[T]) -> Callable[[], type[T]]:
    """Makes the class anew by running its module again, as that is now, whatever is edited later.

    The copies share nothing that the class or its module holds.
    """
    module = sys.modules.get(found.__module__)
    spec = module and module.__spec__
    if not spec or getattr(module, found.__name__, None) is not found:
        return lambda: found
    code = spec.loader.get_code(spec.name)  # type: ignore[union-attr]

    def copy() -> type[T]:
        names = vars(importlib.util.module_from_spec(spec))
        exec(code, names)
        return cast(type[T], names[found.__name__])

    return copy if code else lambda: found


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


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

"""From one of OpenSpiel's game strings to a game, or to one line that says why not."""

import difflib
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyspiel

from broker import BadRequest
from workers.games.openspiel.game import OpenSpielGame
from workers.games.openspiel.view import inner_name

_Type = pyspiel.GameType
_MOST_CELLS = _MOST_ACTIONS = 2**20
_STDERR, _STDERR_LOCK = 2, threading.Lock()


def open_game(name: str) -> OpenSpielGame:
    """name: "openspiel:" and a game string. It may come from anywhere, so no file is read."""
    name = re.sub(r"\s*([:(,=)])\s*", r"\1", name.strip())
    try:
        with _quiet():
            rules = _load(name.partition(":")[2])
            return OpenSpielGame(name, rules)
    except (BadRequest, RuntimeError, ValueError, IndexError, MemoryError) as error:
        reason = " ".join(str(error).split())[:300]
        raise BadRequest(f"cannot play {name[:200]}: {reason}") from None


def _load(text: str) -> Any:
    if text.count("(") != text.count(")") or ("(" in text and not text.endswith(")")):
        raise BadRequest("write NAME, or NAME(KEY=VALUE,...) in quotes for the shell")
    parameters = pyspiel.game_parameters_from_string(text)
    _check_parameters(parameters)
    # Some of the others take long to make, or print as they are made.
    declared = _registered()[parameters["name"]]
    if declared.default_loadable:
        _check_type(declared)
    rules = pyspiel.load_game(text)
    _check_type(kind := rules.get_type())
    if not kind.provides_observation_tensor:
        raise BadRequest("OpenSpiel has no observation tensor for it, which a network needs")
    opposed = kind.utility in (_Type.Utility.ZERO_SUM, _Type.Utility.CONSTANT_SUM)
    if rules.num_players() == 2 and not opposed:
        raise BadRequest(
            "one side's gain is not the other's loss; to play for the difference, "
            f"use openspiel:zerosum(game={text if '(' in text else f'{text}()'})"
        )
    if inner_name(rules) == "quoridor" and rules.num_players() > 2:
        raise BadRequest("with over two players, OpenSpiel fails when one is boxed in and passes")
    cells, actions = rules.observation_tensor_size(), rules.num_distinct_actions()
    if not (0 < cells <= _MOST_CELLS and 0 < actions <= _MOST_ACTIONS and rules.num_players() > 0):
        raise BadRequest(
            f"it would have {rules.num_players()} players, {actions:,} actions "
            f"and {cells:,} numbers in an observation"
        )
    return rules


def _check_parameters(parameters: Mapping[str, Any]) -> None:
    """Of a game, and of those inside it."""
    name, games = parameters.get("name", ""), _registered()
    if name not in games:
        close = difflib.get_close_matches(str(name), games, 3)
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        raise BadRequest(f"OpenSpiel has no game {name!r}{hint}")
    known = games[name].parameter_specification
    if "filename" in known or any("file" in key for key in parameters):
        raise BadRequest("it would read a file")
    for key, value in parameters.items():
        if key not in (*known, "name"):
            raise BadRequest(
                f"{name} has no parameter {key!r}; it has {', '.join(known) or 'none'}"
            )
        if isinstance(value, Mapping):
            _check_parameters(value)


def _check_type(kind: Any) -> None:
    if kind.dynamics == _Type.Dynamics.SIMULTANEOUS:
        raise BadRequest("its players move at the same time, not in turn")
    if kind.dynamics != _Type.Dynamics.SEQUENTIAL:
        raise BadRequest("it is a game of populations, not of players who move in turn")
    if kind.information != _Type.Information.PERFECT_INFORMATION:
        raise BadRequest("it hides information from its players, which the search would see")
    if kind.chance_mode == _Type.ChanceMode.SAMPLED_STOCHASTIC:
        raise BadRequest("it draws its own random numbers, and does not list what chance may do")


def _registered() -> dict[str, Any]:
    return {kind.short_name: kind for kind in pyspiel.registered_games()}


@contextmanager
def _quiet() -> Iterator[None]:
    """OpenSpiel writes warnings, and each error before raising it, to the process's stderr."""
    with _STDERR_LOCK, open(os.devnull, "wb") as nowhere:
        sys.stderr.flush()
        kept = os.dup(_STDERR)
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(kept, _STDERR)
            os.close(kept)

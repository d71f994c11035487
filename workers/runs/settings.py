"""The options that are stored with a run. One that a role is not given is as stored."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from broker.registry.catalog import Catalog
from broker.registry.directory import Limits
from broker.registry.editing import Editor
from broker.wire.errors import BadRequest, brief

log = logging.getLogger(__name__)

SERVING = (
    "planes",
    "batching",
    "max_batch",
    "max_wait_ms",
    "max_backlog",
    "max_episode_backlog",
    "max_message_mb",
    "shards",
)
TRAINING = (
    "planes",
    "episodes_per_round",
    "batch_size",
    "learning_rate",
    "reuse",
    "steps",
    "publish_seconds",
    "replay_positions",
    "replay_mb",
    "seed",
)
PLAYING = ("simulations", "threshold", "gate_games")
_OPTIONS = dict.fromkeys((*SERVING, *TRAINING, *PLAYING))
_LABELS = {
    "rules": "the game's fingerprint",
    "search": "self-play's search",
    "batching_graph": "the graph of --batching on",
}
_RIVALS = {"reuse": "steps", "steps": "reuse"}  # each sets the length of a round

Given = Mapping[str, Any]
"""Settings by name. None returns one to its default."""
_UNITS = {
    "max_backlog": ("max_backlog", 1),
    "max_episode_backlog": ("max_episode_backlog", 1),
    "max_message_mb": ("max_message_bytes", 1 << 20),
}


def given_among(names: Iterable[str], options: Mapping[str, Any]) -> Given:
    """Those of `names` that a command's options set, or that its `unset` lists."""
    given: dict[str, Any] = {}
    for typed in options.get("unset") or ():
        name = typed.removeprefix("--").replace("-", "_")
        if name not in _OPTIONS:
            known = ", ".join(flag(name)[2:] for name in _OPTIONS)
            raise BadRequest(f"--unset: expected one of {known}; got {brief(typed)}")
        if options.get(name) is not None:
            raise BadRequest(f"{flag(name)} is both given and unset")
        given[name] = None
    stated = {name: options[name] for name in _OPTIONS if options.get(name) is not None}
    given |= {rival: None for name, rival in _RIVALS.items() if name in stated} | stated
    return {name: given[name] for name in names if name in given}


def in_force(catalog: Catalog | None, given: Given) -> dict[str, Any]:
    """What is given, or else stored. A setting that is at its default is absent."""
    settings = {**(catalog.settings if catalog else {}), **given}
    return {name: value for name, value in settings.items() if value is not None}


def store(editor: Editor, given: Given) -> Catalog:
    before = editor.catalog()
    after = editor.set(lambda _: given)
    log_changes(editor.model, before, after)
    return after


def log_changes(model: str, before: Catalog, after: Catalog) -> None:
    for name in {**before.settings, **after.settings}:
        old, new = before.settings.get(name), after.settings.get(name)
        # A first choice is no change, nor is learning of a run what it always was.
        if old != new and (old is not None or (before.trained and name in _OPTIONS)):
            shown = ("its default" if value is None else value for value in (old, new))
            log.warning("%s: %s was %s, and is now %s", model, _label(name), *shown)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _label(name: str) -> str:
    return _LABELS.get(name, flag(name))


def limits_under(limits: Limits, options: Given) -> Limits:
    stated = {name: _UNITS[name] for name in _UNITS.keys() & options.keys()}
    return replace(limits, **{field: options[n] * unit for n, (field, unit) in stated.items()})


def limits_to_inherit(catalog: Catalog, posted: Limits) -> Given:
    """The first release kept a worker's limits only where it posted them."""
    stated = {n: divmod(getattr(posted, field), unit) for n, (field, unit) in _UNITS.items()}
    return {
        name: limit
        for name, (limit, remainder) in stated.items()
        if name not in catalog.settings
        and not remainder
        and limits_under(Limits(), {name: limit}) != Limits()
    }


def largest_episode(catalog: Catalog) -> int:
    """In bytes, or 0 if none is stored. One that waits may have met an earlier, higher limit."""
    default = Limits.max_message_bytes >> 20
    limits = catalog.changes.get("max_message_mb") or [catalog.settings.get("max_message_mb", 0)]
    return int(max(default if limit is None else limit for limit in limits)) << 20

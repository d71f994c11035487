"""A run plays one game, which is known by its fingerprint.

Self-play says in each episode's id how it was played, since a run may change while one waits.
"""

import re
import secrets
from contextlib import suppress
from typing import Any

from broker.registry.catalog import Catalog
from broker.registry.directory import Directory
from broker.registry.store import Registry
from broker.wire.errors import AccessDenied, BadRequest
from workers.games import BUILT_IN, Game, load_game
from workers.games.fingerprint import fingerprint
from workers.runs.settings import Given, log_changes

_MARKED = re.compile(r"(?:selfplay|record)-(?P<rules>[0-9a-f]{16})-(?P<searched>[01])-.*").fullmatch


class OtherRules(BadRequest):
    def __init__(self, model: str, stored: str, game: str, rules: str) -> None:
        super().__init__(
            f"{model!r} is a run of a game with the fingerprint {stored}, and {game} behaves "
            f"otherwise: its fingerprint is {rules}. Give the run's --game. If the rules are meant "
            "to change, restart the trainer or `up` with the new --game and `--from current`, "
            "which keeps the weights and sets the replay aside, or start anew with `up --fresh`"
        )


def identify(game: Game[Any]) -> Given:
    return {"game": game.name, "rules": fingerprint(game)}


def stored_rules(catalog: Catalog) -> str | None:
    """The first release stored only a game's name, which says enough of a built-in one."""
    if rules := catalog.settings.get("rules"):
        return str(rules)
    name = catalog.line[0].manifest.game
    return fingerprint(load_game(name)) if name in BUILT_IN and catalog.trained else None


def join_game(registry: Registry, game: Game[Any]) -> None:
    """For a role that plays: store the game, unless the run has learnt or is playing another."""
    own, model = identify(game), registry.model

    def choose(catalog: Catalog) -> Given:
        if (stored := stored_rules(catalog)) not in (None, own["rules"]):
            roles = {member.role for member in Directory(registry.transport).members(model)}
            if catalog.trained or roles - {"worker", "up"}:
                raise OtherRules(model, str(stored), game.name, own["rules"])
        return {} if catalog.settings.get("rules") == own["rules"] else own

    with suppress(AccessDenied):  # a client's login, whose episodes the trainer still checks
        log_changes(model, registry.catalog(), registry.set(choose))


def marked_id(rules: str, searched: bool) -> str:
    return f"selfplay-{rules}-{searched:d}-{secrets.token_urlsafe(16)}"


def recorded_id(rules: str, digest: str) -> str:
    return f"record-{rules}-0-{digest}"


def marked_rules(id: str) -> str | None:
    return marks["rules"] if (marks := _MARKED(id)) else None


def check_marks(id: str, settings: Given) -> None:
    """Raise BadRequest for an episode that would spoil a run with these settings."""
    if not (marks := _MARKED(id)):
        return
    if (rules := settings.get("rules", marks["rules"])) != marks["rules"]:
        raise BadRequest(f"it is of a game with the fingerprint {marks['rules']}, not {rules}")
    if marks["searched"] == "1" and settings.get("search") is False:
        algorithm = settings.get("algorithm")
        raise BadRequest(f"it was played with search, and {algorithm} learns from the bare policy")

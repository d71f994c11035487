"""Self-play says in each episode's id how it was played, since a run may change while one waits."""

import re
import secrets

from broker.registry.catalog import Catalog
from broker.wire.errors import BadRequest

_MARKED = re.compile(r"selfplay-(?P<rules>[0-9a-f]{16})-(?P<searched>[01])-.*").fullmatch


def marked_id(rules: str, searched: bool) -> str:
    return f"selfplay-{rules}-{searched:d}-{secrets.token_urlsafe(16)}"


def check_marks(id: str, catalog: Catalog) -> None:
    """Raise BadRequest for an episode that would spoil the run."""
    if not (marks := _MARKED(id)):
        return
    if (rules := catalog.settings.get("rules", marks["rules"])) != marks["rules"]:
        raise BadRequest(f"it is of a game with the fingerprint {marks['rules']}, not {rules}")
    if marks["searched"] == "1" and catalog.settings.get("search") is False:
        algorithm = catalog.settings.get("algorithm")
        raise BadRequest(f"it was played with search, and {algorithm} learns from the bare policy")

"""From the lines of an import to episodes that the run's trainer will accept."""

import hashlib
from functools import cached_property
from typing import Any

from broker import BadRequest, Episode
from broker.registry.directory import Limits
from broker.wire.episodes import encode_episode
from broker.wire.keys import check_id
from broker.wire.messages import check_size
from broker.wire.signature import Signature
from workers.episode_json import from_document, inputs_of
from workers.episodes.recorded import episode_of
from workers.episodes.run import Run
from workers.games import Game
from workers.games.records import Record
from workers.models.encoding import Encoding
from workers.runs.rules import check_marks, marked_rules, recorded_id
from workers.runs.settings import limits_under
from workers.training.replay import Arrival


class Arrivals:
    """A run that has no model yet takes its inputs from the episode that it has `stored`, else
    from the export, else from its game's built-in network.

    rules: the fingerprint that all episodes must have, once one is known.
    """

    def __init__(self, run: Run, stored: bytes | None) -> None:
        self._run, self._stored, catalog = run, stored, run.catalog
        self._signature = catalog.signature if catalog else None
        self._settings = catalog.settings if catalog else {}
        limits = run.info.limits if run.info else limits_under(Limits(), self._settings)
        self._largest = limits.max_message_bytes
        if run.typed_game or not catalog:
            run.game  # noqa: B018  # loading it checks the run's rules, or settles them
        self.rules = run.rules

    def read(self, document: dict[str, Any]) -> Arrival:
        signature = self._signature = self._signature or self._first_signature(document)
        id: Any
        if "moves" in document and "observations" not in document:
            episode, id = self._recorded(document)
        elif document.keys().isdisjoint(("observations", "actions", "returns")):
            raise BadRequest("expected a game's `moves`, or an episode's `observations`")
        else:
            episode, id = from_document(document, signature), document.get("id")
        if id is None:  # the same each time, so that importing again adds nothing
            id = f"import-{_digest(encode_episode('import', episode, signature))}"
        self.rules = self.rules or marked_rules(check_id(id))
        check_marks(check_id(id), {**self._settings, "rules": self.rules})
        body = encode_episode(id, episode, signature)
        check_size(body, self._largest)
        return Arrival(id, len(episode.actions), body)

    def _recorded(self, document: dict[str, Any]) -> tuple[Episode, str]:
        game, rules, encoding = self._playing
        moves, payoffs = Record.read(document, game).replay(game)
        id = recorded_id(rules, _digest(repr((moves, [p + 0.0 for p in payoffs])).encode()))
        return encoding.episode(episode_of(game, moves, payoffs)), id

    @cached_property
    def _playing(self) -> tuple[Game[Any], str, Encoding]:
        assert self._signature
        if not (game := self._run.game):
            raise BadRequest(
                f"moves need their game, and {self._run.model!r} has none; give --game"
            )
        return game, str(self._run.rules), self._run.encoding(game, self._signature)

    def _first_signature(self, document: dict[str, Any]) -> Signature:
        run = self._run
        inputs = run.signature_for(self._stored).inputs if self._stored else inputs_of(document)
        if not (inputs or run.game):
            raise BadRequest(
                f"there is no run in {run.folder.path} yet, and this line does not say what its "
                "model takes; give --game, or first start the run with `up`"
            )
        return Signature(inputs or run.built_in.inputs, run.built_in.outputs)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]

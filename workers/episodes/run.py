"""The run that `episodes` acts on: in Redis, in its folder, or yet to begin."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

from broker import ModelInfo
from broker.registry.directory import Directory
from broker.wire.episodes import CheckedEpisode, decode_episode
from broker.wire.errors import AccessDenied, Disconnected
from broker.wire.messages import unpack
from broker.wire.signature import Signature, TensorSpec
from workers.games import BUILT_IN, Game, load_game, needs_no_code
from workers.games.fingerprint import fingerprint
from workers.models.encoding import Encoding
from workers.models.resnet.residual import Residual
from workers.options.tools import EpisodesOptions
from workers.runs.library import Library, is_default
from workers.runs.rules import OtherRules, stored_rules
from workers.training.replay import ReplaySnapshot


class Run:
    """info: None unless Redis has the run. catalog: None until a role has registered it.

    is_here: whether the folder's replay is this run's.
    """

    def __init__(self, library: Library, options: EpisodesOptions) -> None:
        self.model, self.folder, self.typed_game = library.model, library.folder, options.game
        self.transport, kept = library.registry.transport, library.folder.catalog()
        self.info = _find(library, options)
        self.catalog = library.registry.catalog() if self.info else kept
        is_unborn = kept is None and self.folder.replay.exists()
        self.is_here = not self.info or is_unborn or library.is_mirrored()

    def has_trainer(self) -> bool:
        members = Directory(self.transport).members(self.model) if self.info else ()
        return any(member.role == "trainer" for member in members)

    @cached_property
    def rules(self) -> str | None:
        """The fingerprint of its game: as stored, or else that of `game`, once it is loaded."""
        stored = self.catalog and stored_rules(self.catalog)
        return stored or (self.folder.local.read().replay_rules if self.is_here else None)

    @cached_property
    def game(self) -> Game[Any] | None:
        name = self.catalog.game if self.catalog else None
        reference = self.typed_game or (name if needs_no_code(name) else None)
        reference = reference or self.folder.local.recall("game")
        if not (reference or self.catalog) and self.model in BUILT_IN:
            reference = self.model
        game = load_game(reference) if reference else None
        if game and (own := fingerprint(game)) != self.rules:
            if self.rules:
                raise OtherRules(self.model, self.rules, game.name, own)
            self.rules = own
        return game

    def encoding(self, game: Game[Any], signature: Signature) -> Encoding:
        return Encoding(game, self.model, signature, self.catalog.planes if self.catalog else None)

    @contextmanager
    def replay(self) -> Iterator[ReplaySnapshot]:
        """Empty if it is not here."""
        with closing(ReplaySnapshot(self.folder.replay if self.is_here else None)) as snapshot:
            yield snapshot

    def signature_for(self, body: bytes) -> Signature:
        """With no model yet, one with the inputs that a stored episode has."""
        if self.catalog:
            return self.catalog.signature
        tensors = unpack(body, len(body))["observations"]
        inputs = {name: TensorSpec(t["dtype"], t["shape"][1:]) for name, t in tensors.items()}
        return Signature(inputs, self.built_in.outputs)

    @cached_property
    def built_in(self) -> Signature:
        """That of its game's built-in network; empty with no game."""
        return Residual.for_game(self.game).signature if self.game else Signature({}, {})

    def decode(self, body: bytes) -> CheckedEpisode:
        return decode_episode(body, self.signature_for(body), len(body))


def _find(library: Library, options: EpisodesOptions) -> ModelInfo | None:
    """A new folder of the user's naming starts a run, whatever the usual Redis holds."""
    is_new = not (options.redis or is_default(options.data_dir) or library.folder.catalog())
    if is_new or library.why_offline:
        return None
    try:
        return Directory(library.registry.transport).find(library.model)
    except (Disconnected, AccessDenied):
        if options.redis:
            raise
        return None

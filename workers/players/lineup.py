"""From players' names, as typed, to a game and players. Redis is used only if a name needs it."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from broker import BadRequest, Client, ModelError, UnknownModel
from broker.connection.transport import Transport
from broker.registry.catalog import Catalog, Version
from broker.registry.pins import Pin
from broker.registry.store import Registry
from broker.wire.errors import Disconnected
from workers.games import BUILT_IN, Game, load_game
from workers.models.formats.exported import Exported, load_exported, load_saved
from workers.models.model import Model
from workers.players.local import LocalNetwork
from workers.players.players import NetworkPlayer, Player, find_anchor
from workers.players.remote import RemoteNetwork, built_in_game

log = logging.getLogger(__name__)

_FILE_ENDINGS = (".tflite", ".keras", ".onnx", ".safetensors")


class Folder(Protocol):
    """A model's versions on disk."""

    path: Path

    def catalog(self) -> Catalog | None: ...

    def weights(self, version: Version) -> bytes | None: ...


class Lineup(ExitStack):
    """Holds what the players need until it is closed.

    A player is an anchor, an exported file, or a version or label of `model` or of another, as
    in `MODEL@VERSION`. Where Redis is away or lacks a model, it is read from its `folders`.
    """

    def __init__(
        self,
        model: str | None,
        redis: str | None,
        namespace: str,
        threads: int = 1,
        timeout: float = 30.0,
        folders: Callable[[str], Folder] | None = None,
    ) -> None:
        super().__init__()
        self._model, self._redis, self._namespace, self._timeout = model, redis, namespace, timeout
        self._threads, self._folders = threads, folders
        self._files: dict[str, Exported] = {}
        self._saved: dict[str, tuple[Catalog, Folder]] = {}

    def game(self, wanted: str | None, names: list[str]) -> Game[Any]:
        """The game that was asked for, or else the one that these players play."""
        if wanted:
            return load_game(wanted)
        for name in names:
            if _is_file(name) and (carried := self._file(name).game) in BUILT_IN:
                return load_game(str(carried))
            if not _is_file(name) and not find_anchor(name):
                return self._game_of(self._split(name)[0])
        if self._model in BUILT_IN:
            return load_game(self._model)
        if self._model is None or any(map(_is_file, names)):
            raise BadRequest("say which game with --game NAME, file.py:Class or module:Class")
        return self._game_of(self._model)

    def player(self, name: str, game: Game[Any], simulations: int, follow: bool = False) -> Player:
        """With `follow` a player moves on with its label. Otherwise it stays one version."""
        if _is_file(name):
            local = LocalNetwork(self._file(name).model, name, game)
            return NetworkPlayer(name, local, simulations)
        if anchor := find_anchor(name):
            return anchor
        model, wanted = self._split(name)
        catalog, folder = self._find(model)
        version = catalog.resolve(wanted)
        if folder:
            local = LocalNetwork(self._load(folder, version), model, game)
            return NetworkPlayer(f"{model}@{version.number}", local, simulations)
        asked = wanted if follow else version.number
        remote = RemoteNetwork(self._fleet, self._fleet.info(model), game, version=asked)
        if not follow or str(wanted).isdigit():
            self.enter_context(Pin(self._transport, model, version.number))
        return NetworkPlayer(f"{model}@{asked}", remote, simulations)

    def _game_of(self, model: str) -> Game[Any]:
        return built_in_game(model, self._find(model)[0].line[0].manifest.game)

    def _find(self, model: str) -> tuple[Catalog, Folder | None]:
        """Its catalog, with its folder if that is where the catalog is from."""
        if model not in self._saved:
            try:
                return Registry(self._transport, model).catalog(), None
            except (Disconnected, UnknownModel) as error:
                if self._folders is None:
                    raise
                folder = self._folders(model)
                if (catalog := folder.catalog()) is None:
                    raise type(error)(f"{error}; nor is it in {folder.path}") from None
                log.info("reading %s (%s)", folder.path, error)
                self._saved[model] = catalog, folder
        return self._saved[model]

    def _load(self, folder: Folder, version: Version) -> Model:
        if (weights := folder.weights(version)) is None:
            raise ModelError(f"{folder.path} lacks the weights of version {version.number}")
        model = load_saved(version, weights, self._threads)
        self.callback(model.close)
        return model

    def _split(self, name: str) -> tuple[str, int | str]:
        prefix, _, version = name.rpartition("@")
        model = prefix or self._model
        if model is None:
            raise BadRequest(
                f"{name!r} is neither a file nor an anchor; for a version, give --model, "
                "or write MODEL@VERSION"
            )
        return model, version

    def _file(self, name: str) -> Exported:
        if name not in self._files:
            self._files[name] = load_exported(name, self._threads)
            self.callback(self._files[name].model.close)
        return self._files[name]

    @cached_property
    def _fleet(self) -> Client:
        client = Client(self._redis, namespace=self._namespace, timeout=self._timeout)
        return self.enter_context(client)

    @cached_property
    def _transport(self) -> Transport:
        return self.enter_context(Transport(self._redis, self._namespace))


def _is_file(name: str) -> bool:
    return "/" in name or name.endswith(_FILE_ENDINGS)

"""From players' names, as typed, to a game and players. Redis is used only if a name needs it."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from broker import BadRequest, Client
from broker.connection.addresses import DEFAULT_DATA_DIR
from broker.registry.catalog import Catalog
from broker.registry.pins import Pin
from workers.games import BUILT_IN, Game, load_game, needs_no_code
from workers.models.formats.exported import Exported, load_exported
from workers.players.joining import stored_game
from workers.players.local import LocalNetwork
from workers.players.players import NetworkPlayer, Strategy, find_anchor
from workers.players.remote import RemoteNetwork
from workers.runs.library import Library, open_library

_FILE_ENDINGS = (".tflite", ".keras", ".onnx", ".safetensors")


class PlayerLoader(ExitStack):
    """Holds what the players need until it is closed.

    A player is an anchor, an exported file, or a version or label of `model` or of another, as
    in `MODEL@VERSION`. A model that no worker serves plays here, from its folder in `data_dir`.
    """

    def __init__(
        self,
        model: str | None,
        redis: str | None,
        namespace: str,
        threads: int = 1,
        timeout: float = 30.0,
        data_dir: Path = DEFAULT_DATA_DIR,
        redis_first: bool = False,
    ) -> None:
        super().__init__()
        self._model, self._redis, self._namespace, self._timeout = model, redis, namespace, timeout
        self._threads, self._data_dir, self._redis_first = threads, data_dir, redis_first
        self._files: dict[str, Exported] = {}
        self._runs: dict[str, Library] = {}

    def game(self, wanted: str | None, names: list[str]) -> Game[Any]:
        """The game that was asked for, or else the one that these players play."""
        if wanted:
            return load_game(wanted)
        for name in names:
            if _is_file(name) and needs_no_code(carried := self._file(name).manifest.game):
                return load_game(carried)
            if not _is_file(name) and not find_anchor(name):
                return self._game_of(self._split(name)[0])
        if self._model in BUILT_IN:
            return load_game(self._model)
        if self._model is None or any(map(_is_file, names)):
            raise BadRequest("say which game with --game NAME, file.py:Class or module:Class")
        return self._game_of(self._model)

    def player(
        self, name: str, game: Game[Any], simulations: int, follow: bool = False
    ) -> Strategy:
        """With `follow` a player moves on with its label. Otherwise it stays one version."""
        if _is_file(name):
            file = self._file(name)
            local = LocalNetwork(
                file.model, name, game, file.manifest.softmax, file.manifest.planes
            )
            return NetworkPlayer(name, local, simulations)
        if anchor := find_anchor(name):
            return anchor
        model, wanted = self._split(name)
        catalog, library = self._find(model)
        version = catalog.resolve(wanted)
        if library.is_mirrored() and not library.is_served():
            from workers.runs.recalling import load_saved

            saved = load_saved(library.folder, version, library.weights(version), self._threads)
            self.callback(saved.close)
            local = LocalNetwork(saved, model, game, version.manifest.softmax, catalog.planes)
            return NetworkPlayer(f"{model}@{version.number}", local, simulations)
        asked, transport = wanted if follow else version.number, library.registry.transport
        fleet = self.enter_context(Client(transport.url, self._namespace, self._timeout))
        remote = RemoteNetwork(fleet, fleet.info(model), game, version=asked)
        if not follow or str(wanted).isdigit():
            self.enter_context(Pin(transport, model, version.number))
        return NetworkPlayer(f"{model}@{asked}", remote, simulations)

    def _game_of(self, model: str) -> Game[Any]:
        catalog, library = self._find(model)
        return stored_game(library.folder, catalog.game)

    def _find(self, model: str) -> tuple[Catalog, Library]:
        if model not in self._runs:
            opening = open_library(
                model, self._data_dir, self._redis, self._namespace, self._redis_first
            )
            self._runs[model] = self.enter_context(opening)
        return self._runs[model].read(), self._runs[model]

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


def _is_file(name: str) -> bool:
    return "/" in name or name.endswith(_FILE_ENDINGS)

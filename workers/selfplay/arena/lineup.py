"""From players' names, as typed, to a game and players. Redis is used only if a name needs it."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any

from broker import BadRequest, Client
from broker.registry import Registry
from broker.transport import Transport
from workers.games import BUILT_IN, Game, load_game
from workers.models.exported import load_exported
from workers.models.model import Model
from workers.selfplay.arena.local import LocalNetwork
from workers.selfplay.arena.players import NetworkPlayer, Player, find_anchor
from workers.selfplay.remote import RemoteNetwork, built_in_game

_FILE_ENDINGS = (".tflite", ".keras", ".onnx", ".safetensors")


class Lineup(ExitStack):
    """Holds what the players need until it is closed.

    A player is an anchor, an exported file, or a version or label of `model` or of another, as
    in `MODEL@VERSION`. A label is read once, so the player stays the same when it moves.
    """

    def __init__(
        self,
        model: str | None,
        redis: str | None,
        namespace: str,
        threads: int = 1,
        timeout: float = 30.0,
    ) -> None:
        super().__init__()
        self._model, self._redis, self._namespace, self._timeout = model, redis, namespace, timeout
        self._threads = threads
        self._files: dict[str, Model] = {}

    def game(self, wanted: str | None, names: list[str]) -> Game[Any]:
        """The game that was asked for, or else the one that these players play."""
        if wanted:
            return load_game(wanted)
        for name in names:
            if _is_file(name) and (carried := self._file(name).game) in BUILT_IN:
                return load_game(str(carried))
            if not _is_file(name) and not find_anchor(name):
                return built_in_game(self._fleet.info(self._split(name)[0]))
        if self._model in BUILT_IN:
            return load_game(self._model)
        if self._model is None or any(map(_is_file, names)):
            raise BadRequest("say which game with --game NAME, file.py:Class or module:Class")
        return built_in_game(self._fleet.info(self._model))

    def player(self, name: str, game: Game[Any], simulations: int) -> Player:
        if _is_file(name):
            return NetworkPlayer(name, LocalNetwork(self._file(name), name, game), simulations)
        if anchor := find_anchor(name):
            return anchor
        model, wanted = self._split(name)
        number = Registry(self._transport, model).catalog().resolve(wanted).number
        network = RemoteNetwork(self._fleet, self._fleet.info(model), game, version=number)
        return NetworkPlayer(f"{model}@{number}", network, simulations)

    def _split(self, name: str) -> tuple[str, int | str]:
        prefix, _, version = name.rpartition("@")
        model = prefix or self._model
        if model is None:
            raise BadRequest(
                f"{name!r} is neither a file nor an anchor; for a version, give --model, "
                "or write MODEL@VERSION"
            )
        return model, version

    def _file(self, name: str) -> Model:
        if name not in self._files:
            self._files[name] = load_exported(name, self._threads)
            self.callback(self._files[name].close)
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

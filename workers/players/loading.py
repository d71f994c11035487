"""From players' names, as typed, to a game and players."""

from typing import Any

from broker import BadRequest
from workers.games import BUILT_IN, Game, load_game
from workers.players.opening import Networks
from workers.players.player import Player
from workers.players.players import NetworkPlayer, Strategy, find_anchor


class PlayerLoader(Networks):
    """A player is an anchor, or a network as `Networks` names it."""

    def game(self, wanted: str | None, names: list[str]) -> Game[Any]:
        """The game that was asked for, or else the one that these players play."""
        if wanted:
            return load_game(wanted)
        networks = [name for name in names if not find_anchor(name)]
        for name in networks:
            if game := self.game_of(name):
                return game
        if self._model in BUILT_IN:
            return load_game(self._model)
        if self._model and not networks and (game := self.game_of("current")):
            return game
        raise BadRequest("say which game with --game NAME, file.py:Class or module:Class")

    def open(self, name: str, game: Game[Any], follow: bool = False, **options: Any) -> Player:
        """A network's `Player`, which is closed with the loader. options: as for `Player.of`."""
        return self.enter_context(Player.of(game, self.evaluator(name, game, follow), **options))

    def player(
        self, name: str, game: Game[Any], simulations: int, follow: bool = False
    ) -> Strategy:
        if anchor := find_anchor(name):
            return anchor
        evaluator = self.evaluator(name, game, follow)
        return NetworkPlayer(evaluator.name, evaluator.exact, simulations, evaluator.in_flight)

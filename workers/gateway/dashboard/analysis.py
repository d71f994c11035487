"""A visitor's position, and what a network makes of it. Importing this loads numba."""

from typing import Any

import numpy as np

from broker import Client, ModelInfo, Timeout
from workers.games import Game, IllegalMove
from workers.games.commentary import Commentary
from workers.games.diagram import Diagram
from workers.players.evaluators import Evaluator
from workers.players.player import Player
from workers.players.remote import RemoteNetwork
from workers.search.analysis import side_values
from workers.search.engine import FEWEST_NODES, compile_engine

_IN_FLIGHT = 2  # on a busy fleet, round trips are what a search waits for


class Analyst:
    """One game's rules, ready to answer. Making one takes seconds."""

    def __init__(self, game: Game[Any], fleet: Client) -> None:
        compile_engine(game)
        self._game, self._fleet, self._diagram = game, fleet, Diagram(game)

    def analyse(
        self, info: ModelInfo, version: int | str | None, moves: list[int], simulations: int | None
    ) -> dict[str, Any]:
        """The position after `moves`, which include the dice's, and any dice that are then due.

        With `simulations`, the network first adds its own move.
        """
        network = RemoteNetwork(self._fleet, info, self._game, version)
        evaluator = Evaluator(info.name, network, in_flight=_IN_FLIGHT)
        played, dice = Commentary(self._diagram, moves), np.random.default_rng()
        with Player.of(self._game, evaluator, nodes=FEWEST_NODES) as player:
            played.roll(dice)
            if simulations is not None:
                played.play(self._choose(player, played, simulations))
                played.roll(dice)
            outcomes = played.outcomes
            now = {"values": outcomes, "legal": []} if outcomes else self._opinion(player, played)
        return played.describe() | played.position(len(played.moves)) | now

    def _choose(self, player: Player, played: Commentary, simulations: int) -> int:
        """On a slow fleet the search is cut short, but the move is always the network's."""
        if played.outcomes:
            raise IllegalMove("the game is over")
        seconds, left = self._fleet.timeout, played.moves_left
        action = player.move(
            played.state, seconds=seconds, simulations=simulations, moves_left=left
        )
        if player.last and player.last.version is None and not player.last.proven:
            raise Timeout(f"no worker answered within {seconds:g} s")
        return action

    def _opinion(self, player: Player, played: Commentary) -> dict[str, Any]:
        """The network's bare policy, best first, and its value for each side."""
        analysis, ply = player.analyse(played.state, simulations=0), len(played.moves)
        return {
            "version": analysis.version,
            "values": side_values(self._game, played.state, analysis),
            "legal": [
                played.option(ply, move.action, preview=True) | {"share": move.probability}
                for move in analysis.moves
            ],
        }

"""What a network makes of a position. Importing this loads numba."""

import time
from typing import Any

import numpy as np

from broker import Client, ModelError, ModelInfo, Timeout
from workers.games import Game, IllegalMove
from workers.gateway.dashboard.diagram import Diagram
from workers.players.remote import RemoteNetwork
from workers.search.evaluation import Leaves
from workers.search.search import SearchSettings, compile_kernels, search_until

_LEAVES = 8  # in a request: on a busy fleet, round trips are what a search waits for


class Analyst:
    """One game's rules, ready to answer. Making one takes seconds."""

    def __init__(self, game: Game[Any], fleet: Client) -> None:
        compile_kernels(game)
        self._game, self._fleet, self._diagram = game, fleet, Diagram(game)

    def analyse(
        self, info: ModelInfo, version: int | str | None, moves: list[int], simulations: int | None
    ) -> dict[str, Any]:
        """The position after `moves`. With `simulations`, the network first adds its own move."""
        game, network = self._game, RemoteNetwork(self._fleet, info, self._game, version)
        states = self._replay(moves)
        if simulations is not None:
            moves = [*moves, self._choose(network, states[-1], simulations)]
            states.append(game.play(states[-1], moves[-1]))
        outcome = game.outcome(states[-1])
        return {
            **self._position(states, moves),
            "outcome": None if outcome is None else int(outcome),
            **(self._opinion(network, states[-1]) if outcome is None else {"legal": []}),
        }

    def _choose(self, network: RemoteNetwork, state: Any, simulations: int) -> int:
        """On a slow fleet the search is cut short, but the move is always the network's."""
        settings = SearchSettings(simulations, noise=False, leaves=_LEAVES)
        deadline = time.monotonic() + self._fleet.timeout
        choice = search_until(self._game, state, network, deadline, settings)
        if choice.version is None and time.monotonic() >= deadline:
            raise Timeout(f"no worker answered within {self._fleet.timeout:g} s")
        return choice.action

    def _replay(self, moves: list[int]) -> list[Any]:
        game, states = self._game, [self._game.initial()]
        for number, action in enumerate(moves, 1):
            if game.outcome(states[-1]) is not None or action not in game.legal(states[-1]):
                raise IllegalMove(f"move {number}, action {action}, is not legal in {game.name}")
            states.append(game.play(states[-1], action))
        return states

    def _position(self, states: list[Any], moves: list[int]) -> dict[str, Any]:
        game, diagram, state = self._game, self._diagram, states[-1]
        return {
            "sides": game.sides,
            "columns": diagram.columns,
            "ground": diagram.ground,
            "squares": diagram.squares(state),
            "text": game.render(state),
            "turn": int(game.to_move(state)),
            "played": [
                {"action": move, "name": game.format_move(s, move), "side": int(game.to_move(s))}
                for s, move in zip(states, moves, strict=False)
            ],
            "last": diagram.locate(diagram.squares(states[-2]), state) if moves else (),
        }

    def _opinion(self, network: RemoteNetwork, state: Any) -> dict[str, Any]:
        """The network's bare policy, best first, and its value for the side that moves first."""
        game = self._game
        legal, planes = np.array(game.legal(state), np.int32), np.asarray(game.planes(state))
        leaves = Leaves(planes[None], np.array([0, len(legal)], np.int32), legal)
        logits, values, version = network(leaves).result()
        if not (np.isfinite(logits).all() and np.isfinite(values).all()):
            raise ModelError(f"version {version} gave NaN or infinity")
        weights = np.exp(logits.astype(float) - logits.max())
        ranked = sorted(zip(weights / weights.sum(), legal.tolist(), strict=True), reverse=True)
        squares = self._diagram.squares(state)
        return {
            "version": version,
            "value": float(values.ravel()[0]) * (-1 if game.to_move(state) else 1),
            "legal": [self._move(state, squares, action, share) for share, action in ranked],
        }

    def _move(
        self, state: Any, squares: list[str] | None, action: int, share: float
    ) -> dict[str, Any]:
        start, end = self._diagram.locate(squares, self._game.play(state, action))
        name = self._game.format_move(state, action)
        return {"action": action, "name": name, "share": float(share), "from": start, "to": end}

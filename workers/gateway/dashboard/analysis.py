"""A position as squares, and what a network makes of it. Importing this loads numba."""

from typing import Any

import numpy as np

from broker import Client, ModelError, ModelInfo, Timeout
from workers.games import Game, IllegalMove
from workers.players.evaluators import Evaluator
from workers.players.player import Player
from workers.players.remote import RemoteNetwork
from workers.search.evaluation import Leaves
from workers.search.thinker import FEWEST_NODES, compile_thinker

_EMPTY = "."
_GROUND = ":+"  # how an empty square may be drawn where the game has terrain


class Diagram:
    """Any game's squares, read from its `render` and numbered row by row. An empty one holds ""."""

    def __init__(self, game: Game[Any]) -> None:
        self._game = game
        _, self.rows, self.columns = game.board_shape
        terrain = np.asarray(game.terrain()).reshape(-1, self.rows * self.columns)
        self.ground: list[int] = np.vstack([~terrain.any(axis=0), terrain != 0]).argmax(0).tolist()
        """For each square 0, or the number of its first terrain plane."""

    def squares(self, state: Any) -> list[str] | None:
        """None unless the text ends in a symbol for each square, with spaces between."""
        lines = [line.split() for line in self._game.render(state).strip().splitlines()]
        symbols = [symbol for line in lines[-self.rows :] for symbol in line[-self.columns :]]
        if len(symbols) != len(self.ground) or any(len(symbol) > 1 for symbol in symbols):
            return None
        return [
            "" if symbol == _EMPTY or (ground and symbol in _GROUND) else symbol
            for symbol, ground in zip(symbols, self.ground, strict=True)
        ]

    def locate(self, before: list[str] | None, state: Any) -> tuple[int | None, int | None]:
        """Where the move from the squares `before` to `state` starts and ends, if that shows."""
        if before is None or (after := self.squares(state)) is None:
            return None, None
        changed = [n for n, symbol in enumerate(after) if symbol != before[n]]
        entered = [n for n in changed if after[n]]
        end = _only([n for n in entered if not before[n]] or entered)
        if end is None:
            return None, None
        return _only([n for n in changed if not after[n] and before[n] == after[end]]), end


def _only(squares: list[int]) -> int | None:
    return squares[0] if len(squares) == 1 else None


class Analyst:
    """One game's rules, ready to answer. Making one takes seconds."""

    def __init__(self, game: Game[Any], fleet: Client) -> None:
        compile_thinker(game)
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
        player = Player.of(self._game, Evaluator("", network), nodes=FEWEST_NODES)
        action = player.move(state, seconds=self._fleet.timeout, simulations=simulations)
        if player.last and player.last.version is None and not player.last.proven:
            raise Timeout(f"no worker answered within {self._fleet.timeout:g} s")
        return action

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
        logits, values, version, *_ = network(leaves).result()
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

"""A position as squares, and what a network makes of it. Importing this loads numba."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from broker import Client, ModelInfo, Timeout
from workers.games import Game, IllegalMove
from workers.games.outcomes import payoffs, roll
from workers.players.evaluators import Evaluator
from workers.players.player import Player
from workers.players.remote import RemoteNetwork
from workers.search.analysis import Move, side_values
from workers.search.engine import FEWEST_NODES, compile_engine

_IN_FLIGHT = 2  # on a busy fleet, round trips are what a search waits for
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
        # A flat board is one square, which any text would fit.
        if not 1 < len(symbols) == len(self.ground) or any(len(symbol) > 1 for symbol in symbols):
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
        compile_engine(game)
        self._game, self._fleet, self._diagram = game, fleet, Diagram(game)

    def analyse(
        self, info: ModelInfo, version: int | str | None, moves: list[int], simulations: int | None
    ) -> dict[str, Any]:
        """The position after `moves`, which include the dice's, and any dice that are then due.

        With `simulations`, the network first adds its own move.
        """
        game, network = self._game, RemoteNetwork(self._fleet, info, self._game, version)
        evaluator = Evaluator(info.name, network, in_flight=_IN_FLIGHT)
        states, moves = self._replay(moves), list(moves)
        with Player.of(game, evaluator, nodes=FEWEST_NODES) as player:
            self._roll(states, moves)
            if simulations is not None:
                moves.append(self._choose(player, states[-1], simulations))
                states.append(game.play(states[-1], moves[-1]))
                self._roll(states, moves)
            outcomes = payoffs(game, states[-1])
            now = (
                {"values": outcomes, "legal": []} if outcomes else self._opinion(player, states[-1])
            )
        return self._position(states, moves) | now

    def _choose(self, player: Player, state: Any, simulations: int) -> int:
        """On a slow fleet the search is cut short, but the move is always the network's."""
        action = player.move(state, seconds=self._fleet.timeout, simulations=simulations)
        if player.last and player.last.version is None and not player.last.proven:
            raise Timeout(f"no worker answered within {self._fleet.timeout:g} s")
        return action

    def _roll(self, states: list[Any], moves: list[int]) -> None:
        for action in roll(self._game, states[-1], np.random.default_rng())[1]:
            moves.append(action)
            states.append(self._game.play(states[-1], action))

    def _replay(self, moves: list[int]) -> list[Any]:
        game, states = self._game, [self._game.initial()]
        for number, action in enumerate(moves, 1):
            if action not in self._allowed(states[-1]):
                raise IllegalMove(f"move {number}, action {action}, is not legal in {game.name}")
            states.append(game.play(states[-1], action))
        return states

    def _allowed(self, state: Any) -> Sequence[int]:
        if self._game.outcome(state) is not None:
            return ()
        dice = self._game.chance(state)
        return self._game.legal(state) if dice is None else dice[0]

    def _mover(self, state: Any) -> int | None:
        """None once the game is over, and where dice decide."""
        is_a_turn = self._game.outcome(state) is None and self._game.chance(state) is None
        return int(self._game.to_move(state)) if is_a_turn else None

    def _position(self, states: list[Any], moves: list[int]) -> dict[str, Any]:
        game, diagram, state = self._game, self._diagram, states[-1]
        played = [
            {"action": move, "name": game.format_move(s, move), "side": self._mover(s)}
            for s, move in zip(states, moves, strict=False)
        ]
        made = [n for n, move in enumerate(played) if move["side"] is not None]
        last = states[made[-1] :] if made else None
        return {
            "sides": game.sides,
            "graded": game.graded,
            "columns": diagram.columns,
            "ground": diagram.ground,
            "squares": diagram.squares(state),
            "text": game.render(state),
            "turn": self._mover(state),
            "played": played,
            "last": diagram.locate(diagram.squares(last[0]), last[1]) if last else (),
        }

    def _opinion(self, player: Player, state: Any) -> dict[str, Any]:
        """The network's bare policy, best first, and its value for each side."""
        analysis, squares = player.analyse(state, simulations=0), self._diagram.squares(state)
        return {
            "version": analysis.version,
            "values": side_values(self._game, state, analysis),
            "legal": [self._move(state, squares, move) for move in analysis.moves],
        }

    def _move(self, state: Any, squares: list[str] | None, move: Move) -> dict[str, Any]:
        action, share = move.action, move.probability
        start, end = self._diagram.locate(squares, self._game.play(state, action))
        name = self._game.format_move(state, action)
        return {"action": action, "name": name, "share": share, "from": start, "to": end}

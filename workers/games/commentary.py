"""A game's positions and moves for people to follow, as the dashboard draws them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from workers.games.diagram import Diagram, Difference, compare
from workers.games.notation import IllegalMove
from workers.games.outcomes import payoffs, roll


class Commentary:
    """A game from its start. A ply is a place among its moves, which include those of chance."""

    def __init__(self, diagram: Diagram, moves: Iterable[int] = ()) -> None:
        self._diagram, self._game = diagram, diagram.game
        self.moves: list[int] = []
        self.moves_left = self._game.max_moves
        self._states = [self._game.initial()]
        self._texts = [self._game.render(self.state)]
        self._squares = [diagram.squares(self._texts[0])]
        for action in moves:
            self.play(action)

    @property
    def state(self) -> Any:
        return self._states[-1]

    @property
    def outcomes(self) -> tuple[float, ...] | None:
        """As the game's, but a draw at the move cap."""
        if final := payoffs(self._game, self.state):
            return final
        is_capped = not self.moves_left and self._game.chance(self.state) is None
        return (0.0,) * len(self._game.sides) if is_capped else None

    def play(self, action: int) -> None:
        game = self._game
        if action not in self._allowed():
            number = len(self.moves) + 1
            raise IllegalMove(f"move {number}, action {action}, is not legal in {game.name}")
        self.moves_left -= game.chance(self.state) is None
        self.moves.append(action)
        self._states.append(game.play(self.state, action))
        self._texts.append(game.render(self.state))
        self._squares.append(self._diagram.squares(self._texts[-1]))

    def roll(self, rng: np.random.Generator) -> None:
        for action in roll(self._game, self.state, rng)[1]:
            self.play(action)

    def mover(self, ply: int) -> int | None:
        """None once the game is over, and where dice decide."""
        state, is_over = self._states[ply], ply == len(self.moves) and self.outcomes
        is_a_turn = not is_over and self._game.chance(state) is None
        return int(self._game.to_move(state)) if is_a_turn else None

    def describe(self) -> dict[str, Any]:
        """The board's layout, and every move so far."""
        game, diagram = self._game, self._diagram
        return {
            "game": game.name,
            "sides": list(game.sides),
            "graded": bool(game.graded),
            "files": diagram.files,
            "ranks": diagram.ranks,
            "ground": diagram.ground,
            "played": [self._played(ply) for ply in range(len(self.moves))],
        }

    def position(self, ply: int) -> dict[str, Any]:
        squares = self._squares[ply]
        text = None if squares else self._texts[ply]
        return {"ply": ply, "turn": self.mover(ply), "squares": squares, "text": text}

    def option(self, ply: int, action: int, *, preview: bool = False) -> dict[str, Any]:
        """A move that could be made there. With `preview`, also how the board would then look."""
        game, state, before = self._game, self._states[ply], self._squares[ply]
        following = game.play(state, action)
        after = self._diagram.squares(text := game.render(following))
        start, end, *_ = compare(before, after)
        move = {"action": action, "name": game.format_move(state, action), "from": start, "to": end}
        if preview and before and after:
            move["changes"] = [(n, symbol) for n, symbol in enumerate(after) if symbol != before[n]]
        elif preview and not before:
            move["text"] = text
        return move

    def _allowed(self) -> Sequence[int]:
        if self.outcomes:
            return ()
        dice = self._game.chance(self.state)
        return self._game.legal(self.state) if dice is None else dice[0]

    def _played(self, ply: int) -> dict[str, Any]:
        game, state, action = self._game, self._states[ply], self.moves[ply]
        change = compare(self._squares[ply], self._squares[ply + 1])
        notes = [game.explain_move(state, action) or self._observe(ply, change)]
        if ply == len(self.moves) - 1 and self.outcomes and game.outcome(self.state) is None:
            notes.append(f"the game has reached its cap of {game.max_moves} moves")
        return {
            "action": action,
            "name": game.format_move(state, action),
            "side": self.mover(ply),
            "from": change.start,
            "to": change.end,
            "taken": change.taken,
            "turned": change.turned,
            "note": "; ".join(filter(None, notes)),
        }

    def _observe(self, ply: int, change: Difference) -> str:
        """What shows without knowing the rules."""
        notes, sides, mover = [], self._game.sides, self.mover(ply)
        if taken := ", ".join(map(self._diagram.name, change.taken)):
            many = len(change.taken) > 1
            notes.append(f"the piece{'s' * many} on {taken} {'are' if many else 'is'} removed")
        if count := len(change.turned):
            notes.append(f"{count} pieces turn" if count > 1 else "1 piece turns")
        if len(sides) > 1 and mover is not None and mover == self.mover(ply + 1):
            notes.append(f"{sides[mover]} moves again")
        return "; ".join(notes)

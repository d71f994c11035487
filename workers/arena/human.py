"""A person against a player, in the terminal."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workers.games import Game, IllegalMove
from workers.games.outcomes import payoffs, roll
from workers.players.players import NetworkPlayer, Strategy
from workers.search.analysis import Analysis, Move, side_values

_HELP = "Type a move, moves, hint, eval, undo or quit."
_HINTS = 3


class _Turn(NamedTuple):
    """A position as it was reached, perhaps with the dice still to fall."""

    state: Any
    moves_left: int


class HumanGame:
    """The person has `side`, and `opponent` every other. It is a draw at the move cap.

    evaluates: show what a network makes of each position in which it moves.
    """

    def __init__(
        self,
        game: Game[Any],
        opponent: Strategy,
        side: int,
        rng: np.random.Generator,
        ask: Callable[[str], str] = input,
        evaluates: bool = False,
    ) -> None:
        self._game, self._opponent, self._side, self._ask = game, opponent, side, ask
        self._evaluates, (self._rng, self._dice) = evaluates, rng.spawn(2)
        self._own_turns: list[_Turn] = []

    def play(self) -> None:
        game, name = self._game, self._opponent.name
        company = f"against {name}" if len(game.sides) > 1 else f"with hints from {name}"
        print(f"You are {game.sides[self._side]}, {company}. {_HELP}")
        turn: _Turn | None = _Turn(game.initial(), game.max_moves)
        while turn:
            turn = turn._replace(state=self._roll(turn.state))
            if (outcomes := payoffs(game, turn.state)) or not turn.moves_left:
                if not outcomes:
                    print(f"The game has reached its cap of {game.max_moves} moves.")
                verdict = self._verdict(outcomes or [0.0] * len(game.sides))
                print(f"\n{game.render(turn.state)}\n\n{verdict}")
                return
            is_own = game.to_move(turn.state) == self._side
            turn = self._take_turn(turn) if is_own else self._let_it_move(turn)
        print("The game is left unfinished.")

    def _roll(self, state: Any) -> Any:
        for action in roll(self._game, state, self._dice)[1]:
            print(f"chance plays {self._game.format_move(state, action)}")
            state = self._play(state, action)
        return state

    def _let_it_move(self, turn: _Turn) -> _Turn:
        game, opponent, (state, left), opinion = self._game, self._opponent, turn, ""
        if isinstance(opponent, NetworkPlayer):
            player = opponent.player(game)
            action = player.move(state, simulations=opponent.simulations, moves_left=left)
            if self._evaluates and player.last:
                opinion = f" ({self._evaluation(state, player.last)})"
        else:
            [action] = opponent.moves(game, [state], self._rng, [left])
        print(f"{game.sides[game.to_move(state)]} plays {game.format_move(state, action)}{opinion}")
        return _Turn(self._play(state, action), left - 1)

    def _play(self, state: Any, action: int) -> Any:
        if explanation := self._game.explain_move(state, action):
            print(explanation)
        return self._game.play(state, action)

    def _take_turn(self, turn: _Turn) -> _Turn | None:
        """Ask until a move is made or taken back. None if the person leaves."""
        game, state = self._game, turn.state
        print(f"\n{game.render(state)}\n")
        while True:
            try:
                text = self._ask(f"{game.sides[self._side]}> ").strip()
            except (EOFError, KeyboardInterrupt):
                print()
                return None
            except UnicodeDecodeError:
                print("that is not text")
                continue
            match text.lower():
                case "quit":
                    return None
                case "moves" | "help" | "?":
                    names = [game.format_move(state, action) for action in game.legal(state)]
                    print((", " if any(" " in name for name in names) else " ").join(names))
                case "hint":
                    print(self._hint(turn))
                case "eval":
                    found = self._analyse(turn)
                    print(
                        self._evaluation(state, found) if found else "an anchor has no evaluation"
                    )
                case "undo" if self._own_turns:
                    return self._own_turns.pop()
                case "undo":
                    print("there is no move to take back")
                case _:
                    try:
                        after = self._play(state, game.parse_move(state, text))
                    except IllegalMove as error:
                        print(error)
                        continue
                    self._own_turns.append(turn)
                    return _Turn(after, turn.moves_left - 1)

    def _analyse(self, turn: _Turn) -> Analysis | None:
        if not isinstance(network := self._opponent, NetworkPlayer):
            return None
        player, (state, left) = network.player(self._game), turn
        return player.analyse(state, simulations=network.simulations, moves_left=left)

    def _hint(self, turn: _Turn) -> str:
        game, state = self._game, turn.state
        if not (analysis := self._analyse(turn)):
            [action] = self._opponent.moves(game, [state], self._rng, [turn.moves_left])
            return f"{self._opponent.name} would play {game.format_move(state, action)}"
        moves = [move for move in analysis.moves[:_HINTS] if move.probability]
        names = [game.format_move(state, move.action) for move in moves]
        return "\n".join(
            f"{name:{max(map(len, names))}} {move.probability:4.0%}  {_prospect(move)}".rstrip()
            for name, move in zip(names, moves, strict=True)
        )

    def _evaluation(self, state: Any, analysis: Analysis) -> str:
        """Of two sides only the person's, since the other's is its opposite."""
        sides, values = self._game.sides, side_values(self._game, state, analysis)
        shown = range(len(sides)) if len(sides) > 2 else [self._side]
        figures = ", ".join(f"{sides[side]} {values[side]:+.2f}" for side in shown)
        # Dice, and a third side's choice among equal moves, make even an exact value a mean.
        is_sure = analysis.proven and len(sides) <= 2 and not self._game.has_chance
        return f"{'proven' if is_sure else 'expected'} outcome: {figures}"

    def _verdict(self, outcomes: Sequence[float]) -> str:
        game, own = self._game, outcomes[self._side]
        best = max((each for side, each in enumerate(outcomes) if side != self._side), default=0)
        verdict = "You win." if own > best else "You lose." if own < best else "It is a draw."
        if not game.graded:
            return verdict
        return f"{verdict if len(game.sides) > 1 else ''} You score {own:+.3g}.".strip()


def _prospect(move: Move) -> str:
    if move.plies is not None:
        return f"{'wins' if move.value > 0 else 'loses'} in {move.plies}"
    return f"{move.value:+.2f}" if move.visits else ""

"""Tic-tac-toe: small enough to check a whole learning run against perfect play."""

from workers.games.compiled import CompiledGame, Position
from workers.games.rules import kernels


class TicTacToe(CompiledGame):
    rules = kernels.TICTACTOE
    policy_shape = (9,)
    max_moves = 9
    sides = ("x", "o")
    symbols = ".XO"
    start = ("...", "...", "...")

    def explain_move(self, state: Position, action: int) -> str:
        outcome = self.outcome(self.play(state, action))
        return "" if outcome is None else "three in a row" if outcome else "the board is full"

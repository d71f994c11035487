"""Tic-tac-toe: small enough to check a whole learning run against perfect play."""

from workers.games.compiled import CompiledGame
from workers.games.rules import kernels


class TicTacToe(CompiledGame):
    rules = kernels.TICTACTOE
    policy_shape = (9,)
    max_moves = 9
    sides = ("x", "o")
    symbols = ".XO"
    start = ("...", "...", "...")

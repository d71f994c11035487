"""Reversi on 8 by 8 squares. A forced pass is automatic, so a side may move twice."""

from workers.games.compiled import CompiledGame, Position
from workers.games.notation import IllegalMove
from workers.games.rules import kernels


class Reversi(CompiledGame):
    rules = kernels.REVERSI
    policy_shape = (64,)
    max_moves = 60
    sides = ("black", "white")
    symbols = ".BW"
    start = (*["........"] * 3, "...WB...", "...BW...", *["........"] * 3)

    def parse_move(self, state: Position, text: str) -> int:
        square, legal = super().parse_move(state, text), self.legal(state)
        if square not in legal:
            choices = ", ".join(self.format_move(state, action) for action in legal)
            name = self.format_move(state, square)
            raise IllegalMove(f"{name} would turn no disc; choose from {choices}")
        return square

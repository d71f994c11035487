"""Reversi on 8 by 8 squares. A forced pass is automatic, so a side may move twice."""

from workers.games.compiled import CompiledGame, Position
from workers.games.notation import IllegalMove
from workers.games.rules import kernels
from workers.games.rules.cells import FIRST, MOVER, SECOND


class Reversi(CompiledGame):
    rules = kernels.REVERSI
    policy_shape = (64,)
    max_moves = 60
    sides = ("black", "white")
    symbols = ".BW"
    start = (*["........"] * 3, "...WB...", "...BW...", *["........"] * 3)

    def explain_move(self, state: Position, action: int) -> str:
        after, mover = self.play(state, action), self.to_move(state)
        count = _discs(state)[1 - mover] - _discs(after)[1 - mover]
        turned = f"{count} discs turn" if count > 1 else "1 disc turns"
        if self.outcome(after) is not None:
            black, white = _discs(after)
            why = "the board is full" if black + white == 64 else "neither side can move"
            return f"{turned}; {why}, and black has {black} discs to white's {white}"
        if self.to_move(after) == mover:
            return f"{turned}; {self.sides[1 - mover]} has no move and passes"
        return turned

    def parse_move(self, state: Position, text: str) -> int:
        square, legal = super().parse_move(state, text), self.legal(state)
        if square not in legal:
            choices = ", ".join(self.format_move(state, action) for action in legal)
            name = self.format_move(state, square)
            raise IllegalMove(f"{name} would turn no disc; choose from {choices}")
        return square


def _discs(state: Position) -> list[int]:
    return [state.cells[:MOVER].count(disc) for disc in (FIRST, SECOND)]

"""Turning sampled positions, and their moves with them, by a game's symmetries."""

from typing import Any

import numpy as np

from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.games import Game


class Symmetries:
    """A game's symmetries as two tables, so that each row of a batch can take its own."""

    def __init__(self, game: Game[Any]) -> None:
        boards, actions = zip(*game.symmetries(), strict=True)
        self._boards = np.stack(boards)
        self._actions = np.stack(actions).astype(np.int32)

    def __len__(self) -> int:
        return len(self._boards)

    def turn_boards(self, boards: Array, turns: Array) -> Array:
        """boards: (rows, planes, height, width). turns: (rows,), a symmetry's number for each."""
        row_starts = np.arange(len(boards))[:, None] * self._boards.shape[1]
        cells: Array = self._boards[turns] + row_starts
        return boards.take(cells).reshape(boards.shape)

    def turn_actions(self, actions: Array, turns: Array) -> Array:
        """actions: (rows, k)."""
        return self._actions[turns[:, None], actions]


def symmetries_for(game: Game[Any] | None, signature: Signature) -> Symmetries | None:
    """None unless the model takes the game's own planes and gives its own policy."""
    if game is None or signature.policy_output is None:
        return None
    same_board = [spec.shape for spec in signature.inputs.values()] == [game.board_shape]
    same_policy = signature.outputs[signature.policy_output].size == game.policy_size
    return Symmetries(game) if same_board and same_policy else None

"""How a network takes a game's planes, and which entry of its policy stands for which action.

Requests, episodes and batches are in the network's terms, and the search is in the game's.
"""

import logging
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np

from broker.wire.episodes import Episode
from broker.wire.errors import BadRequest
from broker.wire.signature import OTHER_VALUES, Signature
from broker.wire.tensors import Array
from workers.games import Game
from workers.games.symmetry import Symmetry, numbered

log = logging.getLogger(__name__)

Shape = tuple[int, ...]


class Encoding:
    """Raises `BadRequest` unless the model takes the game's planes and gives its policy.

    planes: as `Manifest.planes`. Unless that says, a network that the first release could play is
    read as it was then, planes first and policy flat, since its weights may have been learnt so.
    """

    def __init__(
        self, game: Game[Any], model: str, signature: Signature, planes: str | None = None
    ) -> None:
        self._game, self._signature = game, signature
        self._named = f"model {model!r}" if model else "the model"
        self._refusal = f"{self._named} cannot play {game.name}"
        policy, inputs = signature.policy_output, signature.inputs
        if not policy or signature.outputs[policy].size != game.policy_size or len(inputs) != 1:
            raise self._misfit()
        self.policy = policy
        ((self.input, board),) = inputs.items()
        if board.size != prod(game.board_shape):
            raise self._misfit()
        self.board_shape = board.shape
        side = self._side_of_planes(planes)
        self._cells = numbered(game.board_shape).transpose(1, 2, 0) if side == "last" else None
        """For each number of the input, its flat index in the planes."""
        entries = _entries(game, shape := signature.outputs[policy].shape, side)
        self._entries = entries if side == "last" or planes == "first" else None
        if planes == "auto" and entries is not None and self._entries is None:
            _warn_once(
                f"the policy of {self._named}, {shape}, is read as the actions in order; if it has "
                "a plane for each kind of move, start the run with --planes first"
            )

    def value_outputs(self) -> tuple[str, str | None]:
        """The value's name, and that of the other sides' values. A search needs the first."""
        value, outputs = self._signature.value_output, self._signature.outputs
        if not value or outputs[value].size != 1:
            raise self._misfit()
        others = len(self._game.sides) - 1
        if others < 2 or OTHER_VALUES not in outputs:
            return value, None
        if outputs[OTHER_VALUES].shape != (others,):
            raise BadRequest(
                f"{self._refusal}: with {others + 1} sides, {OTHER_VALUES!r} must have the shape "
                f"({others},), and it is {outputs[OTHER_VALUES]}"
            )
        return value, OTHER_VALUES

    def boards(self, planes: Array) -> Array:
        """(n, *board_shape), from the game's (n, planes, rows, columns)."""
        if self._cells is not None:
            planes = planes.reshape(len(planes), -1).take(self._cells, axis=1)
        return planes.reshape(-1, *self.board_shape)

    def planes(self, boards: Array) -> Array:
        """The inverse of `boards`."""
        if self._cells is not None:
            boards = boards.reshape(len(boards), -1).take(np.argsort(self._cells, None), axis=1)
        return boards.reshape(-1, *self._game.board_shape)

    def entries(self, actions: Array) -> Array:
        """Where these actions are in the flattened policy."""
        return actions if self._entries is None else self._entries[actions]

    def actions(self, entries: Array) -> Array:
        """The inverse of `entries`."""
        return entries if self._entries is None else np.argsort(self._entries)[entries]

    def episode(self, played: Episode) -> Episode:
        """`played` has the game's planes and actions, and any policies and legal moves sparse."""
        policies, legal = (
            sparse and replace(sparse, indices=self.entries(sparse.indices))
            for sparse in (played.policies, played.legal)
        )
        boards, actions = self.boards(played.observations), self.entries(played.actions)
        return replace(played, observations=boards, actions=actions, policies=policies, legal=legal)

    def symmetries(self) -> list[Symmetry]:
        """The game's, as they turn the flattened input and the policy's entries."""
        cells = self.boards(numbered(self._game.board_shape)[None]).ravel()
        places, actions = np.argsort(cells), self.actions(np.arange(self._game.policy_size))
        turns = (map(np.asarray, symmetry) for symmetry in self._game.symmetries())
        return [Symmetry(places[b[cells]], self.entries(a[actions])) for b, a in turns]

    def _side_of_planes(self, planes: str | None) -> str | None:
        """None for a flat input of which nothing is said, which has its planes first."""
        count, rows, columns = self._game.board_shape
        orders = {"first": (count, rows, columns), "last": (rows, columns, count)}
        shape, told = _squeezed(self.board_shape), planes if planes in orders else None
        if len(shape) <= 1:
            return told
        # Any other shape of the same size may be transposed, and would get scrambled planes.
        fitting = [side for side, order in orders.items() if _squeezed(order) == shape]
        if not fitting:
            raise self._misfit()
        if told and told not in fitting:
            raise BadRequest(
                f"{self._refusal} with --planes {told}, which needs an input of shape "
                f"{orders[told]}; it has {self.board_shape}, so give --planes {fitting[0]}"
            )
        if exact := [side for side in fitting if orders[side] == self.board_shape]:
            fitting = exact
        if planes == "auto" and len(fitting) > 1 and count > 1:
            _warn_once(
                f"the input of {self._named}, {self.board_shape}, is given the planes first; if it "
                "has them last, as Keras does, start the run with --planes last"
            )
        return told or fitting[0]

    def _misfit(self) -> BadRequest:
        count, rows, columns = shape = self._game.board_shape
        return BadRequest(
            f"{self._refusal}, which needs one input of shape {shape}, {(rows, columns, count)} or "
            f"{(prod(shape),)}, a policy of {self._game.policy_size} moves and a value; it has "
            f"{self._signature}"
        )


def _entries(game: Game[Any], policy: Shape, side: str | None) -> Array | None:
    """For a policy with a plane for each kind of move, where the game has them on its other side.

    Where the kinds are as many as the rows and the columns, they lie as the input's planes do.
    """
    board, own = game.board_shape[1:], tuple(game.policy_shape)
    kinds = game.policy_size // prod(board)
    first, last = (kinds, *board), (*board, kinds)
    if policy == own:
        return None
    if game.actions_per_square or own == last:
        turned = policy == first and (first != last or side == "first")
        return np.moveaxis(numbered(first), 0, -1).ravel().astype(np.int32) if turned else None
    if own == first and policy == last:
        return np.moveaxis(numbered(last), -1, 0).ravel().astype(np.int32)
    return None


@cache
def _warn_once(doubt: str) -> None:
    log.warning("%s", doubt)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)

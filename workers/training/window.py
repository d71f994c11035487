"""The newest positions, in memory, laid out so that a batch costs the same however many."""

import logging
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from broker.wire.episodes import CheckedEpisode
from broker.wire.errors import BadRequest
from broker.wire.signature import Signature
from broker.wire.tensors import Array, Sparse
from workers.games import Game
from workers.models.encoding import Encoding
from workers.training.algorithm import OTHER_RETURNS, Batch

log = logging.getLogger(__name__)

_MOST_EXTRAS = 32  # that are taken as they come, since any client may push any
_OF_THE_GAME = ("moves", "plies")  # self-play's record of a whole game, which no step learns from
_STEP = np.dtype(
    [
        ("action", np.int32),
        ("return", np.float32),
        ("first_move", np.int64),
        ("move_count", np.int32),
        ("all_legal", bool),
    ]
)


class Symmetries:
    """A game's symmetries as two tables, so that each row of a batch can take its own."""

    def __init__(self, encoding: Encoding) -> None:
        boards, actions = zip(*encoding.symmetries(), strict=True)
        self._boards = np.stack(boards)
        self._actions = np.stack(actions).astype(np.int32)

    def __len__(self) -> int:
        return len(self._boards)

    def turn_boards(self, boards: Array, turns: Array) -> Array:
        """boards: (rows, ...), as the model takes them. turns: (rows,), a symmetry for each."""
        row_starts = np.arange(len(boards))[:, None] * self._boards.shape[1]
        cells: Array = self._boards[turns] + row_starts
        return boards.take(cells).reshape(boards.shape)

    def turn_actions(self, actions: Array, turns: Array) -> Array:
        """actions: (rows, k)."""
        return self._actions[turns[:, None], actions]


def symmetries_for(
    game: Game[Any] | None, signature: Signature, planes: str | None = None
) -> Symmetries | None:
    """None unless the model takes the game's planes and gives its policy.

    planes: the run's, `Catalog.planes`. The first release turned no input of another shape, so its
    runs' clients may have laid those out in any way.
    """
    if game is None:
        return None
    try:
        encoding = Encoding(game, "", signature, planes)
        return Symmetries(encoding) if planes or encoding.board_shape == game.board_shape else None
    except BadRequest as error:
        log.info("samples are not turned by the game's symmetries: %s", error)
        return None


class SlidingArray:
    """It grows at one end and is dropped from the other, at a constant cost a row.

    Rows keep their numbers for good: those held run from `start` up to `end`.
    """

    def __init__(self, dtype: DTypeLike, shape: tuple[int, ...] = (), start: int = 0) -> None:
        self.start = self.end = start
        self._origin = start  # the number of the buffer's first row
        self._buffer: Array = np.empty((0, *shape), dtype)

    def append(self, rows: Array) -> None:
        if self.end + len(rows) - self._origin > len(self._buffer):
            self._make_room(len(rows))
        at = self.end - self._origin
        self._buffer[at : at + len(rows)] = rows
        self.end += len(rows)

    def __getitem__(self, numbers: Array | int) -> Array:
        return self._buffer.take(numbers - self._origin, axis=0)

    def _make_room(self, more: int) -> None:
        held = self._buffer[self.start - self._origin : self.end - self._origin]
        self._buffer = np.empty(((len(held) + more) * 3 // 2, *held.shape[1:]), held.dtype)
        self._buffer[: len(held)] = held
        self._origin = self.start


class Window:
    """extras: each one's shape for a step; None for all that the episodes have."""

    def __init__(
        self,
        signature: Signature,
        extras: Mapping[str, tuple[int, ...]] | None,
        symmetries: Symmetries | None,
    ) -> None:
        self.signature, policy = signature, signature.policy_output
        self._policy_size = signature.outputs[policy].size if policy else None
        self._symmetries = symmetries
        self._takes_any_extra = extras is None
        self._extra_shapes = {name: tuple(shape) for name, shape in (extras or {}).items()}
        if others := signature.outputs.get("other_values"):
            for name in OTHER_RETURNS:
                self._extra_shapes.setdefault(name, (others.size or 0,))
        self._misshapen: set[str] = set()
        self._steps = SlidingArray(_STEP)
        self._extras = {name: SlidingArray(np.float32, s) for name, s in self._extra_shapes.items()}
        self._moves = SlidingArray(np.int32)
        self._policies = SlidingArray(np.float32)

    def __len__(self) -> int:
        return self._steps.end - self._steps.start

    @cached_property
    def _inputs(self) -> dict[str, SlidingArray]:
        """Not at once, since a loop that takes only whole episodes may have any inputs."""
        check_inputs(self.signature)
        return {name: SlidingArray(s.dtype, s.shape) for name, s in self.signature.inputs.items()}

    def append(self, episode: CheckedEpisode) -> None:
        for name, column in self._inputs.items():
            column.append(episode.observations[name])
        if self._takes_any_extra:
            self._add_extras(episode)
        moves = _moves_with_targets(episode)
        steps = np.empty(len(episode.actions), _STEP)
        steps["action"], steps["return"] = episode.actions, episode.returns
        steps["first_move"] = self._moves.end + moves.offsets[:-1]
        steps["move_count"] = np.diff(moves.offsets)
        steps["all_legal"] = episode.legal is None
        self._steps.append(steps)
        self._moves.append(moves.indices)
        self._policies.append(np.asarray(moves.values))
        for name, column in self._extras.items():
            column.append(self._extra(episode, name))

    def keep_newest(self, count: int) -> None:
        if count >= len(self):
            return
        start = self._steps.end - count
        first_move = int(self._steps[start]["first_move"]) if count else self._moves.end
        self._moves.start = self._policies.start = first_move
        for column in (self._steps, *self._inputs.values(), *self._extras.values()):
            column.start = start

    def sample(self, rows: int, random: np.random.Generator, newest: int | None = None) -> Batch:
        """From all that it holds, or from only so many of the `newest` positions."""
        end = self._steps.end
        chosen = random.integers(end - min(len(self), newest or len(self)), end, rows)
        steps = self._steps[chosen]
        observations = {name: column[chosen] for name, column in self._inputs.items()}
        actions = steps["action"][:, None]
        columns = np.arange(steps["move_count"].max())
        legal = columns < steps["move_count"][:, None]
        places = steps["first_move"][:, None] + columns * legal
        moves, policies = self._moves[places], self._policies[places] * legal
        if symmetries := self._symmetries:
            turns = random.integers(len(symmetries), size=rows)
            observations = {n: symmetries.turn_boards(b, turns) for n, b in observations.items()}
            actions, moves = (symmetries.turn_actions(a, turns) for a in (actions, moves))
        if self._policy_size and steps["all_legal"].any():
            moves, legal, policies = _over_every_action(moves, legal, policies, self._policy_size)
            legal[steps["all_legal"]] = True
        played = ((moves == actions) & legal).astype(np.float32)
        extras = {name: column[chosen] for name, column in self._extras.items()}
        # Copies, because PyTorch refuses the strides of a record's field.
        actions, returns = actions[:, 0].copy(), steps["return"].copy()
        return Batch(observations, actions, returns, moves, legal, played, policies, extras)

    def _add_extras(self, episode: CheckedEpisode) -> None:
        """A column for each that is new, with NaN for the positions so far."""
        for name, extra in episode.extras.items():
            if name in self._extras or name in _OF_THE_GAME or len(self._extras) >= _MOST_EXTRAS:
                continue
            by_step = extra.shape[:1] == episode.actions.shape
            self._extra_shapes[name] = shape = extra.shape[by_step:]
            self._extras[name] = SlidingArray(np.float32, shape, self._steps.start)
            self._extras[name].append(np.broadcast_to(np.nan, (len(self), *shape)))

    def _extra(self, episode: CheckedEpisode, name: str) -> Array:
        """(steps, ...), from a row for each step or one for the whole episode; else NaN."""
        shape = (len(episode.actions), *self._extra_shapes[name])
        extra = episode.extras.get(name)
        if extra is not None:
            if extra.size == math.prod(shape):
                return extra.reshape(shape)
            if extra.size == math.prod(shape[1:]):
                return np.broadcast_to(extra.reshape(shape[1:]), shape)
            if name not in self._misshapen:
                self._misshapen.add(name)
                log.warning("extra %r is ignored: expected %s, got %s", name, shape, extra.shape)
        return np.full(shape, np.nan)


def check_inputs(signature: Signature) -> None:
    for name, spec in signature.inputs.items():
        if spec.size is None or spec.dtype in ("str", "bytes"):
            raise BadRequest(f"training needs numbers of a fixed shape; {name!r} is {spec}")


def _moves_with_targets(episode: CheckedEpisode) -> Sparse:
    """Each step's known moves, once each, with the probabilities that they should get."""
    steps = len(episode.actions)
    played = Sparse(np.arange(steps + 1), episode.actions, np.ones(steps))
    target = episode.policies or played
    weights = np.asarray(target.values)
    wanted, weights = _keys(target)[weights > 0], weights[weights > 0]
    keys = np.sort(np.concatenate([_keys(episode.legal or played), wanted]))
    keys = keys[np.diff(keys, prepend=-1) > 0]  # np.unique hashes, which is far slower
    rows = keys >> 32
    spread = np.bincount(np.searchsorted(keys, wanted), weights, len(keys))
    offsets = np.searchsorted(rows, np.arange(steps + 1))
    return Sparse(offsets, keys & 0xFFFFFFFF, spread / np.bincount(rows, spread)[rows])


def _keys(sparse: Sparse) -> Array:
    """A number for each (row, index) pair, which sorts as the pairs do."""
    keys: Array = sparse.row_numbers() << 32 | sparse.indices
    return keys


def _over_every_action(
    moves: Array, legal: Array, policies: Array, size: int
) -> tuple[Array, Array, Array]:
    places = legal.nonzero()[0], moves[legal]
    shape = (len(moves), size)
    wide_legal, wide_policies = np.zeros(shape, bool), np.zeros(shape, np.float32)
    wide_legal[places], wide_policies[places] = True, policies[legal]
    return np.tile(np.arange(size, dtype=np.int32), (len(moves), 1)), wide_legal, wide_policies

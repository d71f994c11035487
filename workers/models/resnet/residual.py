"""The built-in residual policy-value network, described once and free of any framework.

`Residual.wire` states its layers to a `Builder`. One builder draws fresh weights, one makes the
Keras model, one writes the LiteRT model and one computes in NumPy, so they cannot drift apart.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import numpy as np

from broker.registry.catalog import Manifest, check_format
from broker.wire.signature import Signature, TensorSpec
from broker.wire.tensors import Array
from workers.games import Game
from workers.models.formats.weights import Shapes, pack

KIND = "residual"
NORM_EPSILON = 1e-3
_FORMAT = 2
_SINCE_FORMAT_2 = {"dtype": "uint8", "others": 0, "flat": False}
_DEFAULT_BLOCKS, _DEFAULT_FILTERS = 3, 16  # small enough to learn in minutes on a CPU
_TINY_BOARD = 16  # squares; two blocks already see all of it several times over
_FLAT_BLOCKS, _FLAT_UNITS = 2, 128
_HEAD_PLANES = 8
_VALUE_UNITS = 64

T = TypeVar("T")
Shape = tuple[int, ...]


class Builder(Protocol[T]):
    """Layers over tensors of type T, which are channels-last.

    A `hidden` layer has batch norm in place of a bias; the others end a head.
    """

    def board(self, shape: Shape, dtype: str, terrain: Array) -> T:
        """The input as floats, with `terrain` (rows, columns, k) after its own planes."""

    def conv(self, name: str, x: T, planes: int, size: int, *, hidden: bool = True) -> T: ...
    def dense(self, name: str, x: T, units: int, *, hidden: bool = True) -> T: ...
    def pairs(self, x: T, y: T, chosen: Array) -> T:
        """Flat: of the dot products of x's squares with y's, those at the `chosen` flat indices."""

    def add(self, x: T, y: T) -> T: ...
    def relu(self, x: T) -> T: ...
    def tanh(self, x: T, name: str) -> T: ...
    def reshape(self, x: T, shape: Shape, name: str) -> T: ...


@dataclass(frozen=True)
class Residual:
    """
    terrain: one string of hex for each constant plane.
    spatial: the policy is per square. slides: as `Game.slides`.
    dtype: the board's. others: how many `other_values` it gives.
    flat: the board is read as one vector, by dense layers of `filters` units.
    """

    board: Shape
    policy: Shape
    terrain: tuple[str, ...]
    spatial: bool
    blocks: int
    filters: int
    slides: bool = False
    dtype: str = "uint8"
    others: int = 0
    flat: bool = False

    @classmethod
    def for_game(cls, game: Game[Any]) -> "Residual":
        _, rows, columns = game.board_shape
        spatial, squares = game.actions_per_square is not None, rows * columns
        # Along one row, only moves that belong to its squares give a convolution much to share.
        flat = squares == 1 or (1 in (rows, columns) and not spatial)
        blocks = 2 if squares <= _TINY_BOARD else _DEFAULT_BLOCKS
        return cls(
            board=tuple(map(int, game.board_shape)),
            policy=tuple(map(int, game.policy_shape)),
            terrain=tuple(plane.tobytes().hex() for plane in np.asarray(game.terrain(), np.uint8)),
            spatial=spatial and not flat,
            blocks=_FLAT_BLOCKS if flat else blocks,
            filters=_FLAT_UNITS if flat else _DEFAULT_FILTERS,
            slides=game.slides,
            dtype=game.board_dtype,
            others=len(game.sides) - 1 if len(game.sides) > 2 else 0,
            flat=flat,
        )

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Residual":
        check_format(document.get("format"), "the residual network's architecture", _FORMAT)
        board, policy, terrain = (tuple(document[key]) for key in ("board", "policy", "terrain"))
        sizes = document["blocks"], document["filters"]
        later = {key: document.get(key, usual) for key, usual in _SINCE_FORMAT_2.items()}
        return cls(board, policy, terrain, document["spatial"], *sizes, document["slides"], **later)

    def to_json(self) -> dict[str, Any]:
        """In the oldest format that can describe it, so that its digest never changes."""
        fields = {key: list(v) if isinstance(v, tuple) else v for key, v in vars(self).items()}
        if fields.items() >= _SINCE_FORMAT_2.items():
            first = {key: v for key, v in fields.items() if key not in _SINCE_FORMAT_2}
            return {"kind": KIND, "format": 1, **first}
        return {"kind": KIND, "format": _FORMAT, **fields}

    @property
    def signature(self) -> Signature:
        """Its outputs are in the order of their names, as Keras has those of a dict."""
        shapes = {"other_values": (self.others,), "policy": self.policy, "value": (1,)}
        return Signature(
            {"board": TensorSpec(self.dtype, self.board)},
            {name: TensorSpec("float32", shape) for name, shape in shapes.items() if all(shape)},
        )

    @property
    def size(self) -> str:
        """As the options that ask for it."""
        return f"--blocks {self.blocks} --filters {self.filters}"

    def outgrows(self, other: "Residual") -> bool:
        """Whether it is `other` with more blocks or filters, and with fewer of neither."""
        fits = self.blocks >= other.blocks and self.filters >= other.filters
        return fits and self != other == replace(self, blocks=other.blocks, filters=other.filters)

    def manifest(self, game: str | None) -> Manifest:
        return Manifest(self.signature, self.to_json(), game, softmax=False)

    def wire(self, b: Builder[T]) -> dict[str, T]:
        """The outputs, as the signature has them."""
        planes, rows, columns = self.board
        terrain = np.frombuffer(bytes.fromhex("".join(self.terrain)), np.uint8)
        x = b.board(self.board, self.dtype, terrain.reshape(-1, rows, columns).transpose(1, 2, 0))
        if self.flat:
            x = b.reshape(x, ((planes + len(self.terrain)) * rows * columns,), "vector")
        x = b.relu(self._layer(b, "stem", x))
        for block in range(self.blocks):
            y = b.relu(self._layer(b, f"block{block}_in", x))
            x = b.relu(b.add(x, self._layer(b, f"block{block}_out", y)))
        outputs = {"policy": self._policy_head(b, x), **self._value_heads(b, x)}
        return {name: outputs[name] for name in self.signature.outputs}

    def _layer(self, b: Builder[T], name: str, x: T) -> T:
        return b.dense(name, x, self.filters) if self.flat else b.conv(name, x, self.filters, 3)

    def _policy_head(self, b: Builder[T], x: T) -> T:
        actions, squares = math.prod(self.policy), math.prod(self.board[1:])
        if self.spatial:
            logits = b.conv("policy_logits", x, actions // squares, 1, hidden=False)
        else:
            logits = b.dense("policy_logits", self._features(b, x, "policy"), actions, hidden=False)
        if self.slides:
            # What makes a long move good is mostly at its far end, which a small network's
            # features of the starting square cannot describe for every move at once.
            start = b.conv("policy_start", x, _HEAD_PLANES, 1, hidden=False)
            end = b.conv("policy_end", x, _HEAD_PLANES, 1, hidden=False)
            flat = b.reshape(logits, (actions,), "policy_kinds")
            logits = b.add(flat, b.pairs(start, end, _slides(self.board[1])))
        return b.reshape(logits, self.policy, "policy")

    def _value_heads(self, b: Builder[T], x: T) -> dict[str, T]:
        # Batch norm before each ReLU keeps the units alive under a high learning rate.
        x = b.relu(b.dense("value_hidden", self._features(b, x, "value"), _VALUE_UNITS))
        return {
            name: b.tanh(b.dense(f"{name}_logit", x, count, hidden=False), name)
            for name, count in (("value", 1), ("other_values", self.others))
            if count
        }

    def _features(self, b: Builder[T], x: T, head: str) -> T:
        if self.flat:
            return x
        planes = b.relu(b.conv(f"{head}_planes", x, _HEAD_PLANES, 1))
        return b.reshape(planes, (math.prod(self.board[1:]) * _HEAD_PLANES,), f"{head}_features")

    def seed(self, number: int) -> bytes:
        """Fresh weights: the same bytes for the same number, in any process."""
        return pack(self._draw(number))

    def shapes(self) -> Shapes:
        return _shapes(self)

    def _draw(self, number: int) -> dict[str, Array]:
        seeder = _Seeder(number)
        self.wire(seeder)
        if self.to_json()["format"] > 1:  # the first format's seeds have digests to keep
            # The search magnifies the least difference in value. Random ones give a first policy
            # that is sure and senseless, such as never holding in Pig, whose games do not end.
            for name in seeder.weights.keys() & {"value_logit/kernel", "other_values_logit/kernel"}:
                seeder.weights[name][:] = 0
        return seeder.weights


@lru_cache(maxsize=16)
def _shapes(network: Residual) -> Shapes:
    return {name: array.shape for name, array in network._draw(0).items()}


@lru_cache(maxsize=16)
def _slides(side: int) -> Array:
    """For each action, start * squares + end. One that would leave the board stops at its edge."""
    row, column, direction, distance = np.indices((side, side, 4, side - 1))
    steps = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])[direction] * (distance + 1)[..., None]
    end = np.clip(np.stack([row, column], axis=-1) + steps, 0, side - 1) @ (side, 1)
    slides: Array = ((row * side + column) * side**2 + end).astype(np.int32).ravel()
    return slides


class _Seeder:
    """A builder whose tensors are only their widths, and which draws each layer's weights."""

    def __init__(self, number: int) -> None:
        self.weights: dict[str, Array] = {}
        self._random = np.random.RandomState(number)  # the generator whose stream NumPy froze

    def board(self, shape: Shape, dtype: str, terrain: Array) -> int:
        return shape[0] + int(terrain.shape[-1])

    def conv(self, name: str, x: int, planes: int, size: int, *, hidden: bool = True) -> int:
        return self._layer(name, (size, size, x, planes), hidden)

    def dense(self, name: str, x: int, units: int, *, hidden: bool = True) -> int:
        return self._layer(name, (x, units), hidden)

    def pairs(self, x: int, y: int, chosen: Array) -> int:
        return len(chosen)

    def add(self, x: int, y: int) -> int:
        return x

    def relu(self, x: int) -> int:
        return x

    def tanh(self, x: int, name: str) -> int:
        return x

    def reshape(self, x: int, shape: Shape, name: str) -> int:
        return shape[-1]

    def _layer(self, name: str, shape: Shape, hidden: bool) -> int:
        # Small heads start near a uniform policy and a value of 0, far from where tanh is flat.
        limit = (1.0 if hidden else 0.2) * math.sqrt(3 / math.prod(shape[:-1]))
        self.weights[f"{name}/kernel"] = self._random.uniform(-limit, limit, shape).astype("f4")
        norm = {"gamma": 1, "beta": 0, "moving_mean": 0, "moving_variance": 1}
        rest = (
            {f"{name}_norm/{key}": v for key, v in norm.items()} if hidden else {f"{name}/bias": 0}
        )
        self.weights |= {key: np.full(shape[-1], v, np.float32) for key, v in rest.items()}
        return shape[-1]

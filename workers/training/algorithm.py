"""What a training algorithm is given, and what it must supply."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from broker.registry.catalog import SEARCHES
from broker.wire.errors import BadRequest
from workers.models.runtimes.backend import load_keras, load_tensorflow
from workers.models.runtimes.options import RuntimeOptions
from workers.plugins import load_class
from workers.training.optimizer import fused_adamw_class

Tensor = Any
WEIGHT_DECAY = 1e-4
OTHER_RETURNS = ("other_returns", "other_lambda_returns")
"""The extras that every batch has, for a network with `other_values`."""

BUILT_IN = {
    "alphazero": "workers.training.alphazero:AlphaZero",
    "reinforce": "workers.training.reinforce:Reinforce",
}


class Batch(NamedTuple):
    """Sampled positions. A row lists its legal moves only, padded to the batch's longest.

    observations: {input name: (rows, ...)}.
    actions: (rows,) int32, the action played.
    returns: (rows,) float32.
    moves: (rows, k) int32, flat actions. Every action, where the episode gave no `legal`.
    legal: (rows, k) bool, False for padding.
    played: (rows, k) float32, 1 at the action played.
    policies: (rows, k) float32, summing to 1. The same as `played` where the episode gave none.
    extras: {name: (rows, ...) float32} for the algorithm's `extras`; NaN where one is missing.
    """

    observations: dict[str, Tensor]
    actions: Tensor
    returns: Tensor
    moves: Tensor
    legal: Tensor
    played: Tensor
    policies: Tensor
    extras: dict[str, Tensor]


class Outputs(NamedTuple):
    """The network's answer to a batch.

    log_policy: (rows, k), log-probabilities of `Batch.moves` among the legal; 0 for padding.
    value: (rows,).
    raw: {output name: (rows, ...)}, as clients get them.
    The first two are None for a model that lacks such an output.
    """

    log_policy: Tensor
    value: Tensor
    raw: dict[str, Tensor]


class Algorithm(ABC):
    """Subclass this and write `loss`. Everything else has a default."""

    name: str
    """Recorded in each version. Defaults to the class's name in lower case."""
    learning_rate: float = 1e-3
    reuse: float = 5.0
    """Samples drawn in a round, for each position that is new in it."""
    extras: Mapping[str, tuple[int, ...]] = MappingProxyType({})
    """The episodes' extras that `loss` wants, each with the shape of one step's."""
    augment: bool = True
    """Whether samples are turned by the game's symmetries. Extras never turn."""
    average_steps: int = 1
    """A version holds the average of the weights over about this many of the last steps."""
    search: bool = True
    """Whether self-play searches for it. If not, each move is a sample of the bare policy."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        if "search" not in vars(cls):
            cls.search = SEARCHES.get(cls.name, cls.search)

    @abstractmethod
    def loss(self, batch: Batch, outputs: Outputs) -> Mapping[str, Tensor]:
        """Named terms, each a scalar or one number a row. The sum of their means is minimised.

        It is traced once, so write it with `keras.ops` or TensorFlow operations.
        """

    def optimizer(self, learning_rate: float) -> Any:
        """A new Keras optimizer."""
        return fused_adamw_class()(learning_rate, weight_decay=WEIGHT_DECAY)

    def window(self, positions: int, fresh: int) -> int:
        """How many of the newest positions a round samples from.

        `positions` counts all so far, and `fresh` those that no round has had yet.
        """
        return usual_window(positions, fresh)


def usual_window(positions: int, fresh: int) -> int:
    return max(fresh, 15_000 + positions // 4)


def other_values_loss(batch: Batch, outputs: Outputs, lambda_share: float = 0) -> dict[str, Tensor]:
    """A term for a network that values the sides after the mover too, where their returns came."""
    if "other_values" not in outputs.raw or "other_returns" not in batch.extras:
        return {}
    ops, returns = load_keras().ops, batch.extras["other_returns"]
    if lambda_share and "other_lambda_returns" in batch.extras:
        blend = returns + lambda_share * (batch.extras["other_lambda_returns"] - returns)
        returns = ops.where(ops.isnan(blend), returns, blend)
    values = ops.reshape(ops.cast(outputs.raw["other_values"], "float32"), returns.shape)
    known = ops.where(ops.isnan(returns), ops.stop_gradient(values), returns)
    return {"other_values": ops.square(values - known)}


def load_algorithm(name: str, runtime: RuntimeOptions) -> Algorithm:
    """The algorithm with a built-in name, or at `module:Class` or `file.py:Class`."""
    if ":" in name:
        load_tensorflow(runtime.threads, runtime.device)  # before the user's code does, its own way
    elif name not in BUILT_IN:
        raise BadRequest(
            f"unknown algorithm {name!r}; use {' or '.join(BUILT_IN)}, "
            "or name your own as file.py:Class or module:Class"
        )
    found = load_class(BUILT_IN.get(name, name), Algorithm)  # type: ignore[type-abstract]
    try:
        return found()
    except Exception as error:
        raise BadRequest(f"algorithm {name} could not be made: {error!r}") from error

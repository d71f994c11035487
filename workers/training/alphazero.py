"""AlphaZero: imitate the search's policy, and predict the outcome."""

from types import MappingProxyType
from typing import Any

from workers.models.runtimes.backend import load_keras
from workers.training.algorithm import (
    WEIGHT_DECAY,
    Algorithm,
    Batch,
    Outputs,
    Tensor,
    other_values_loss,
)
from workers.training.soap import soap


class AlphaZero(Algorithm):
    learning_rate = 3e-3
    reuse = 4.0
    extras = MappingProxyType({"search_value": (), "lambda_return": ()})
    average_steps = 100
    search_share = 0.25
    """Of the value target. The search's estimate is biased, but far less noisy than an outcome."""
    lambda_share = 0.75
    """In its place, where an episode has `lambda_return`, which looks on toward the outcome."""

    def optimizer(self, learning_rate: float) -> Any:
        return soap(learning_rate, WEIGHT_DECAY)

    def loss(self, batch: Batch, outputs: Outputs) -> dict[str, Tensor]:
        ops = load_keras().ops
        terms = {"policy": -ops.sum(batch.policies * outputs.log_policy, axis=1)}
        if outputs.value is not None:
            target = batch.returns
            shares = {"search_value": self.search_share, "lambda_return": self.lambda_share}
            for name, share in shares.items():
                if name in self.extras:  # a subclass may ask for others
                    blend = batch.returns + share * (batch.extras[name] - batch.returns)
                    target = ops.where(ops.isnan(blend), target, blend)
            terms["value"] = ops.square(outputs.value - target)
        return terms | other_values_loss(batch, outputs, self.lambda_share)

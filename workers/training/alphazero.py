"""AlphaZero: imitate the search's policy, and predict the outcome."""

from types import MappingProxyType

from workers.models.backend import load_keras
from workers.training.algorithm import Algorithm, Batch, Outputs, Tensor


class AlphaZero(Algorithm):
    learning_rate = 2e-3
    reuse = 8.0
    extras = MappingProxyType({"search_value": ()})
    search_share = 0.25
    """Of the value target. The search's estimate is biased, but far less noisy than an outcome."""

    def loss(self, batch: Batch, outputs: Outputs) -> dict[str, Tensor]:
        ops = load_keras().ops
        terms = {"policy": -ops.sum(batch.policies * outputs.log_policy, axis=1)}
        if outputs.value is not None:
            searched = batch.extras["search_value"]
            searched = ops.where(ops.isnan(searched), batch.returns, searched)
            target = batch.returns + self.search_share * (searched - batch.returns)
            terms["value"] = ops.square(outputs.value - target)
        return terms

"""REINFORCE: make the moves that did better than expected more likely."""

from workers.models.backend import load_keras
from workers.training.algorithm import Algorithm, Batch, Outputs, Tensor


class Reinforce(Algorithm):
    reuse = 2.0
    entropy_bonus = 0.1
    """Self-play settles into a few drawn lines without it, and never learns the rest."""

    def window(self, positions: int, fresh: int) -> int:
        return fresh  # the gradient holds only for the policy that played

    def loss(self, batch: Batch, outputs: Outputs) -> dict[str, Tensor]:
        ops = load_keras().ops
        log_policy, value = outputs.log_policy, outputs.value
        baseline = ops.mean(batch.returns) if value is None else ops.stop_gradient(value)
        terms = {
            "policy": -(batch.returns - baseline) * ops.sum(batch.played * log_policy, axis=1),
            "entropy": self.entropy_bonus * ops.sum(ops.exp(log_policy) * log_policy, axis=1),
        }
        if value is not None:
            terms["value"] = ops.square(value - batch.returns)
        return terms

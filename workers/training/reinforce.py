"""REINFORCE: make the moves that did better than expected more likely."""

from workers.models.runtimes.backend import load_keras
from workers.training.algorithm import Algorithm, Batch, Outputs, Tensor, other_values_loss


class Reinforce(Algorithm):
    reuse = 2.0
    search = False
    entropy_bonus = 0.05
    """Self-play settles into a few drawn lines without it, and never learns the rest."""

    def window(self, positions: int, fresh: int) -> int:
        return fresh  # the gradient holds only for the policy that played

    def loss(self, batch: Batch, outputs: Outputs) -> dict[str, Tensor]:
        ops = load_keras().ops
        log_policy, value = outputs.log_policy, outputs.value
        baseline = ops.mean(batch.returns) if value is None else ops.stop_gradient(value)
        advantage = batch.returns - baseline
        log_played = ops.sum(batch.played * log_policy, axis=1)
        # The policy that played is a little old. Pushing down a move that this one has already
        # given up has no floor, and would swamp all other learning; so that push fades out.
        uniform = 1 / ops.sum(ops.cast(batch.legal, "float32"), axis=1)
        fade = ops.minimum(1.0, ops.stop_gradient(ops.exp(log_played)) / uniform)
        terms = {
            "policy": -ops.where(advantage < 0, fade, 1.0) * advantage * log_played,
            "entropy": self.entropy_bonus * ops.sum(ops.exp(log_policy) * log_policy, axis=1),
        }
        if value is not None:
            terms["value"] = ops.square(value - batch.returns)
        return terms | other_values_loss(batch, outputs)

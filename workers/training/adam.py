"""The default optimizer."""

from typing import Any

from workers.models.runtimes.backend import load_keras, load_tensorflow


def fused_adamw(learning_rate: float, weight_decay: float) -> Any:
    """Keras's AdamW, with one TensorFlow operation for each update in place of about twenty."""
    tf = load_tensorflow()

    class FusedAdamW(load_keras().optimizers.AdamW):  # type: ignore[misc]
        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            if variable.dtype != tf.float32:
                super().update_step(gradient, variable, learning_rate)
                return
            index, step = (
                self._get_variable_index(variable),
                tf.cast(self.iterations + 1, "float32"),
            )
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=self._momentums[index].handle,
                v=self._velocities[index].handle,
                beta1_power=self.beta_1**step,
                beta2_power=self.beta_2**step,
                lr=learning_rate,
                beta1=self.beta_1,
                beta2=self.beta_2,
                epsilon=self.epsilon,
                grad=gradient,
            )

    return FusedAdamW(learning_rate, weight_decay=weight_decay)

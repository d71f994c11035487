"""How a step moves the weights: the default optimizer, and their running average."""

from typing import Any

import numpy as np

from broker.wire.tensors import Array
from workers.models.formats.weights import variables_of
from workers.models.runtimes.backend import load_keras, load_tensorflow

_RAMP = 10  # a young average spans this share of its steps, so that it soon forgets its start


def fused_adamw_class() -> Any:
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

    return FusedAdamW


class WeightAverage:
    """It plays better than the weights of any one step.

    Exponential, over about the last `steps` steps. Only float32 weights are averaged.
    """

    def __init__(self, network: Any, steps: int) -> None:
        self._tf, self._steps = load_tensorflow(), steps
        named = variables_of(network).items()
        self._weights = {name: v for name, v in named if v.dtype == "float32"}
        self._mean, self._count = self._tf.Variable(self._flat()), self._tf.Variable(0.0)
        self.state = [self._mean, self._count, *self._weights.values()]
        """To be saved with the optimizer's: a version does not hold the last step's weights."""

    def update(self) -> None:
        span = self._tf.minimum(1 + self._count / _RAMP, self._steps)
        self._mean.assign_add((self._flat() - self._mean) / span)
        self._count.assign_add(1.0)

    def arrays(self) -> dict[str, Array]:
        ends = np.cumsum([int(np.prod(v.shape)) for v in self._weights.values()])
        parts = zip(self._weights.items(), np.split(self._mean.numpy(), ends), strict=False)
        return {name: part.reshape(v.shape) for (name, v), part in parts}

    def _flat(self) -> Any:
        tf = self._tf
        return tf.concat([tf.zeros(0), *(tf.reshape(v, [-1]) for v in self._weights.values())], 0)

"""SOAP: Adam in the eigenbasis of each weight matrix's gradients (Vyas and others, 2024).

A position costs a whole search, so an optimizer that learns more from each is worth a dearer step.
"""

import math
from collections.abc import Sequence
from typing import Any

from workers.models.runtimes.backend import load_tensorflow
from workers.training.optimizer import fused_adamw_class

BEYOND_ADAM = ("soap_covariance", "soap_basis")
"""The names of the state that AdamW has not. As it starts, the steps are AdamW's."""

_NARROWEST = 8  # a matrix with a shorter side is left to Adam
_WIDEST = 300  # a longer side is not rotated, since finding its basis costs the cube
_MEMORY = 0.99  # of the second moments; short, since they outlive the basis that they were taken in
_MOST_BOOST, _UNBOOSTED_INPUTS = 3.0, 1600


class _Side:
    """The rows or the columns of one matrix: the gradients' covariance there, and its basis."""

    def __init__(self, optimizer: Any, axis: int, size: int) -> None:
        self._tf, self._axis, self._period = load_tensorflow(), axis, max(20, size**2 // 1000)
        self._covariance, self._basis = (
            optimizer.add_variable((size, size), start, "float32", name=name)
            for name, start in zip(BEYOND_ADAM, ("zeros", "identity"), strict=True)
        )

    def observe(self, gradient: Any, step: Any) -> None:
        tf, covariance = self._tf, self._covariance.value
        seen = tf.matmul(gradient, gradient, self._axis == 1, self._axis == 0)
        covariance.assign_add((1 - _MEMORY) * (seen - covariance))
        tf.cond(step % self._period == 0, self._find_basis, tf.no_op)

    def rotate(self, matrix: Any, back: bool = False) -> Any:
        if self._axis:
            return self._tf.matmul(matrix, self._basis.value, transpose_b=back)
        return self._tf.matmul(self._basis.value, matrix, transpose_a=not back)

    def _find_basis(self) -> Any:
        """In float64, where the solver converges however small the gradients are."""
        tf = self._tf
        _, vectors = tf.linalg.eigh(tf.cast(self._covariance.value, tf.float64))
        return tf.group(self._basis.value.assign(tf.cast(vectors, tf.float32)))


def _as_matrix(variable: Any) -> tuple[int, int]:
    """Inputs by outputs, as Keras lays out kernels."""
    return math.prod(variable.shape[:-1]), math.prod(variable.shape[-1:])


def soap(learning_rate: float, weight_decay: float) -> Any:
    """A Keras optimizer. What is no float32 matrix gets AdamW."""
    tf = load_tensorflow()

    class Soap(fused_adamw_class()):  # type: ignore[misc]
        def build(self, variables: Sequence[Any]) -> None:
            if not self.built:
                super().build(variables)
                self._sides = [self._sides_of(variable) for variable in variables]

        def _sides_of(self, variable: Any) -> list[_Side]:
            shape = _as_matrix(variable)
            if variable.dtype != "float32" or min(shape) < _NARROWEST:
                return []
            return [_Side(self, axis, size) for axis, size in enumerate(shape) if size <= _WIDEST]

        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            index, shape = self._get_variable_index(variable), _as_matrix(variable)
            if not (sides := self._sides[index]):
                super().update_step(gradient, variable, learning_rate)
                return
            steps = tf.cast(self.iterations + 1, "float32")

            def mean(kept: Any, new: Any, memory: float) -> Any:
                kept.value.assign_add((1 - memory) * (tf.reshape(new, kept.shape) - kept.value))
                return tf.reshape(kept.value, shape) / (1 - memory**steps)

            gradient = rotated = tf.reshape(gradient, shape)
            momentum = mean(self._momentums[index], gradient, self.beta_1)
            for side in sides:
                side.observe(gradient, self.iterations)
                rotated, momentum = side.rotate(rotated), side.rotate(momentum)
            scale = tf.sqrt(mean(self._velocities[index], rotated**2, _MEMORY)) + self.epsilon
            # In a new basis, a direction's scale may be far too small for a while.
            update = tf.clip_by_value(momentum / scale, -1.0, 1.0)
            for side in sides:
                update = side.rotate(update, back=True)
            # A layer with few inputs has large weights, and takes longer steps to change as much.
            boost = min(_MOST_BOOST, max(1.0, math.sqrt(_UNBOOSTED_INPUTS / shape[0])))
            variable.assign_sub(boost * learning_rate * tf.reshape(update, variable.shape))

    return Soap(learning_rate, weight_decay=weight_decay)

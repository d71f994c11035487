"""A Keras network, its optimizer, and the one traced function that trains them."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from broker.registry.catalog import Manifest
from broker.wire.errors import ModelError
from broker.wire.tensors import Array
from workers.models.failures import blaming
from workers.models.formats import graphs
from workers.models.formats.weights import pack, variables_of
from workers.models.networks import BuiltInNetwork, network_of
from workers.models.runtimes.backend import load_tensorflow
from workers.models.softmax import LEAST_PROBABILITY, probe_softmax
from workers.process.pulse import excused
from workers.training.algorithm import Algorithm, Batch, Outputs, Tensor
from workers.training.optimizer import WeightAverage
from workers.training.probe import Probe
from workers.training.replicas import Gradients, Replicas
from workers.training.residual_step import fastest_precision, training_pass
from workers.training.soap import BEYOND_ADAM

_ILLEGAL_LOGIT = -1e9


class Learner:
    def __init__(
        self, network: Any, manifest: Manifest, algorithm: Algorithm, learning_rate: float
    ) -> None:
        self.network = network
        self._tf = load_tensorflow()
        self._signature = manifest.signature
        kind = network_of(manifest)
        self._residual = kind.residual if isinstance(kind, BuiltInNetwork) else None
        self.probe = Probe(network, self._signature, built_in=self._residual is not None)
        self._algorithm = algorithm
        self._blame = f"algorithm {algorithm.name!r} failed"
        self._traced: Any = None
        self.losses: dict[str, float] = {}
        """Of the last step, finite or not."""
        with blaming(self._blame):
            self._optimizer = algorithm.optimizer(learning_rate)
            self._optimizer.build(network.trainable_variables)
        # The learning rate is the command line's to set, and not a checkpoint's.
        self._state = [v for v in self._optimizer.variables if v.name != "learning_rate"]
        self._average: WeightAverage | None = None
        if algorithm.average_steps > 1:
            self._average = WeightAverage(network, algorithm.average_steps)
            self._state += self._average.state
        self._call = partial(graphs.call_by_name, network, self._signature)
        self._ends_in_softmax = manifest.softmax
        if manifest.softmax is None and not self._residual:
            self._ends_in_softmax = probe_softmax(self._signature, self._call)

    def step(self, batch: Batch) -> dict[str, float] | None:
        """Learn from a batch and give its losses; or, if they overflow, learn nothing from it."""
        with blaming(self._blame), excused() if self._traced is None else nullcontext():
            if self._traced is None:
                self._traced = self._trace(batch)
            losses, finite = self._traced(batch)
            self.losses = {name: float(loss) for name, loss in losses.items()}
            return self.losses if finite else None

    @property
    def learning_rate(self) -> float:
        """That of the next step, which may follow a schedule."""
        return float(self._optimizer.learning_rate)

    def loss_of(self, network: Any, batch: Batch) -> float:
        """The algorithm's loss for any network of this signature, as that would be served."""
        with blaming(self._blame):
            batch = self._tf.nest.map_structure(self._tf.constant, batch)
            raw = graphs.call_by_name(network, self._signature, batch.observations)
            terms = self._algorithm.loss(batch, self._outputs(batch, raw))
            return sum(float(np.mean(term)) for term in terms.values())

    def is_finite(self) -> bool:
        return all(np.isfinite(v.numpy()).all() for v in (*self.network.weights, *self._state))

    def weights(self) -> bytes:
        """Those of the next version."""
        latest = {name: v.numpy() for name, v in variables_of(self.network).items()}
        return pack(latest | self._average.arrays() if self._average else latest)

    def optimizer_state(self) -> list[Array]:
        return [variable.numpy() for variable in self._state]

    def resume_optimizer(self, state: Sequence[Array]) -> None:
        """Take up a saved state, unless it is another kind of optimizer's. SOAP takes AdamW's."""
        for variables in (self._state, [v for v in self._state if v.name not in BEYOND_ADAM]):
            if [array.shape for array in state] == [tuple(v.shape) for v in variables]:
                for variable, array in zip(variables, state, strict=True):
                    variable.assign(array)
                return

    def _trace(self, batch: Batch) -> Any:
        tf = self._tf
        specs = tf.nest.map_structure(lambda a: tf.TensorSpec(a.shape, a.dtype), batch)
        by_move = {
            name: tf.TensorSpec((len(batch.moves), None), getattr(batch, name).dtype)
            for name in ("moves", "legal", "played", "policies")
        }
        learn = partial(self._learn, Replicas(len(batch.moves)))
        return tf.function(learn, [specs._replace(**by_move)], autograph=False)

    def _learn(self, replicas: Replicas, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        tf, variables = self._tf, self.network.trainable_variables
        losses, gradients = replicas.mean(self._gradients, batch)
        total = tf.add_n(list(losses.values()))
        reached = [(gradient, variables[place]) for place, gradient in gradients.items()]
        # What the screen cannot foresee, as in a user's own loss, then costs one step.
        finite = tf.math.is_finite(total + tf.linalg.global_norm([g for g, _ in reached]))
        self._optimizer.apply_gradients([(tf.where(finite, g, 0.0), v) for g, v in reached])
        if self._average:
            self._average.update()
        return losses, finite

    def _gradients(self, batch: Batch) -> Gradients:
        tf = self._tf
        with tf.GradientTape() as tape:
            losses = self._losses(batch)
            total = tf.add_n(list(losses.values()))
        gradients = enumerate(tape.gradient(total, self.network.trainable_variables))
        reached = {place: tf.convert_to_tensor(g) for place, g in gradients if g is not None}
        if not reached:
            raise ModelError("its loss does not depend on the network's weights")
        return losses, reached

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        tf = self._tf
        if self._residual:
            (boards,) = batch.observations.values()
            residual, precision = self._residual, fastest_precision(self._residual)
            logits, raw = training_pass(residual, self.network, boards, batch.moves, precision)
        else:
            logits, raw = None, self._call(batch.observations, training=True)
        terms = self._algorithm.loss(batch, self._outputs(batch, raw, logits))
        if not isinstance(terms, Mapping) or not terms:
            raise ModelError("`loss` must return a dict of named terms, such as {'policy': ...}")
        losses = {str(name): tf.reduce_mean(tf.cast(t, tf.float32)) for name, t in terms.items()}
        if own := self.network.losses:
            losses["regularizers"] = tf.add_n([tf.cast(loss, tf.float32) for loss in own])
        return losses

    def _outputs(self, batch: Batch, raw: dict[str, Tensor], logits: Tensor = None) -> Outputs:
        """logits: of the batch's moves, if they are known without the whole policy."""
        tf, rows = self._tf, batch.actions.shape[0]
        policy, value = self._signature.policy_output, self._signature.value_output
        if policy and logits is None:
            logits = tf.gather(self._flat(raw[policy], rows), batch.moves, batch_dims=1)
        log_policy = self._log_policy(logits, batch) if policy else None
        return Outputs(log_policy, self._flat(raw[value], rows)[:, 0] if value else None, raw)

    def _flat(self, output: Tensor, rows: int) -> Tensor:
        return self._tf.reshape(self._tf.cast(output, self._tf.float32), (rows, -1))

    def _log_policy(self, logits: Tensor, batch: Batch) -> Tensor:
        tf = self._tf
        if self._ends_in_softmax:
            logits = tf.math.log(logits + LEAST_PROBABILITY)
        log_policy = tf.nn.log_softmax(tf.where(batch.legal, logits, _ILLEGAL_LOGIT))
        return tf.where(batch.legal, log_policy, 0.0)

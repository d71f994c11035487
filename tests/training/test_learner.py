"""The learner's short cuts give what Keras's own layers and optimizer would."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from workers.games import load_game
from workers.models.formats.weights import set_weights, unpack, weights_of
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_keras import build_keras
from workers.models.runtimes.backend import load_keras, load_tensorflow
from workers.training.optimizer import WeightAverage, fused_adamw_class
from workers.training.residual_step import training_pass


@pytest.mark.parametrize("changes", [{}, {"spatial": False, "slides": False, "policy": (4, 5)}])
def test_the_built_in_networks_pass_agrees_with_its_keras_layers(changes):
    tf, random = load_tensorflow(), np.random.default_rng(0)
    residual = replace(Residual.for_game(load_game("tablut")), blocks=1, filters=4, **changes)
    network = build_keras(residual)
    boards = random.integers(2, size=(6, *residual.board), dtype=np.uint8)
    moves = random.integers(np.prod(residual.policy), size=(6, 7), dtype=np.int32)

    def by_keras():
        raw = network(boards, training=True)
        return tf.gather(tf.reshape(raw["policy"], (6, -1)), moves, batch_dims=1), raw

    def results(forward):
        set_weights(network, residual.seed(0))
        with tf.GradientTape() as tape:
            logits, raw = forward()
            loss = tf.reduce_sum(tf.sin(logits)) + tf.reduce_sum(raw["value"] ** 2)
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, network.trainable_variables))
        statistics = unpack(weights_of(network))
        return [logits, raw["policy"], raw["value"], *gradients, *map(statistics.get, shapes)]

    shapes = residual.shapes()
    ours, rough = (
        results(partial(training_pass, residual, network, boards, moves, precision))
        for precision in ("float32", "bfloat16")
    )
    for found, expected in zip(ours, results(by_keras), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    ours, rough = (np.concatenate([np.ravel(part) for part in each]) for each in (ours, rough))
    assert 0 < np.linalg.norm(rough - ours) < 0.15 * np.linalg.norm(ours)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_default_optimizer_steps_as_keras_adamw(dtype):
    keras, ends = load_keras(), []
    for optimizer in (fused_adamw_class()(0.1, 0.2), keras.optimizers.AdamW(0.1, 0.2)):
        weight = keras.Variable(np.ones(5), dtype=dtype)
        for gradient in np.random.default_rng(0).normal(size=(4, 5)):
            optimizer.apply([keras.ops.convert_to_tensor(gradient, dtype)], [weight])
        ends.append(weight.numpy())
    np.testing.assert_allclose(*ends, rtol=1e-4)


def test_the_average_forgets_its_start_and_evens_out_noise():
    keras = load_keras()
    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    average = WeightAverage(network, steps=10)
    for step in range(120):
        network.weights[0].assign([[50 + (-1) ** step]])
        average.update()
    (mean,) = average.arrays().values()
    np.testing.assert_allclose(mean, [[50]], atol=0.1)

"""SOAP, on a regression whose inputs are strongly correlated, which holds Adam back."""

from dataclasses import replace

import numpy as np
import pytest

from workers.games import load_game
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_keras import build_keras
from workers.models.runtimes.backend import load_keras, load_tensorflow
from workers.training.algorithm import Algorithm
from workers.training.alphazero import AlphaZero
from workers.training.learner import Learner
from workers.training.optimizer import fused_adamw_class
from workers.training.soap import soap


def losses_of(optimizer, shape, scale=1.0, steps=150):
    tf, random = load_tensorflow(), np.random.default_rng(0)
    width = int(np.prod(shape[:-1]))
    turn, _ = np.linalg.qr(random.normal(size=(width, width)))
    inputs = (random.normal(size=(400, width)) * np.geomspace(1, 0.01, width) @ turn).astype("f4")
    targets = inputs @ random.normal(0, 0.1, (width, shape[-1])).astype("f4")
    kernel = load_keras().Variable(np.zeros(shape), dtype="float32")
    optimizer.build([kernel])

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((inputs @ tf.reshape(kernel, (width, -1)) - targets) ** 2)
        optimizer.apply([scale * tape.gradient(loss, kernel)], [kernel])
        return loss

    return [float(step()) for _ in range(steps)]


def test_it_gets_further_than_adam_at_any_of_three_rates():
    adam = [losses_of(fused_adamw_class()(rate), (3, 3, 4, 8))[-1] for rate in (3e-3, 1e-2, 3e-2)]
    assert losses_of(soap(3e-3, 0), (3, 3, 4, 8))[-1] < min(adam) / 3


def test_a_side_too_long_to_rotate_still_learns():
    first, *_, last = losses_of(soap(3e-3, 0), (320, 8), steps=60)
    assert last < first / 5


@pytest.mark.parametrize("scale", [0.0, 1e-22, 1e17])
def test_extreme_gradients_leave_it_finite(scale):
    optimizer = soap(3e-3, 0)
    assert np.isfinite(losses_of(optimizer, (16, 8), scale, steps=25)).all()
    assert all(np.isfinite(variable.numpy()).all() for variable in optimizer.variables)


def test_a_run_that_adamw_trained_goes_on_from_its_state():
    class WithAdamW(AlphaZero):
        optimizer = Algorithm.optimizer

    residual = replace(Residual.for_game(load_game("tictactoe")), blocks=1)
    old, new = (
        Learner(build_keras(residual), residual.manifest(None), algorithm(), 1e-3)
        for algorithm in (WithAdamW, AlphaZero)
    )
    saved = [np.full_like(array, 7 + n) for n, array in enumerate(old.optimizer_state())]
    new.resume_optimizer(saved)
    resumed = [array for array in new.optimizer_state() if array.max() > 1]
    assert len(resumed) < len(new.optimizer_state())
    np.testing.assert_equal(resumed, saved)

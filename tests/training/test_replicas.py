"""Training on several devices. Virtual ones must be made before TensorFlow starts: in a child."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from broker.registry.catalog import Manifest
from workers.models.formats import graphs
from workers.models.formats.weights import set_weights, unpack
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_keras import build_keras
from workers.models.runtimes.backend import load_keras, load_tensorflow
from workers.training import replicas
from workers.training.algorithm import Algorithm, Batch
from workers.training.alphazero import AlphaZero
from workers.training.learner import Learner

RESIDUAL = Residual((2, 3, 3), (9,), (), spatial=False, blocks=0, filters=2)


class WithAdamW(AlphaZero):
    """SOAP's first basis turns on the rounding of the first gradient, so its runs soon part."""

    optimizer = Algorithm.optimizer


def batch_of(rows):
    random, moves = np.random.default_rng(0), np.tile(np.arange(9, dtype=np.int32), (rows, 1))
    boards = random.integers(2, size=(rows, 2, 3, 3), dtype=np.uint8)
    actions = random.integers(9, size=rows, dtype=np.int32)
    played, returns = np.eye(9, dtype=np.float32)[actions], random.random(rows, np.float32)
    extras = dict.fromkeys(AlphaZero.extras, returns)
    return Batch({"board": boards}, actions, returns, moves, moves >= 0, played, played, extras)


def users_network():
    keras = load_keras()
    keras.utils.set_random_seed(0)
    x = keras.layers.Flatten()(board := keras.Input((2, 3, 3), name="board"))
    policy = keras.layers.Dense(9, name="policy", kernel_regularizer="l2")(x)
    network = keras.Model(board, [policy, keras.layers.Dense(1, "tanh", name="value")(x)])
    return network, Manifest(graphs.signature_of(network, None), {"kind": "keras"}, softmax=False)


def built_in_network():
    set_weights(network := build_keras(RESIDUAL), RESIDUAL.seed(0))
    return network, RESIDUAL.manifest(None)


def train(make, batch, least_rows):
    """The losses and the weights after some steps, and the devices that multiplied."""
    replicas.LEAST_ROWS = least_rows
    learner = Learner(*make(), WithAdamW(), 0.01)
    losses = [list(learner.step(batch).values()) for _ in range(4)]
    operations = learner._traced.get_concrete_function().graph.get_operations()
    devices = {operation.device for operation in operations if operation.type == "MatMul"}
    return losses, unpack(learner.weights()), len(devices)


def compare_with_one_device():
    tf = load_tensorflow(1, "cpu")
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    # Batch norm sees one device's rows, so the built-in network gets the same ones on each.
    twice = tf.nest.map_structure(lambda rows: np.concatenate([rows, rows]), batch_of(8))
    boards = {"board": batch_of(26).observations["board"].astype(np.float32)}
    uneven = batch_of(26)._replace(observations=boards)
    for make, batch, count in ((users_network, uneven, 3), (built_in_network, twice, 2)):
        (losses, weights, one), (spread_losses, spread, several) = (
            train(make, batch, least_rows) for least_rows in (1000, 8)
        )
        assert (one, several) == (1, count)
        assert sum(losses[-1]) < sum(losses[0])
        np.testing.assert_allclose(spread_losses, losses, rtol=1e-3)
        for name in (name for name in weights if "moving" not in name):
            np.testing.assert_allclose(spread[name], weights[name], atol=1e-3, err_msg=name)


def test_several_devices_learn_what_one_does():
    program = f"import {__name__} as test; test.compare_with_one_device()"
    root = Path(__file__).parents[2]
    child = subprocess.run(
        [sys.executable, "-c", program], cwd=root, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr

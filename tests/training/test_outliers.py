"""An episode that would spoil training is set aside with its reason, and no other is."""

from dataclasses import replace

import numpy as np
import pytest

from broker import Episode
from broker.wire.episodes import decode_episode, encode_episode
from tests.training.rig import MODEL, play, push, scripted
from workers.games import load_game
from workers.models.formats import graphs
from workers.models.runtimes.backend import load_keras
from workers.training.alphazero import AlphaZero
from workers.training.outliers import OutlierFilter
from workers.training.probe import Probe


def network(first=None, value="linear", dtype="float32"):
    keras = load_keras()
    keras.utils.set_random_seed(0)
    x = keras.Input((4,), dtype=dtype, name="x")
    hidden = keras.layers.Dense(8, "relu")(keras.layers.Flatten()(first(keras, x) if first else x))
    estimate = keras.layers.Reshape((1,))(keras.layers.Dense(1, value)(hidden))
    return keras.Model(x, {"policy": keras.layers.Dense(3)(hidden), "value": estimate})


def episode(x=1, returns=1, **extras):
    rows = np.ones((3, 4), type(x))
    rows[1, 2] = x
    return Episode(rows, [0, 1, 2], [0, returns, 0], extras=extras)


def screened(model, episodes, built_in=False, algorithm=None):
    """The reasons, by the episodes' numbers."""
    signature = graphs.signature_of(model, None)
    bodies = [encode_episode("id", episode, signature) for episode in episodes]
    checked = [decode_episode(body, signature, len(body)) for body in bodies]
    reasons = OutlierFilter(algorithm or AlphaZero()).reasons(
        checked, Probe(model, signature, built_in)
    )
    return {number: reason for number, reason in enumerate(reasons) if reason}


def clipping(keras, x):
    return keras.ops.clip(x, -5, 5)


def logarithm(keras, x):
    return keras.ops.log(x)


def embedding(keras, x):
    return keras.layers.Embedding(10, 2)(x)


@pytest.mark.parametrize(
    ("model", "bad", "reason"),
    [
        ({"value": "tanh"}, episode(returns=1e4), "returns holds 10000, where 1 is usual"),
        ({"value": "sigmoid"}, episode(returns=-1e4), "returns holds -10000"),
        ({"value": "tanh"}, episode(lambda_return=[1e4] * 3), "lambda_return holds 10000"),
        ({}, episode(returns=1e9), "returns holds 1e+09"),
        ({}, episode(returns=3e38), "overflows the loss"),
        ({}, episode(3e38), "input x runs from 1 to 3e+38, and the network overflows"),
        ({}, episode(-1e4), "input x holds -10000, where 1 is usual"),
        ({"first": logarithm}, episode(-1.0), "gives NaN"),
        ({"first": embedding, "dtype": "int32"}, episode(10), "to 10, and the network fails"),
    ],
)
def test_an_outlier_is_set_aside_even_if_it_comes_first(model, bad, reason):
    good = episode(lambda_return=[1.0] * 3)
    found = screened(network(**model), [bad, *[good] * 30, bad])
    assert list(found) == [0, 31]
    assert reason in found[0]


@pytest.mark.parametrize("bad", [episode(3e38), episode(returns=-3e38)])
def test_what_overflows_never_becomes_usual(bad):
    assert list(screened(network(), [bad] * 5 + [episode()])) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("model", "usual", "rare"),
    [
        ({}, episode(returns=-0.01), episode(returns=1e4)),
        ({}, episode(returns=0), episode(returns=1e9)),
        ({}, episode(returns=1e8), episode(returns=-1e10)),
        ({"value": "tanh"}, episode(returns=500), episode(returns=-2000)),
        ({"value": "tanh"}, episode(returns=0), episode(returns=1e4)),
        ({}, episode(1e6), episode(1e7)),
        ({"first": clipping}, episode(), episode(3e38)),
        ({"first": logarithm}, episode(), episode(1e9)),
        ({}, episode(unread=[1.0]), episode(unread=[1e300])),
    ],
)
def test_large_and_sparse_numbers_that_a_network_can_use_are_kept(model, usual, rare):
    assert screened(network(**model), [rare, *[usual] * 30, rare]) == {}


def test_the_built_in_value_takes_only_outcomes_unless_the_loss_is_the_users():
    class Scaling(AlphaZero):
        def loss(self, batch, outputs):
            return super().loss(batch._replace(returns=batch.returns / 64), outputs)

    model, scores = network(value="tanh"), [episode(returns=64), episode(returns=-1)]
    assert list(screened(model, scores, built_in=True)) == [0]
    assert screened(model, scores, built_in=True, algorithm=Scaling()) == {}


def test_the_built_in_network_learns_as_if_the_bad_episodes_had_never_come(rig, fleet, caplog):
    game, random = load_game(MODEL), np.random.default_rng(0)
    good = [play(lambda state, rng: rng.choice(game.legal(state)), random) for _ in range(60)]
    bad = [scripted(1e4), replace(scripted(), observations=scripted().observations * 255)]
    running = rig(MODEL, size=(1, 8), episodes_per_round=62, batch_size=64)
    running.settle()
    for number, pushed in enumerate(bad + good):
        fleet.push_episode(MODEL, pushed, id=f"e{number}")
    assert running.settle().notes["losses"]["value"] < 1.2
    stats = running.session.stats()
    assert (stats.episodes, stats.set_aside) == (62, 2)
    assert "'e1': input board holds 255, where 1 is usual" in caplog.text
    assert stats.steps == -(-AlphaZero.reuse * sum(len(e.actions) for e in good) // 64)


def test_a_round_of_nothing_else_takes_no_step_and_the_next_is_sound(rig, fleet, caplog):
    caplog.set_level("INFO")
    running = rig(algorithm="reinforce", steps=3)
    running.settle()
    push(fleet, returns=0.5)
    first = running.settle()
    push(fleet, returns=1e38)
    assert running.settle() == first
    assert running.session.stats().untrained == 0
    push(fleet, 3, returns=1e38)
    push(fleet, 1)
    assert running.settle().number == first.number + 1
    assert "3 steps over 3 positions" in caplog.text
    assert "overflowed" not in caplog.text

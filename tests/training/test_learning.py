"""Pushed episodes make a network better. AlphaZero's whole run is in tests/local."""

import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from broker import Episode
from tests.support.waiting import wait_until
from tests.training import own
from tests.training.rig import MODEL, RUNTIME, play, push, scripted
from workers.games import load_game
from workers.models.resnet.residual import Residual
from workers.models.runtimes.backend import load_keras
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec
from workers.selfplay.actor import Actor
from workers.selfplay.pool import ActorSettings

GAME = load_game("tictactoe")


def after(state):
    return {int(action): GAME.play(state, action) for action in GAME.legal(state)}


@cache
def positions():
    """Every position with a move to make, by its planes."""
    found, frontier = {}, [GAME.initial()]
    while frontier:
        state = frontier.pop()
        if GAME.outcome(state) is None and found.setdefault(key(state), state) is state:
            frontier += after(state).values()
    return found


def key(state):
    return GAME.planes(state).tobytes()


def logits_of(network):
    boards = np.stack([GAME.planes(state) for state in positions().values()])
    return dict(zip(positions(), np.asarray(network(boards)["policy"]), strict=True))


def losses_to_random(logits):
    """The exact share of games that the policy's best move loses, half of them as each side."""

    def loses(state, side, known):
        if (outcome := GAME.outcome(state)) is not None:
            return outcome == (-1, 1)[side]
        if key(state) not in known:
            children = after(state)
            if GAME.to_move(state) == side:
                children = {0: children[max(children, key=logits[key(state)].__getitem__)]}
            known[key(state)] = np.mean([loses(child, side, known) for child in children.values()])
        return known[key(state)]

    return np.mean([loses(GAME.initial(), side, {}) for side in (0, 1)])


@pytest.mark.long
def test_reinforce_at_least_halves_the_losses_to_a_random_player(rig, fleet):
    def sampled(state, random):
        legal = np.asarray(GAME.legal(state))
        return legal[np.argmax(logits[key(state)][legal] + random.gumbel(size=len(legal)))]

    running = rig(MODEL, algorithm="reinforce", size=(1, 16), episodes_per_round=300, batch_size=32)
    running.settle()
    logits, random = logits_of(running.network()), np.random.default_rng(0)
    before = losses_to_random(logits)
    for _ in range(8):
        for _ in range(300):
            fleet.push_episode(MODEL, play(sampled, random))
        running.settle()
        logits = logits_of(running.network())
    assert losses_to_random(logits) <= before / 2


def test_reinforce_favours_the_moves_that_won(rig, fleet):
    running = rig(algorithm="reinforce", learning_rate=0.02, steps=60, episodes_per_round=3)
    running.settle()
    for action, returns in ((4, -1.0), (5, 1.0), (8, 0.0)):
        fleet.push_episode(MODEL, replace(scripted(returns), actions=[action] * 3))
    running.settle()
    policy = np.asarray(running.network()(scripted().observations)["policy"])
    assert policy[:, [4, 5, 8]].argmax(axis=1).tolist() == [1, 1, 1]


def test_reinforce_trains_on_fresh_episodes_only(rig, fleet):
    running = rig(algorithm="reinforce", learning_rate=0.02, steps=100)
    running.settle()
    for returns in (0.5, -0.5):
        push(fleet, returns=returns)
        running.settle()
    np.testing.assert_allclose(running.network()(scripted().observations)["value"], -0.5, atol=0.2)


@pytest.mark.parametrize(("more", "target"), [({}, 0.5), ({"lambda_return": [-1.0] * 3}, -0.5)])
def test_alphazero_blends_the_outcome_with_the_searchs_estimate(rig, fleet, more, target):
    running = rig(learning_rate=0.02, steps=200)
    running.settle()
    push(fleet, returns=1, extras={"search_value": [-1.0] * 3, **more})
    running.settle()
    values = running.network()(scripted().observations)["value"]
    np.testing.assert_allclose(values, target, atol=0.1)


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_a_users_file_with_unnamed_outputs_is_trained(rig, fleet, tmp_path, activation):
    keras, random = load_keras(), np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    board = keras.Input((9, 9, 9))
    x = keras.layers.Dense(16, "relu", kernel_regularizer="l2")(keras.layers.Flatten()(board))
    policy = keras.layers.Reshape((9, 9, 18))(keras.layers.Dense(9 * 9 * 18, activation)(x))
    keras.Model(board, [keras.layers.Dense(1, "tanh")(x), policy]).save(tmp_path / "own.keras")
    boards, actions = random.normal(size=(2, 9, 9, 9)).astype("f4"), [7, 1400]

    running = rig(tmp_path / "own.keras", learning_rate=0.01, steps=80, episodes_per_round=1)
    running.settle()
    for _ in range(2):
        fleet.push_episode(MODEL, Episode(boards, actions, [1, -1]))
        losses = running.settle().notes["losses"]
    value, policy = map(np.asarray, running.network()(boards))
    assert policy.reshape(2, -1).argmax(axis=1).tolist() == actions
    np.testing.assert_allclose(value[:, 0], [1, -1], atol=0.3)
    assert losses["policy"] < 0.5  # a softmax taken twice could not go below 6
    assert losses["regularizers"] > 0


def test_a_functions_network_with_its_planes_last_learns_by_self_play(rig, fleet, serve):
    function = f"{own.__file__}:planes_last"
    serve([open_source(ModelSpec(MODEL, function, "tictactoe"), RUNTIME)])
    plan = ActorSettings(games=8, simulations=4, quick_share=0, seed=0)
    Actor(fleet, fleet.info(MODEL), GAME, plan, threading.Event()).run()
    running = rig(function, game="tictactoe", steps=10)
    version = running.settle()

    batch = running.session.sampler(version.manifest).window.sample(500, np.random.default_rng(0))
    (boards,) = batch.observations.values()
    empty = boards.sum(axis=-1).reshape(-1, 9) == 0
    assert np.take_along_axis(empty, batch.moves, 1)[batch.legal].all()
    assert (empty.sum(axis=1) == batch.legal.sum(axis=1)).all()
    assert len(np.unique(boards, axis=0)) > version.notes["positions"]  # turned

    network = running.network()
    (gain,) = (layer.gain for layer in network.layers if hasattr(layer, "gain"))
    assert (version.number, (gain.numpy() != 1).all()) == (1, True)
    wait_until(lambda: fleet.predict(MODEL, boards[:4]).version == 1)
    served = fleet.predict(MODEL, boards[:4])[version.manifest.signature.policy_output]
    np.testing.assert_allclose(served, network(boards[:4])[1], atol=1e-5)


def test_the_built_in_network_learns_float_planes_graded_returns_and_other_sides(
    rig, fleet, monkeypatch
):
    residual = replace(Residual.for_game(GAME), blocks=1, filters=4, dtype="float32", others=2)
    monkeypatch.setattr(Residual, "for_game", lambda game: residual)
    running = rig(MODEL, learning_rate=0.01, steps=200, batch_size=64)
    running.settle()
    boards = np.random.default_rng(0).random((3, 2, 3, 3), "f4") / 2
    returns, others = [0.5, -0.25, 0], [[-0.5, 0], [0.5, -0.25], [0.25, -0.25]]
    episode = Episode(boards, [0, 1, 2], returns)
    blended = {
        "other_returns": np.multiply(others, -2),
        "other_lambda_returns": np.multiply(others, 2),
    }
    for extras in (None, {"other_returns": others}, blended, blended):
        fleet.push_episode(MODEL, replace(episode, extras=extras))
    assert running.settle().notes["losses"].keys() == {"policy", "value", "other_values"}
    outputs = running.network()(boards)
    np.testing.assert_allclose(outputs["value"][:, 0], returns, atol=0.15)
    np.testing.assert_allclose(outputs["other_values"], others, atol=0.15)

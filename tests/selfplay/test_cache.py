"""Remembered evaluations, against a real server and a real worker."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from broker import TensorSpec
from broker.registry.directory import Directory
from broker.registry.store import Registry
from tests.support.games import NimForThree
from tests.support.serving import manifest_of
from workers import Model
from workers.games import load_game
from workers.models.resnet.residual import Residual
from workers.players.remote import RemoteNetwork
from workers.search.evaluation import Leaves
from workers.selfplay.actor import Actor
from workers.selfplay.cache import EvaluationCache
from workers.selfplay.pool import ActorSettings

GAME = load_game("tictactoe")


class Network(Model):
    """Its answers depend on every square, and on its weights."""

    inputs = {"board": TensorSpec("uint8", GAME.board_shape)}
    outputs = {"policy": TensorSpec("float32", (9,)), "value": TensorSpec("float32", (1,))}
    rows = 0

    def __init__(self, weights):
        self.kernel = np.random.default_rng(int(weights)).integers(-9, 9, (18, 10)) / 8

    def predict(self, batch):
        Network.rows += len(batch["board"])
        both = (batch["board"].reshape(-1, 18) @ self.kernel).astype("f4")
        return {"policy": both[:, :9] - 20, "value": np.tanh(both[:, 9:])}


def leaves(*numbers, moves=None):
    """A position for each number, with that many moves."""
    planes = np.eye(18, dtype=np.uint8)[list(numbers)].reshape(-1, *GAME.board_shape)
    moves = moves or [range(number) for number in numbers]
    offsets = np.cumsum([0, *map(len, moves)], dtype=np.int32)
    return Leaves(planes, offsets, np.concatenate(moves, dtype=np.int32))


def rows_asked(cache, wanted):
    """How many rows the cache sends, once its answer is found equal to the network's."""
    expected, before = cache.network(wanted).result(), Network.rows
    found = cache(wanted).result()
    assert found.logits.tolist() == expected.logits.tolist()
    assert found.values.ravel().tolist() == expected.values.ravel().tolist()
    return Network.rows - before


def test_the_other_sides_values_are_remembered_too(serve, fleet):
    class ForThree(Network):
        outputs = {**Network.outputs, "other_values": TensorSpec("float32", (2,))}

        def predict(self, batch):
            answers = super().predict(batch)
            return {**answers, "other_values": np.tanh(answers["policy"][:, :2] + 20)}

    game = NimForThree()
    game.board_shape, game.policy_shape = GAME.board_shape, GAME.policy_shape
    serve("m", ForThree)
    cache = EvaluationCache(RemoteNetwork(fleet, fleet.info("m"), game))
    cache.deterministic = {0}
    assert rows_asked(cache, leaves(1, 2)) == 2
    assert rows_asked(cache, wanted := leaves(3, 2, 4, 1)) == 2
    assert cache(wanted).result().others.tolist() == cache.network(wanted).result().others.tolist()


@pytest.fixture
def cache(serve, fleet):
    serve("m", Network, game="tictactoe")
    cache = EvaluationCache(RemoteNetwork(fleet, fleet.info("m"), GAME))
    cache.deterministic = (0, 1)
    return cache


def test_each_position_is_asked_for_once(cache):
    assert rows_asked(cache, leaves(1, 2)) == 2
    assert rows_asked(cache, leaves(5, 2, 3, 5, 1, 3)) == 2
    assert rows_asked(cache, leaves(3, 1, 5)) == 1
    assert rows_asked(cache, leaves(2, 2, 2, moves=[[0, 1], [1, 0], [8]])) == 2


@pytest.mark.parametrize("deterministic", [(), (7,)])
def test_nothing_is_merged_or_kept_of_another_kind_of_version(cache, deterministic):
    cache.deterministic = deterministic
    assert [rows_asked(cache, leaves(1, 1, 2)) for _ in range(2)] == [3, 3]


def test_a_new_version_is_noticed_even_when_all_is_known(cache, transport):
    rows_asked(cache, leaves(1, 2, 3))
    Registry(transport, "m").publish(manifest_of(Network(b"2"), "tictactoe"), b"2")
    while (lookup := cache(leaves(1, 2, 3))).future.result().version == 0:
        lookup.result()
    assert lookup.result().version == 0  # of the oldest answers in it
    assert rows_asked(cache, leaves(1, 2, 3)) == 2


def test_the_oldest_answers_go_when_it_is_full(cache):
    small = EvaluationCache(cache.network, most_bytes=1000)
    small.deterministic = (0,)
    for number in range(2, 10):
        rows_asked(small, leaves(number))
    assert rows_asked(small, leaves(8, 9, 2, 3)) == 2


def test_only_the_built_in_network_is_known_to_be_deterministic(fleet, transport):
    residual, registry = Residual.for_game(GAME), Registry(transport, "m")
    manifest = residual.manifest("tictactoe")
    registry.publish(manifest, residual.seed(0))
    registry.publish(replace(manifest, architecture={"kind": "keras"}), b"")
    assert (fleet.info("m").versions, fleet.info("m").deterministic) == ((0, 1), (0,))


def test_an_actor_plays_the_same_games_for_fewer_rows(server, fleet, cache, monkeypatch):
    def play(deterministic):
        info, before = replace(fleet.info("m"), deterministic=deterministic), Network.rows
        with monkeypatch.context() as patch:
            episodes = []
            patch.setattr(Directory, "info", lambda _, model: info)
            patch.setattr(fleet, "push_episode", lambda _, episode, **__: episodes.append(episode))
            Actor(
                fleet, info, GAME, ActorSettings(games=30, in_flight=1, seed=0), threading.Event()
            ).run()
        return [episode.policies.values.tolist() for episode in episodes], Network.rows - before

    (plain, all_rows), (remembered, rows) = play(()), play((0,))
    assert plain == remembered
    assert rows < 0.7 * all_rows

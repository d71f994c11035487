"""The compiled search against the Gumbel paper's definitions, written out in slow Python."""

import math
import random
import zlib

import numpy as np
import pytest

from workers.games import Game, load_game
from workers.search.evaluation import Evaluation
from workers.search.search import SearchSettings, search


class Endless(Game):
    """Never ends, has scattered action ids in no order, and often lets a side move twice."""

    policy_shape = (50,)
    max_moves = 1000

    def initial(self):
        return 1

    def to_move(self, state):
        return state >> 7 & 1

    def legal(self, state):
        chooser = random.Random(state)
        return chooser.sample(range(50), chooser.choice([2, 3, 5, 7, 20]))

    def play(self, state, action):
        return zlib.crc32(f"{state} {action}".encode())

    def outcome(self, state):
        return None

    def planes(self, state):
        return np.frombuffer(state.to_bytes(4), np.uint8).reshape(1, 2, 2)


def opinion(planes, actions):
    """Arbitrary logits and a value, always the same for one position."""
    rng = np.random.default_rng(zlib.crc32(planes.tobytes()))
    return rng.normal(size=len(actions)).astype(np.float32), np.float32(rng.uniform(-1, 1))


def evaluate(leaves):
    moves = np.split(leaves.actions, leaves.offsets[1:-1])
    logits, values = zip(*map(opinion, leaves.planes, moves), strict=True)
    return Evaluation(np.concatenate(logits), np.array(values))


def softmax(scores):
    weights = np.exp(scores - scores.max())
    return weights / weights.sum()


class Node:
    def __init__(self, game, state):
        self.game, self.state, self.actions = game, state, game.legal(state)
        logits, value = opinion(game.planes(state), self.actions)
        self.logits, self.value = logits.astype(float), float(value)
        self.visits, self.totals = np.zeros((2, len(self.actions)))
        self.children = {}

    def sigma(self):
        seen, prior = self.visits > 0, softmax(self.logits)
        q = self.totals / np.maximum(self.visits, 1)
        searched = prior[seen] @ q[seen] / prior[seen].sum() if seen.any() else 0
        mixed = (self.value + self.visits.sum() * searched) / (1 + self.visits.sum())
        completed = np.where(seen, q, mixed)
        rescaled = (completed - completed.min()) / max(np.ptp(completed), 1e-6)
        return (50 + self.visits.max()) * 0.1 * rescaled

    def improved_policy(self):
        return softmax(self.logits + self.sigma())

    def visit(self, move):
        if child := self.children.get(move):
            lag = child.improved_policy() - child.visits / (1 + child.visits.sum())
            value = child.visit(lag.argmax())
        else:
            child = Node(self.game, self.game.play(self.state, self.actions[move]))
            self.children[move], value = child, child.value
        if self.game.to_move(child.state) != self.game.to_move(self.state):
            value = -value
        self.visits[move] += 1
        self.totals[move] += value
        return value


def reference_search(game, state, noise, simulations, considered):
    root = Node(game, state)

    def best(moves, count):
        scores = noise + root.logits + root.sigma()
        return sorted(moves, key=lambda move: -scores[move])[:count]

    candidates = best(range(len(root.actions)), min(considered, simulations))
    phases, left = max(1, math.ceil(math.log2(len(candidates)))), simulations
    while True:
        for _ in range(max(1, simulations // (phases * len(candidates)))):
            for move in best(candidates, left):
                root.visit(move)
                left -= 1
        if left == 0:
            break
        candidates = best(candidates, max(2, len(candidates) // 2))
    (move,) = best(candidates, 1)
    return root.actions[move], root.totals[move] / root.visits[move], root.improved_policy()


def assert_agrees(game, states, simulations, considered):
    settings = SearchSettings(simulations, considered=considered)
    choices = search(game, states, evaluate, settings, np.random.default_rng(5))
    same_noise = np.random.default_rng(5)
    for state, choice in zip(states, choices, strict=True):
        noise = same_noise.gumbel(size=len(choice.legal))
        action, value, policy = reference_search(game, state, noise, simulations, considered)
        assert choice.legal.tolist() == game.legal(state)
        assert (choice.action, choice.simulations) == (action, simulations)
        assert choice.value == pytest.approx(value, abs=1e-5)
        np.testing.assert_allclose(choice.policy, policy, atol=1e-4)


@pytest.mark.parametrize(
    ("simulations", "considered"), [(1, 16), (2, 2), (7, 16), (32, 16), (33, 5), (100, 16)]
)
def test_agrees_where_sides_move_twice_and_action_ids_are_scattered(simulations, considered):
    assert_agrees(Endless(), list(range(1000, 3000, 100)), simulations, considered)


@pytest.mark.parametrize("name", ["tablut", "reversi"])
def test_agrees_in_the_openings_of_compiled_games(name):
    game = load_game(name)
    first_moves = game.legal(game.initial())[:4]
    states = [game.initial(), *(game.play(game.initial(), move) for move in first_moves)]
    assert_agrees(game, states, 32, 16)

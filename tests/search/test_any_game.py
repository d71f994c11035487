"""Dice, one to four sides and graded outcomes, against exact solutions, by both rules of search."""

import numpy as np
import pytest

from broker import BadRequest, ModelError
from tests.support.games import Darts, NimForThree, Pig, solve, variant
from workers import Game, Player
from workers.players.evaluators import Evaluator
from workers.search.evaluation import Evaluation
from workers.search.search import SearchSettings, indifferent, search


class Maze(Game):
    """Random layers of moves and dice. No two outcomes are equal, so best play is unique."""

    policy_shape, graded, board_dtype = (3,), True, "float32"

    def __init__(self, rng):
        self.sides, self.max_moves = tuple("abcd"[: rng.integers(1, 5)]), int(rng.integers(2, 6))
        self.ways, self.movers, self.odds, self.ends = [], [], [], []
        for state in range(24):
            count, layer = int(rng.integers(1 + (state == 0), 4)), state // 4
            self.ways.append((4 * layer + 4 + rng.permutation(4)[:count]).tolist())
            self.movers.append(int(rng.integers(len(self.sides))))
            self.odds.append(rng.dirichlet([1] * count) if state and rng.random() < 0.4 else None)
            paid = rng.uniform(-1, 1, len(self.sides))
            is_over = layer == 5 or (state and rng.random() < 0.2)
            self.ends.append(None if not is_over else tuple(paid) if len(paid) > 2 else paid[0])

    def initial(self):
        return 0

    def chance(self, state):
        odds = self.odds[state]
        return None if odds is None else ([100 + way for way in self.ways[state]], odds)

    def to_move(self, state):
        assert self.odds[state] is None
        return self.movers[state]

    def legal(self, state):
        assert self.odds[state] is None
        return list(range(len(self.ways[state])))

    def play(self, state, action):
        return action - 100 if action >= 100 else self.ways[state][action]

    def outcome(self, state):
        return self.ends[state]

    def planes(self, state):
        assert self.odds[state] is None
        return np.full((1, 1, 1), state / 32, np.float32)


class Lottery(Game):
    """Action 0 takes `sure`. Action 1 throws dice, whose sum the network alone can judge."""

    policy_shape, max_moves, sides, graded, board_dtype = (2,), 999, ("one",), True, "float32"

    def __init__(self, odds, dice, sure=-1):
        self.odds, self.dice, self.sure = np.array(odds) / sum(odds), dice, sure

    def initial(self):
        return "start", 0

    def chance(self, state):
        return (range(len(self.odds)), self.odds) if type(state[0]) is int and state[0] else None

    def to_move(self, state):
        return 0

    def legal(self, state):
        return [0, 1] if state[0] == "start" else [0]

    def play(self, state, action):
        if state[0] == "start":
            return (self.dice, 0) if action else ("taken", 0)
        return (state[0] - 1, state[1] + action) if state[0] else state

    def outcome(self, state):
        return self.sure if state[0] == "taken" else None

    def planes(self, state):
        return np.full((1, 1, 1), state[1] / (self.dice * (len(self.odds) - 1)), np.float32)


def reading(leaves):
    assert leaves.planes.dtype == np.float32
    return indifferent(leaves)._replace(values=leaves.planes.ravel())


def misleading(rng, sides):
    def evaluate(leaves):
        values = rng.choice([-1, 1], (len(leaves.planes), sides))
        return Evaluation(rng.normal(0, 9, len(leaves.actions)), values[:, 0], None, values[:, 1:])

    return evaluate


def by_halving(game, state, network, simulations):
    settings = SearchSettings(simulations, leaves=4)
    (choice,) = search(game, [state], network, settings, moves_left=[game.max_moves])
    return choice.action, [choice.value, *choice.others]


def by_puct(game, state, network, simulations):
    player = Player.of(game, Evaluator("", network, in_flight=2), nodes=5000)
    found = player.analyse(state, simulations=simulations, moves_left=game.max_moves)
    return found.moves[0].action, [found.value, *found.others]


def assert_exact(find, game, state, network, simulations):
    exact, mover, sides = solve(game), game.to_move(state), len(game.sides)
    action, values = find(game, state, network, simulations)
    after = exact(game.play(state, action), game.max_moves - 1)
    assert after[mover] == pytest.approx(exact(state)[mover], abs=1e-5)
    np.testing.assert_allclose(
        values, np.roll(after, -mover)[: sides if sides > 2 else 1], atol=1e-5
    )


@pytest.mark.parametrize("find", [by_halving, by_puct])
def test_random_games_are_solved_whatever_the_network_says(find):
    for seed in range(150):
        game = Maze(rng := np.random.default_rng(seed))
        assert_exact(find, game, 0, misleading(rng, len(game.sides)), 400)


@pytest.mark.parametrize("find", [by_halving, by_puct])
def test_known_games_are_solved(find):
    assert_exact(find, variant(Pig, max_moves=5)(), ((2, 3), 2, 0, False, 0), indifferent, 3000)
    for target in (4, 9, 11):
        assert_exact(find, Darts(), (target, 0, 0), indifferent, 40)
    for pile in range(1, 7):
        assert_exact(find, NimForThree(), (pile, pile % 3), indifferent, 100)


def test_a_game_too_long_to_solve_nears_its_value():
    game, state = Pig(), ((0, 4), 3, 0, False, 0)
    action, (value,) = by_puct(game, state, indifferent, 3000)
    exact = solve(game)
    assert exact(game.play(state, action), 13)[0] == exact(state)[0]
    assert value == pytest.approx(exact(state)[0], abs=0.05)


@pytest.mark.parametrize(
    ("odds", "dice", "error"),
    [([1] * 6, 1, 1e-6), ([1] * 6, 3, 0.04), ([1] * 500, 1, 0.03), ([99, *[1] * 99], 1, 0.04)],
)
def test_32_simulations_give_a_fair_expectation(odds, dice, error):
    game = Lottery(odds, dice, sure=-0.9)
    states, rng = [game.initial()] * 40, np.random.default_rng(0)
    choices = search(game, states, reading, SearchSettings(32, noise=False), rng)
    errors = [c.value - game.odds @ np.linspace(0, 1, len(odds)) for c in choices]
    assert np.sqrt(np.mean(np.square(errors))) < error


@pytest.mark.parametrize("find", [by_halving, by_puct])
@pytest.mark.parametrize(("sure", "action"), [(0.1, 1), (0.9, 0)])
def test_a_graded_outcome_is_no_proof(find, sure, action):
    game = Lottery([1] * 6, 1, sure)
    if find is by_halving:
        choices = search(game, [game.initial()], reading, SearchSettings(200, noise=False))
        found = choices[0].action, [choices[0].value]
    else:
        found = find(game, game.initial(), reading, 200)
    assert found == (action, [pytest.approx(max(sure, 0.5))])


def test_the_other_sides_values_are_the_networks_or_else_a_share():
    game = variant(NimForThree, pile=99)()

    def valuing(others):
        def evaluate(leaves):
            rows = np.ones((len(leaves.planes), 1))
            return indifferent(leaves)._replace(values=0.5 * rows, others=others and rows * others)

        return search(game, [game.initial()], evaluate, SearchSettings(1))[0]

    # The one position after the root is valued from the next side on.
    assert [valuing([0.25, -1]).value, *valuing([0.25, -1]).others] == [-1, 0.5, 0.25]
    assert [valuing(None).value, *valuing(None).others] == [-0.25, 0.5, -0.25]
    with pytest.raises(ModelError, match="3 sides"):
        valuing([0.25])


@pytest.mark.parametrize("find", [by_halving, by_puct])
def test_no_move_is_sought_where_dice_decide(find):
    with pytest.raises(BadRequest, match="dice decide"):
        find(Darts(), Darts().initial(), indifferent, 8)

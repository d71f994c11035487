from itertools import islice

import numpy as np
import pytest

from broker import BadRequest
from tests.support.games import Darts, variant
from workers.arena.match import Match
from workers.arena.openings import openings, usual_length
from workers.arena.score import Results, Score
from workers.games import load_game
from workers.players.alphabeta import best_move
from workers.players.players import NetworkPlayer, find_anchor
from workers.search.evaluation import Evaluation

RANDOM = find_anchor("random")


class Spy:
    """Plays the first legal move, and keeps what it was shown."""

    name = "spy"

    def __init__(self):
        self.shown = []

    def moves(self, game, states, rng, moves_left):
        self.shown.append(list(states))
        return [game.legal(state)[0] for state in states]


@pytest.mark.parametrize("name", ["tablut", "reversi", "examples/connect_four.py:ConnectFour"])
def test_alphabeta_beats_random_with_both_colours(name):
    score = Match(load_game(name), find_anchor("alphabeta:3"), RANDOM, 20).play()
    assert [own.games for own in score.by_seating] == [10, 10]
    assert min(own.share for own in score.by_seating) > 0.5


def test_perfect_play_loses_no_opening():
    game, perfect = load_game("tictactoe"), find_anchor("alphabeta:9")
    assert Match(game, perfect, perfect, 130).play().total == Results(0, 130, 0)
    assert Match(game, RANDOM, perfect, 130).play().total.wins == 0


def test_each_opening_is_played_with_both_colours():
    game, player, opponent = load_game("tablut"), Spy(), Spy()
    score = Match(game, player, opponent, 12).play()
    assert len(set(player.shown[0])) == 6
    assert set(player.shown[0]) <= set(opponent.shown[0])
    assert score == score.for_opponent()  # one player against itself


def test_a_seed_repeats_a_match():
    game = load_game("reversi")
    scores = [Match(game, RANDOM, RANDOM, 31, seed).play() for seed in (1, 1, 2)]
    assert scores[0] == scores[1] != scores[2]
    assert [own.games for own in scores[0].by_seating] == [16, 15]


@pytest.mark.parametrize(("name", "depth"), [("tictactoe", 9), ("tablut", 3), ("reversi", 3)])
def test_openings_are_distinct_and_undecided(name, depth):
    game, rng = load_game(name), np.random.default_rng(0)
    states = [state for _, state in islice(openings(game, usual_length(game), rng), 12)]
    assert len(set(states)) == 12
    assert not any(best_move(game, state, depth, rng).forced for state in states)


def test_a_short_game_with_a_generous_cap_has_short_openings():
    game = variant(Darts, max_moves=100)()
    assert usual_length(game) == 2
    assert Match(game, RANDOM, RANDOM, 4).play().total.games == 4


def test_the_move_cap_draws_and_counts_the_opening():
    player, opponent = Spy(), Spy()
    score = Match(load_game("reversi"), player, opponent, 2, max_moves=7).play()
    assert score.total == Results(0, 2, 0)
    assert sum(map(len, player.shown + opponent.shown)) == 2 * 3


def test_an_opening_longer_than_the_game_is_refused():
    with pytest.raises(BadRequest, match="leaves nothing to play"):
        Match(load_game("tictactoe"), RANDOM, RANDOM, 2, opening=9)


@pytest.mark.parametrize("simulations", [0, 8])
def test_evaluations_come_in_batches(simulations):
    sizes = []

    def evaluate(leaves):
        sizes.append(len(leaves.planes))
        return Evaluation(leaves.actions.astype(np.float32), np.zeros(sizes[-1], np.float32))

    Match(load_game("reversi"), NetworkPlayer("n", evaluate, simulations), RANDOM, 40).play()
    assert np.median(sizes) >= 20


def test_a_game_is_scored_for_the_side_that_played_it():
    score = Score()
    for seating, lead in ((0, 2), (1, -2), (1, 0)):
        score = score.with_game(seating, Results.of_game(lead))
    assert score == Score((Results(1, 0, 0), Results(0, 1, 1)))
    assert score.for_opponent() == Score((Results(1, 1, 0), Results(0, 0, 1)))

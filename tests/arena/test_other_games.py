"""Matches, anchors and ratings where there are dice, one side or three, or graded outcomes."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest

from tests.support.games import Darts, NimForThree, Pig, solve, variant
from workers.arena.elo import Pairing, fit
from workers.arena.ledger import Entrant, Ledger
from workers.arena.match import Match
from workers.arena.openings import openings
from workers.arena.score import Gate, Results, interval
from workers.games import load_game
from workers.games.outcomes import roll
from workers.players.alphabeta import best_move, is_affordable
from workers.players.players import find_anchor

RANDOM, DEEP = find_anchor("random"), find_anchor("alphabeta:3")
GAMES = pytest.mark.parametrize("game", [Pig(), NimForThree(), Darts()], ids=lambda g: g.name)


class LastMove:
    name = "last"

    def moves(self, game, states, rng, moves_left):
        return [game.legal(state)[-1] for state in states]


def graded(leads):
    total = Results()
    for lead in leads:
        total = total.plus(Results.of_game(lead, graded=True))
    return total


@GAMES
def test_a_player_is_exactly_even_with_itself_whatever_the_dice(game):
    match = Match(game, LastMove(), LastMove(), 60)
    score, report = match.play(), match.report()
    assert score == score.for_opponent()
    assert report["low"] < report["score"] == pytest.approx(0.5)


@GAMES
def test_the_stronger_player_is_ahead_by_more_than_the_interval(game):
    match = Match(game, DEEP, RANDOM, 400, opening=0)
    match.play()
    assert match.report()["low"] > 0.5
    assert ("lead" in match.summary(), "lead" in match.report()) == (game.graded, game.graded)


def test_each_of_three_sides_is_played_alone_and_against():
    match = Match(NimForThree(), RANDOM, RANDOM, 12)
    match.play()
    games = {name: sum(own.values()) for name, own in match.report()["by_side"].items()}
    assert games == {f"{but}{side}": 2 for side in NimForThree.sides for but in ("", "all but ")}


@GAMES
def test_saved_games_replay_and_name_who_had_each_side(game):
    records = []
    Match(game, LastMove(), RANDOM, 6, save=records.append).play()
    assert len(records) == (12 if len(game.sides) == 1 else 6)
    assert len(set(Counter(name for record in records for name in record.players).values())) == 1
    assert all(len(record.replay(game)[1]) == len(record.players) for record in records)


def test_openings_bring_the_dice_as_often_as_they_fall():
    drawn = islice(openings(Darts(), 0, np.random.default_rng(0)), 1000)
    targets = Counter(opening.actions for opening in drawn)
    assert [targets[n,] for n in (4, 9, 11)] == pytest.approx([500, 300, 200], abs=45)


@pytest.mark.parametrize("game", [variant(Pig, max_moves=6)(), Darts()], ids=["pig", "darts"])
def test_alphabeta_to_the_end_is_expectimax(game):
    values, rng = solve(game), np.random.default_rng(0)
    for _ in range(8):
        state, _ = roll(game, game.initial(), rng)
        for left in range(game.max_moves, 0, -1):
            if game.outcome(state) is None:
                action = best_move(game, state, 9, rng, moves_left=left).action
                after = game.play(state, action)
                assert values(after, left - 1) == pytest.approx(values(state, left))
                state, _ = roll(game, after, rng)


def test_with_three_sides_alphabeta_plays_for_the_mover():
    game, rng = NimForThree(), np.random.default_rng(0)
    assert [best_move(game, (3, side), 3, rng).action for side in range(3)] == [2, 2, 2]


def test_an_anchor_that_would_take_too_long_is_not_afforded():
    wide = variant(pile=900, legal=lambda self, state: list(range(120)))()
    assert [is_affordable(wide, depth) for depth in (1, 3)] == [True, False]
    assert is_affordable(load_game("tablut"), 3)


def test_a_graded_score_does_not_depend_on_the_scale():
    leads = np.random.default_rng(0).normal(0.3, 1, 200)
    assert graded(leads / 5).share == pytest.approx(graded(leads / 5000).share)
    assert graded([0.01] * 9).share == pytest.approx(1)
    assert graded([2, 2, 2, -2]).share == Results(3, 0, 1).share
    assert Gate().verdict(graded(leads / 5000), graded=True) is True
    assert Gate().verdict(graded([0.01] * 199), graded=True) is None


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng, n: rng.normal(0.03, 0.04, n), 0.8),
        (lambda rng, n: rng.choice([-0.1, 0.4], n, p=[0.8, 0.2]), 0.5),
        (lambda rng, n: rng.choice([-2, 2], n // 2, p=[0.1, 0.9]).repeat(2), 0.9),
    ],
    ids=["small", "skewed", "pairs alike"],
)
def test_the_interval_holds_the_true_score(draw, truth):
    rng = np.random.default_rng(0)
    matches = (draw(rng, 60).reshape(-1, 2) for _ in range(300))
    low, high = np.array([interval([graded(pair) for pair in pairs]) for pairs in matches]).T
    assert np.mean((low < truth) & (truth < high)) > 0.92
    assert np.mean(high - low) < 0.3


def test_ratings_from_graded_matches_hold_the_truth():
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        points = sum(graded(rng.normal(0.003, 0.004, 16)).points for _ in range(3))
        rating = fit(["a", "b"], {("b", "a"): Pairing(points, 48)}, {"a": 0})["b"]
        held.append(0 < rating.low < 400 * np.log10(0.8 / 0.2) < rating.high)
    assert np.mean(held) > 0.92


@GAMES
def test_ratings_survive_in_their_file(game, tmp_path):
    ledger = Ledger(game, tmp_path / "ratings.json")
    ledger.record(Entrant(DEEP.name), Entrant("random"), Match(game, DEEP, RANDOM, 16).play())
    ledger.save(report := ledger.report(32, ()))
    assert Ledger(game, tmp_path / "ratings.json").report(32, ()) == report

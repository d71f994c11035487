import json
import math
import threading
from itertools import pairwise

import numpy as np
import pytest

from broker import FleetError
from broker.registry.store import Registry
from tests.report.test_learning_verdict import Lines
from workers.arena import ledger as ledger_module
from workers.arena import schedule
from workers.arena.elo import Pairing, expected_score, fit
from workers.arena.ledger import Entrant, Ledger
from workers.arena.loop import Arena, ArenaSettings
from workers.arena.schedule import Allowance
from workers.arena.score import Gate, Results, Score
from workers.games import load_game
from workers.report.observer import Observer
from workers.report.text import facts

GAME = load_game("tictactoe")


def version(number, digest=None, created=None):
    digest = digest or f"digest{number}"
    return Entrant(digest, number, digest, number if created is None else created, 32)


def won(wins, losses):
    return Score((Results(wins, 0, 0), Results(0, 0, losses)))


def shown(ledger, kept=()):
    return [(row["player"], row["digest"]) for row in ledger.report(32, kept)["ratings"]]


@pytest.fixture
def ledger(tmp_path):
    return Ledger(GAME, tmp_path / "ratings.json")


def test_two_players_get_the_textbook_rating():
    ratings = fit(["a", "b"], {("b", "a"): Pairing(7499.5, 9999)}, {"a": 0})
    assert ratings["a"] == (0, 0, 0)
    assert ratings["b"].elo == pytest.approx(400 * math.log10(3), abs=0.01)
    error = 400 / math.log(10) / math.sqrt(10_000 * 0.75 * 0.25)
    assert ratings["b"].high - ratings["b"].elo == pytest.approx(1.96 * error, rel=1e-3)


def test_a_long_chain_of_perfect_scores_stays_finite_and_in_order():
    names = [str(n) for n in range(20)]
    pairings = {(b, a): Pairing(200, 200) for a, b in pairwise(names)}
    ratings = fit([*names, "apart"], pairings, {"0": 0})
    assert all(500 < ratings[b].elo - ratings[a].elo < 1100 for a, b in pairwise(names))
    assert np.isfinite(list(ratings.values())).all()


def test_intervals_hold_the_true_ratings():
    rng, truth, held = np.random.default_rng(0), {"a": 0, "b": 100, "c": 250, "d": 300}, []
    for _ in range(200):
        pairings = {
            (x, y): Pairing(rng.binomial(32, expected_score(truth[x] - truth[y])), 32)
            for x, y in ("ab", "bc", "ca", "dc", "bd")
        }
        rating = fit(list(truth), pairings, {"a": 0})["d"]
        held.append(rating.low < truth["d"] < rating.high)
    assert 0.9 < np.mean(held) < 1


def test_ratings_follow_a_learner_far_past_the_anchors_in_bounded_space(ledger, monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_VERSIONS", 20)
    rng, kept = np.random.default_rng(0), []
    truth = {anchor: 150 * n for n, anchor in enumerate(schedule.ANCHORS)}

    def play(player, opponent, games, record=ledger.record):
        wins = int(rng.binomial(games, expected_score(truth[player.key] - truth[opponent.key])))
        record(player, opponent, won(wins, games - wins))

    for number in range(60):
        kept = [*kept[-7:], version(number)]
        truth[kept[-1].key] = 30 * number
        subject = schedule.next_subject(ledger, kept, 200)
        assert subject.version == number
        for _ in range(2):
            if anchors := schedule.next_anchor(ledger, subject):
                play(*anchors, ledger.fix)
            play(subject, schedule.next_opponent(ledger, subject, kept), 16)
        ledger.thin({entrant.digest for entrant in kept})
    last = ledger.ratings[subject.key]
    assert last.elo == pytest.approx(truth[subject.key], abs=400)
    assert last.high - last.low < 1000
    assert len(ledger.versions()) == 20
    assert set(schedule.ANCHORS) < set(ledger.ratings)


def test_versions_never_move_an_anchor_and_an_older_file_s_anchors_are_fixed_first(ledger):
    random, anchor = Entrant("random"), Entrant("alphabeta:1")
    ledger.record(anchor, random, won(20, 0))
    ledger.record(version(1), random, won(1, 15))
    assert schedule.next_anchor(ledger, version(1))[0].key == anchor.key
    ledger.fix(anchor, random, won(149, 49))
    ledger.record(version(1), anchor, won(16, 0))
    ledger.save(ledger.report(32, ()))
    again = Ledger(GAME, ledger._path)
    assert again.ratings[anchor.key] == pytest.approx([400 * math.log10(149.5 / 49.5)] * 3)


def test_runs_share_a_scale_and_a_curve_restarts_only_with_a_word(
    serve, fleet, transport, tmp_path, caplog
):
    def rated(folder, **settings):
        chosen, stop = ArenaSettings(share=100, **settings), threading.Event()
        Arena(fleet, transport, "ttt", GAME, tmp_path / folder, chosen, stop).step()
        return Observer(transport, 0).look("ttt")

    serve("ttt", lambda _: Lines(b"5"), game="tictactoe")
    one, other = (rated(f"run{seed}", seed=seed, simulations=2).snapshot for seed in (1, 2))
    assert [r.player for r in one.ratings[:2]] == ["random", "alphabeta:1"]
    assert one.ratings[1].elo == other.ratings[1].elo

    Registry(transport, "ttt").set(lambda _: {"simulations": 7})
    assert rated("run1").snapshot.rated_at == 2
    assert "kept apart" not in caplog.text
    assert "1 rated at 2 are kept apart" in dict(facts(rated("run1", simulations=1)))["rated at"]
    assert "kept apart" in caplog.text


def test_with_nothing_new_the_arena_fills_in_and_then_rests(ledger):
    kept, order = [version(n) for n in range(1, 8)], []
    while subject := schedule.next_subject(ledger, kept, 16):
        order.append(subject.version)
        ledger.record(subject, Entrant("random"), won(8, 8))
    assert order == [4, 6, 7, 5, 3, 2, 1]


def test_a_reused_number_is_another_player(ledger):
    for entrant in (version(1), version(2), version(3)):
        ledger.record(entrant, Entrant("random"), won(16, 0))
    ledger.record(version(2, "reborn", created=10), Entrant("random"), won(0, 16))
    assert shown(ledger) == [("random", None), ("1", "digest1"), ("2", "reborn")]
    assert ledger.ratings["reborn"].elo < 0 < ledger.ratings["digest2"].elo


def test_ratings_survive_in_their_file(ledger, tmp_path):
    ledger.record(version(1), Entrant("random"), won(5, 3))
    ledger.note_verdict(version(1), version(0), Results(5, 0, 3), True)
    report = ledger.report(32, ())
    ledger.save(report)
    assert Ledger(GAME, tmp_path / "ratings.json").report(32, ()) == report
    assert [path.name for path in tmp_path.iterdir()] == ["ratings.json"]
    assert report["ratings"][1]["by_side"] == {
        "x": {"wins": 5, "draws": 0, "losses": 0},
        "o": {"wins": 0, "draws": 0, "losses": 3},
    }


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (json.dumps({"format": 2}), "upgrade plyfleet"),
        (json.dumps({"format": 1, "game": "reversi"}), "not of tictactoe"),
        ('{"format": 1, "ga', "is damaged"),
        ("[]", "is damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_left_alone(tmp_path, text, complaint):
    path = tmp_path / "ratings.json"
    path.write_text(text)
    with pytest.raises(FleetError, match=complaint):
        Ledger(GAME, path)
    assert path.read_text() == text


def test_the_gate_is_exact_at_its_threshold():
    assert Gate().verdict(Results(100, 20, 80)) is True
    assert Gate().verdict(Results(100, 19, 81)) is False
    assert Gate().verdict(Results(99, 20, 80)) is None
    assert Gate().verdict(Results()) is None


def test_stopping_early_saves_games_and_rarely_changes_the_verdict():
    rng, gate, wrong, lengths = np.random.default_rng(0), Gate(), 0, {}
    for chance in (0.2, 0.5, 0.55, 0.6, 0.9):
        for _ in range(200):
            wins = np.cumsum(rng.random(200) < chance).tolist()
            looks = (
                (n, gate.verdict(Results(wins[n - 1], 0, n - wins[n - 1])))
                for n in range(20, 201, 20)
            )
            games, passed = next(look for look in looks if look[1] is not None)
            wrong += passed != (wins[-1] >= 110)
            lengths.setdefault(chance, []).append(games)
    assert wrong <= 5
    assert max(np.mean(lengths[0.2]), np.mean(lengths[0.9])) < 40


def test_the_allowance_keeps_to_its_share_and_saves_little():
    now, spent = 0, 0
    allowance = Allowance(0.1, lambda: now)
    for now in range(100_000, 110_000):  # noqa: B007 (the clock reads it)
        if allowance.permits(urgent=True):
            allowance.spend(7)
            spent += 7
    assert 1000 <= spent <= 1020


def test_work_that_can_wait_leaves_the_savings_alone():
    allowance = Allowance(0.1, lambda: 0)
    assert allowance.permits(urgent=False)
    allowance.spend(1)
    assert allowance.permits(urgent=True)
    assert not allowance.permits(urgent=False)

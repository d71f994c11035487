"""The games that self-play shows the dashboard."""

import gzip
import json
import secrets

import numpy as np
import pytest

from broker.registry.recent_games import MOST_BYTES, MOST_GAMES, RecentGames
from broker.registry.store import Registry
from tests.support.games import Darts, Nim, NimForThree, Pig, variant
from workers.search.search import SearchSettings, indifferent, search
from workers.selfplay.showcase import Showcase
from workers.selfplay.trajectory import Trajectory


def finished(game, opening=0):
    """With the choices that made it. Only every other one is trained on."""
    rng, choices = np.random.default_rng(0), []
    played = Trajectory(game, rng)
    played.open_at_random(opening)
    while played.payoffs is None:
        choices += search(game, [played.state], indifferent, SearchSettings(8), rng)
        played.play(choices[-1]._replace(version=len(choices)), record=len(choices) % 2)
    return played, choices


def shown(transport):
    recent = RecentGames(transport, "m")
    summaries = recent.summaries().items()
    return [(summary, json.loads(gzip.decompress(recent.packed(id)))) for id, summary in summaries]


def test_each_move_of_any_game_has_the_searchs_view(transport):
    for game in (Nim(), Pig(), NimForThree(), Darts()):
        played, choices = finished(game, opening=1)
        Showcase(transport, "m", game).offer(played)
        summary, document = shown(transport)[0]
        opening, *searched, end = document["positions"]
        assert (summary.moves, summary.version) == (len(choices) + 1, len(choices))
        assert summary.outcomes == end["values"] == list(played.payoffs)
        assert [move["action"] for move in document["played"]] == played.moves
        assert (opening["values"], opening["legal"], end["turn"]) == (None, [], None)
        for position, choice in zip(searched, choices, strict=True):
            turn, values = position["turn"], position["values"]
            own = [choice.value, *choice.others]
            assert np.roll(values, -turn)[: len(own)] == pytest.approx(own, abs=1e-3)
            shares = {move["action"]: move["share"] for move in position["legal"]}
            policy = dict(zip(choice.legal, choice.policy, strict=True))
            assert shares == pytest.approx(policy, abs=1e-3)
            assert position["simulations"] == choice.simulations


def test_redis_keeps_few_games_and_the_end_of_a_large_one_until_the_run_goes(server, transport):
    played, key = finished(Nim())[0], transport.keys("m").games
    showcase = Showcase(transport, "m", Nim())
    showcase.offer(played)
    showcase.offer(played)
    assert server.redis.xlen(key) == 1
    for _ in range(MOST_GAMES):
        Showcase(transport, "m", Nim()).offer(played)
    wordy = variant(render=lambda self, state: secrets.token_hex(MOST_BYTES // 3))()
    Showcase(transport, "m", wordy).offer(played)
    entries = server.redis.xrange(key)
    assert len(entries) == MOST_GAMES
    assert max(len(fields[b"game"]) for _, fields in entries) <= MOST_BYTES
    plies = [position["ply"] for position in shown(transport)[0][1]["positions"]]
    assert plies[0] > 0
    assert plies[-1] == len(played.moves)

    server.redis.xadd(key, {"format": "1", "summary": "{"})
    server.redis.xadd(key, {**entries[0][1], b"format": "2"})
    assert len(shown(transport)) == MOST_GAMES - 2
    Registry(transport, "m").remove()
    assert not server.redis.exists(key)


def test_a_game_that_cannot_be_drawn_costs_only_a_warning(transport, caplog):
    game = variant(render=lambda self, state: 1 / 0)()
    Showcase(transport, "m", game).offer(finished(game)[0])
    assert "ZeroDivisionError" in caplog.text
    assert not shown(transport)

"""The arena and `match` on a real server, with tic-tac-toe models of known strength."""

import errno
import json
import os
import threading
from dataclasses import replace
from functools import cache
from itertools import count, islice

import numpy as np
import pytest
from typer.testing import CliRunner

from broker import ModelError, Overloaded, TensorSpec
from broker.registry.catalog import KEEP_NEWEST
from broker.registry.directory import Directory
from broker.registry.stats import ArenaStats
from broker.registry.store import Registry
from cli import app
from tests.support.games import Darts
from tests.support.serving import manifest_of
from tests.support.waiting import wait_until
from workers.arena.fleet_matches import Interrupted
from workers.arena.loop import Arena, ArenaSettings
from workers.arena.match import Match
from workers.arena.score import Gate
from workers.games import load_game
from workers.games.records import Record
from workers.models.model import Model
from workers.models.resnet.residual import Residual
from workers.players.loading import PlayerLoader
from workers.runs.folder import ModelFolder

GAME = load_game("tictactoe")
WORTH = {}  # by planes: each square's value for the mover


@cache
def solve(state):
    if GAME.outcome(state) is not None:
        return GAME.outcome(state)
    sign, worth = 1 - 2 * GAME.to_move(state), np.full(9, -2, np.float32)
    for action in GAME.legal(state):
        worth[action] = sign * solve(GAME.play(state, action))
    WORTH[GAME.planes(state).tobytes()] = worth
    return sign * worth.max()


class Skilled(Model):
    """Its weights begin with a word: perfect, awful or nan. Any others give a flat policy."""

    inputs = {"board": TensorSpec("uint8", (2, 3, 3))}
    outputs = {"policy": TensorSpec("float32", (9,)), "value": TensorSpec("float32", (1,))}

    def __init__(self, weights):
        solve(GAME.initial())
        self.skill = {b"perfect": 1, b"awful": -1, b"nan": np.nan}.get(weights.split()[0], 0)

    def predict(self, batch):
        worth = np.array([WORTH.get(board.tobytes(), np.zeros(9)) for board in batch["board"]])
        policy = (worth * self.skill).astype(np.float32)
        return {"policy": policy, "value": np.zeros((len(worth), 1), np.float32)}


@pytest.fixture
def registry(serve, transport):
    serve("ttt", Skilled, game="tictactoe")
    return Registry(transport, "ttt")


@pytest.fixture
def make_arena(fleet, transport, registry, tmp_path):
    def make(stop=None, **settings):
        chosen = ArenaSettings(**{"simulations": 0, "share": 100, "seed": 0, **settings})
        return Arena(fleet, transport, "ttt", GAME, tmp_path, chosen, stop or threading.Event())

    return make


def publish(registry, weights):
    return registry.publish(manifest_of(Skilled(weights), "tictactoe"), weights).latest.number


def settle(arena):
    wait_until(lambda: not arena.step() and arena.stats().state == "waiting")


def posted(transport):
    return Directory(transport).report("ttt", "ratings")


def rows(transport):
    return {row["player"]: row for row in (posted(transport) or {"ratings": []})["ratings"]}


def test_versions_are_rated_in_order_of_strength(make_arena, registry, transport, tmp_path):
    publish(registry, b"awful"), publish(registry, b"perfect")
    arena = make_arena(gate=Gate(games=96))
    settle(arena)
    rated = rows(transport)
    assert rated["1"]["high"] < rated["random"]["elo"] == 0 < rated["2"]["low"]
    assert rated["1"]["elo"] < rated["0"]["elo"] < rated["2"]["elo"]
    assert rated["2"]["games"] >= 96
    assert [side["losses"] for side in rated["2"]["by_side"].values()] == [0, 0]
    assert (rated["2"]["version"], rated["alphabeta:2"]["version"]) == (2, None)
    assert arena.stats() == ArenaStats(
        state="waiting", games=sum(row["games"] for row in rated.values()) // 2
    )
    stored = json.loads((tmp_path / "ttt" / "ratings.json").read_text())
    assert stored.items() > posted(transport).items()


def test_the_gate_promotes_only_the_stronger(make_arena, registry, transport):
    arena = make_arena(gated=True)
    arena.step()
    assert registry.catalog().mode == "gated"
    for weights, current in ((b"awful", 0), (b"perfect", 2), (b"perfect too", 2)):
        publish(registry, weights)
        arena.step(), arena.step()
        assert registry.catalog().labels["current"] == current
    verdicts = posted(transport)["verdicts"]
    assert [(v["candidate"], v["passed"]) for v in verdicts] == [(1, False), (2, True), (3, False)]
    assert all(v["wins"] + v["draws"] + v["losses"] < 200 for v in verdicts)

    make_arena().step()
    assert registry.catalog().mode == "gated"
    assert posted(transport)["verdicts"] == verdicts
    make_arena(gated=False).step()
    assert (registry.catalog().mode, registry.catalog().labels["current"]) == ("auto", 3)


def test_a_pinned_version_is_left_in_place(make_arena, registry):
    registry.promote(0)
    publish(registry, b"perfect")
    settle(make_arena(gated=True, gate=Gate(games=32)))
    assert (registry.catalog().mode, registry.catalog().labels["current"]) == ("pinned", 0)


def test_a_broken_version_holds_up_no_other(make_arena, registry, transport):
    publish(registry, b"perfect"), publish(registry, b"nan")
    arena, faults = make_arena(gate=Gate(games=32)), []
    for _ in range(5):
        try:
            arena.step()
        except ModelError as error:
            faults.append(str(error))
    assert len(faults) == 1
    assert "version 2 cannot play" in faults[0]
    assert {"0", "1", "2"} & rows(transport).keys() == {"0", "1"}


@pytest.mark.parametrize("gated", [False, True])
def test_a_fast_trainer_prunes_no_version_that_is_playing(make_arena, registry, monkeypatch, gated):
    arena, advance = make_arena(gated=gated, gate=Gate(games=32)), Match.advance
    for number in range(5):
        publish(registry, b"perfect %d" % number)
        arena.step()
    numbers, seen = count(5), set()

    def advance_after_many_versions(match):
        if match not in seen:
            seen.add(match)
            for number in islice(numbers, 2 * KEEP_NEWEST):
                publish(registry, b"perfect %d" % number)
        return advance(match)

    monkeypatch.setattr(Match, "advance", advance_after_many_versions)
    publish(registry, b"perfect at last")
    assert all(arena.step() for _ in range(3))
    assert len(seen) >= 6


def test_it_rests_between_new_versions(make_arena, registry):
    arena = make_arena(share=0)
    assert [arena.step(), arena.step(), arena.stats().state] == [True, False, "resting"]
    publish(registry, b"perfect")
    assert arena.step()


def test_a_reinforce_model_is_rated_without_search(make_arena, registry, transport):
    manifest = replace(manifest_of(Skilled(b"perfect"), "tictactoe"), algorithm="reinforce")
    registry.publish(manifest, b"perfect")
    make_arena(simulations=None).step()
    assert posted(transport)["simulations"] == 0
    assert "0" in rows(transport)


def test_a_stop_drops_the_match_in_hand(make_arena, registry, transport):
    stop = threading.Event()
    stop.set()
    registry.set_gated(True)
    publish(registry, b"perfect")
    with pytest.raises(Interrupted):
        make_arena(stop).step()
    assert list(rows(transport)) == ["random"]
    assert registry.catalog().labels == {"current": 0, "previous": 0, "latest": 1}


def test_the_command_outlives_a_wipe_and_posts_again(plyfleet, server, registry, transport):
    publish(registry, b"perfect")
    options = ("--simulations", 2, "--games", 32, "--share", 1, "--data-dir", "data")
    arena = plyfleet.start("arena", "--model", "ttt", *options).wait_for("version 1: Elo")
    wait_until(lambda: any(m.role == "arena" for m in Directory(transport).members("ttt")))
    before = rows(transport)
    server.restart()
    wait_until(lambda: rows(transport).keys() >= before.keys())
    assert rows(transport)["1"]["digest"] == before["1"]["digest"]
    assert arena.stop() == 0
    assert "Traceback" not in arena.log


def test_a_full_disk_is_waited_out(make_arena, monkeypatch, tmp_path):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "no space left")

    arena = make_arena()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(Overloaded, match="is the disk full"):
            arena.step()
    assert arena.step()
    assert [path.name for path in tmp_path.glob("ttt/*ratings*")] == ["ratings.json"]


def test_a_following_player_outlives_the_version_that_it_began_with(registry, server):
    publish(registry, b"awful")
    state, rng = GAME.play(GAME.initial(), 0), np.random.default_rng(0)
    with PlayerLoader("ttt", server.url, "plyfleet") as loader:
        player = loader.player("current", GAME, 0, follow=True)
        for number in range(12):
            publish(registry, b"perfect %d" % number)
        assert 1 not in registry.catalog().versions
        wait_until(lambda: player.moves(GAME, [state], rng) == [4])


def test_a_match_keeps_its_version_while_labels_move_and_others_are_pruned(registry, server):
    publish(registry, b"perfect")
    with PlayerLoader("ttt", server.url, "plyfleet") as loader:
        player = loader.player("current", GAME, 0)
        publish(registry, b"awful")
        names = [loader.player(name, GAME, 0).name for name in ("current", "current~2", "ttt@1")]
        for number in range(12):
            publish(registry, b"awful %d" % number)
        assert registry.catalog().versions.keys() & {1, 3} == {1}
        state = GAME.play(GAME.initial(), 0)
        assert player.moves(GAME, [state], np.random.default_rng(0)) == [4]
    assert registry.catalog().labels.keys() == {"current", "previous", "latest"}
    assert [player.name, *names] == ["ttt@1", "ttt@2", "ttt@0", "ttt@1"]


def test_match_reports_the_first_players_results(plyfleet, registry):
    publish(registry, b"awful"), publish(registry, b"perfect")
    options = ("--model", "ttt", "--games", 30, "--simulations", 0, "--json")
    report = json.loads(plyfleet.run("match", "previous", "ttt@latest", *options).stdout)
    assert (report["players"], report["games"], report["wins"]) == (["ttt@1", "ttt@2"], 30, 0)
    assert report["losses"] > report["draws"]
    assert [sum(report["by_side"][side].values()) for side in "xo"] == [15, 15]


def test_match_compares_two_folders_at_their_own_simulations_and_saves(server, transport, tmp_path):
    network, saved = replace(Residual.for_game(GAME), blocks=1, filters=8), tmp_path / "games.jsonl"
    for seed, folder in enumerate("ab"):
        Registry(transport, "net").publish(network.manifest("tictactoe"), network.seed(seed))
        ModelFolder(tmp_path / folder, "net").mirror(Registry(transport, "net"))
        server.redis.flushall()

    def run(file):
        words = f"match {tmp_path}/a {tmp_path}/b/net@0 --games 10 --json --save {file}"
        return CliRunner().invoke(app, [*words.split(), "--opponent-simulations=0"])

    saved.write_text('{"moves": []}')
    report = json.loads(run(saved).stdout)
    names = [f"{tmp_path}/a@0 (128 simulations)", f"{tmp_path}/b/net@0 (0 simulations)"]
    assert (report["players"], report["wins"] > report["losses"]) == (names, True)
    records = [Record.read(json.loads(line), GAME) for line in saved.read_text().splitlines()[1:]]
    own = [record.replay(GAME)[1][record.players.index(names[0])] for record in records]
    assert (len(own), own.count(1)) == (10, report["wins"])
    (weights := tmp_path / "best.tflite").write_bytes(b"TFL3")
    assert ("other than games" in run(weights).output, weights.read_bytes()) == (True, b"TFL3")


def test_an_arena_gates_and_rates_a_graded_puzzle(serve, fleet, transport, tmp_path):
    class Thrower(Model):
        """With weights of 2 it throws what the target still needs; with 0, the opposite."""

        inputs = {"board": TensorSpec("float32", (2, 1, 1))}
        outputs = {"policy": TensorSpec("float32", (3,)), "value": TensorSpec("float32", (1,))}

        def __init__(self, weights):
            self.skill = float(weights) - 1

        def predict(self, batch):
            needed, thrown = batch["board"].reshape(-1, 2, 1).transpose(1, 0, 2)
            misses = abs(8 * needed / (3 - 3 * thrown) - np.float32([1, 2, 4]))
            return {"policy": -self.skill * misses, "value": 0 * needed}

    serve("darts", Thrower, game="darts")
    registry, settings = (
        Registry(transport, "darts"),
        ArenaSettings(True, Gate(games=40), 0, 100, 0),
    )
    arena = Arena(fleet, transport, "darts", Darts(), tmp_path, settings, threading.Event())
    arena.step()
    for weights, current in ((b"2", 1), (b"0", 1)):
        registry.publish(manifest_of(Thrower(weights), "darts"), weights)
        arena.step()
        assert registry.catalog().labels["current"] == current
    rated = {
        row["player"]: row for row in Directory(transport).report("darts", "ratings")["ratings"]
    }
    assert rated["2"]["high"] < rated["1"]["elo"]
    assert list(rated["1"]["by_side"]) == ["thrower"]


def test_match_and_play_read_the_data_folder_once_the_fleet_has_ended(server, transport, tmp_path):
    def run(words, status=0, **options):
        arguments = [*words.split(), "--data-dir", str(tmp_path), "--simulations", "0"]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result.output

    network = replace(Residual.for_game(GAME), blocks=1, filters=8)
    Registry(transport, "net").publish(network.manifest("tictactoe"), network.seed(0))
    Registry(transport, "ttt").publish(manifest_of(Skilled, "tictactoe"), b"perfect")
    assert "net@0 against" in run(f"match net@0 random --games 2 --redis {server.url}")  # no worker
    for model in ("net", "ttt"):
        ModelFolder(tmp_path, model).mirror(Registry(transport, model))
    server.redis.flushall()
    assert "net@0 against random" in run("match --model net current random --games 2")
    server.kill()
    assert "o plays" in run("play --model net", input="b2\nquit\n")
    assert "lacks the code or the graph of version 0" in run("play --model ttt", status=1)
    assert "nor is it in" in run("play --model other", status=1)

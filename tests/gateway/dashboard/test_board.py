"""The board's route, as the dashboard calls it."""

import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import psutil
import pytest

from tests.gateway.players import player
from tests.support.waiting import wait_until


def board(gateway, model, *moves, **more):
    response = gateway.post(f"/dashboard/board/{model}", json={"moves": moves, **more})
    assert response.ok, response.text
    return response.json()


def move_named(position, name):
    return next(move for move in position["legal"] if move["name"] == name)


def test_the_opinion_is_the_chosen_versions_and_has_a_value_for_each_side(games):
    usual, contrary = (board(games, "tictactoe", 4, version=v) for v in ("current", "contrary"))
    assert (usual["version"], usual["legal"][0]["name"]) == (0, "c3")
    assert (contrary["version"], contrary["legal"][0]["name"]) == (1, "a1")
    assert (usual["values"], contrary["values"]) == ([-0.5, 0.5], [0.5, -0.5])
    assert sum(move["share"] for move in usual["legal"]) == pytest.approx(1)
    assert usual["squares"] == ["", "", "", "", "X", "", "", "", ""]


def test_the_search_finds_the_win_that_the_policy_misses(games):
    assert board(games, "tictactoe", 0, 3, 1, 4, simulations=0)["played"][-1]["name"] == "c3"
    won = board(games, "tictactoe", 0, 3, 1, 4, simulations=32)
    assert (won["played"][-1]["name"], won["values"], won["legal"]) == ("c1", [1, -1], [])


@pytest.mark.parametrize(
    ("model", "name", "squares"),
    [
        ("tablut", "e3-h3", [22, 25]),
        ("reversi", "d3", [None, 19]),
        ("four", "c", [None, 37]),
        ("countdown", "1", [None, None]),
    ],
)
def test_a_move_is_found_on_the_squares(games, model, name, squares):
    move = move_named(board(games, model), name)
    assert [move["from"], move["to"]] == squares
    [played] = board(games, model, move["action"])["played"]
    assert [played["from"], played["to"]] == squares


def test_a_tablut_capture_does_not_hide_where_the_move_began(games):
    moves = []
    for name in ("e3-h3", "d1-d3", "e4-e3", "f1-f2"):
        moves.append(move_named(board(games, "tablut", *moves), name)["action"])
    capture = move_named(board(games, "tablut", *moves), "c5-c3")
    after = board(games, "tablut", *moves, capture["action"])
    played = after["played"][-1]
    assert (after["squares"][21], played["from"], played["to"]) == ("", 38, 20)
    assert (played["taken"], played["note"]) == ([21], "d3 is captured between c3 and e3")
    assert [after["ground"][square] for square in (0, 3, 40)] == [0, 1, 2]
    assert after["squares"][3] == ""


@pytest.mark.parametrize(
    ("model", "body", "status", "cause"),
    [
        ("tictactoe", {"moves": [4, 4]}, 400, "move 2, action 4, is not legal"),
        ("four", {"moves": [-1]}, 400, "move 1, action -1, is not legal"),
        ("four", {"moves": [0, 1, 0, 1, 0, 1, 0, 1]}, 400, "move 8"),
        ("four", {"moves": [0, 1, 0, 1, 0, 1, 0], "simulations": 1}, 400, "over"),
        ("tictactoe", {"moves": [True]}, 400, "whole numbers"),
        ("tictactoe", {"moves": [0] * 1001}, 400, "at most 1,000"),
        ("tictactoe", {"moves": [0] * 9000}, 413, "limit"),
        ("tictactoe", {"simulations": 801}, 400, "0 to 800"),
        ("tictactoe", {"version": 7}, 404, "no version 7"),
        ("tictactoe", {"version": []}, 400, "version"),
        ("tictactoe", [], 400, "expected an object"),
        ("scale", {}, 400, "plays no game"),
        ("chess", {}, 404, "no model 'chess'"),
    ],
)
def test_refusals_name_their_cause(games, model, body, status, cause):
    response = games.post(f"/dashboard/board/{model}", json=body)
    assert (response.status_code, cause in response.text) == (status, True), response.text


def test_dice_fall_at_the_gateway_and_come_back_with_the_moves(games):
    rolled = board(games, "pig", 0)
    assert [move["side"] for move in rolled["played"]] == [0, None]
    assert rolled["played"][1]["action"] in (11, 12, 13)
    assert [board(games, "pig", 0, face)["turn"] for face in (11, 13)] == [1, 0]
    assert games.post("/dashboard/board/pig", json={"moves": [0, 1]}).status_code == 400
    assert board(games, "pig", 0, 11, simulations=8)["played"][-1]["side"] is None


def test_one_side_and_three_have_a_value_each(games):
    assert board(games, "darts", 11, 2, 2, 1)["values"] == [0.75]
    assert (board(games, "darts")["values"], board(games, "darts")["squares"]) == ([0.5], None)
    assert board(games, "three", 0)["values"] == [-0.25, 0.5, -0.25]


def test_a_game_is_drawn_at_its_move_cap(games):
    capped = board(games, "pig", *[0, 11] * 14)
    assert (capped["turn"], capped["values"], capped["legal"]) == (None, [0, 0], [])
    further = {"moves": [0, 11] * 14, "simulations": 8}
    assert "over" in games.post("/dashboard/board/pig", json=further).text


@pytest.mark.parametrize("path", ["chess", "pig/1-1", "pig/+", "pig/99999999999999999999-0"])
def test_games_that_are_not_there(games, path):
    assert games.get(f"/dashboard/games/{path}").status_code == 404


def test_a_form_cannot_start_a_search(games):
    assert games.post("/dashboard/board/tictactoe", data="{}").status_code == 415


def test_playing_loads_no_tensorflow(games):
    board(games, "tablut", simulations=8)
    loaded = " ".join(part.path for part in psutil.Process(games.process.pid).memory_maps())
    assert ("llvmlite" in loaded, "tensorflow" in loaded) == (True, False)


def test_redis_names_no_rules_and_a_crowd_holds_up_nobody_else(start_gateway, serve, tmp_path):
    (tmp_path / "named.py").write_text("open('imported', 'w')")
    slow, release = player("slow", "tictactoe", (2, 3, 3), 9), threading.Event()
    predict = slow.factory.predict
    slow.factory.predict = lambda *arguments: release.wait(60) and predict(*arguments)
    release.set()
    serve([slow, player("named", "named.py:Game", (2, 3, 3), 9)])
    serve()
    gateway = start_gateway("--timeout", 120)
    assert "start it with --game" in gateway.post("/dashboard/board/named", json={}).text
    assert not (tmp_path / "imported").exists()

    release.clear()
    with ThreadPoolExecutor(17) as pool:
        crowd = [pool.submit(gateway.post, "/dashboard/board/slow", json={}) for _ in range(17)]
        try:
            assert next(as_completed(crowd)).result().status_code == 429
            wait_until(lambda: gateway.get("/dashboard/fleet").json()["models"][-1]["backlog"] == 2)
            assert gateway.infer().ok
        finally:
            release.set()
    assert sorted(visit.result().status_code for visit in crowd) == [200] * 16 + [429]

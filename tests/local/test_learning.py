"""The whole loop, at toy size."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_user_s_game_gets_a_network_self_play_training_and_the_arena(up, plyfleet, tmp_path):
    run = up(
        *("--model", "connect4", "--game", f"{EXAMPLES}/connect_four.py:ConnectFour", "--selfplay"),
        *("--blocks", 1, "--filters", 8, "--actors", 1, "--simulations", 4, "--games-at-once", 8),
        *("--episodes-per-round", 8, "--batch-size", 16, "--steps", 4, "--interval", 0),
        *("--gate", "--gate-games", 4, "--threshold", 0.1),
    )
    for sign in ("games/s", "losses: policy", "red wins", "bottleneck: ", "Elo "):
        run.process.wait_for(sign)

    def promoted():
        assert run.process.alive
        answer = plyfleet.run("status", "--json", "--window", 0, "--redis", run.url).stdout
        status = json.loads(answer)["models"]["connect4"]
        rated = [rating for rating in status["ratings"] if rating["version"]]
        return status["labels"]["current"] > 0 and rated and status

    with run.client() as fleet:  # which is cheaper to ask than the command
        wait_until(lambda: fleet.info("connect4").labels["current"] or not run.process.alive, 120)
    status = wait_until(promoted, timeout=120)
    run.interrupt()
    assert {p["role"] for p in status["processes"]} == {"worker", "trainer", "selfplay", "arena"}
    assert (status["mode"], status["dead_letters"]) == ("gated", 0)
    assert len(run.pids()) == 5, "a role was restarted"
    catalog = json.loads((tmp_path / "plyfleet-data/connect4/catalog.json").read_text())
    assert catalog["labels"]["current"] >= status["labels"]["current"]


def test_the_example_client_teaches_a_fleet_which_remembers_it_without_a_real_redis(up):
    def losses_by_version(run, rounds):
        run.process.wait_for("serving tictactoe")
        command = [sys.executable, EXAMPLES / "tictactoe_client.py", "--rounds", str(rounds)]
        lines = subprocess.check_output([*command, "--redis", run.url], text=True).splitlines()
        run.interrupt()
        return {int(row[1]): float(row[4].rstrip("%")) for row in map(str.split, lines[1:])}

    arguments = ("--model", "tictactoe", "--blocks", 1, "--filters", 16, "--steps", 150)
    losses = losses_by_version(up(*arguments, fake=True), rounds=3)
    assert max(losses) >= 2
    assert losses[max(losses)] < losses[0] / 2

    resumed = losses_by_version(up(*arguments, "--no-trainer", fake=True), rounds=0)
    [(version, lost)] = resumed.items()
    assert version >= max(losses)
    assert lost < losses[0] / 2

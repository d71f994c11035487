"""A client's games teach a fleet, at toy size. test_guides.py has the loop with self-play."""

import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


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

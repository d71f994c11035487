"""The examples that bring their own loop, at toy size and as a user starts them."""

import subprocess
import sys
from importlib.util import find_spec

from tests.support.needs import needs
from workers.runs.folder import ModelFolder

pytestmark = needs(find_spec("torch") and find_spec("gymnasium"), "PyTorch and Gymnasium")

# In one process, since importing PyTorch and its optimizers takes longer than either's training.
BOTH = """
import runpy, sys
examples = sys.argv[1]
toy = ["--minutes=0", "--episodes=2", "--games=2", "--simulations=2"]
for sys.argv in (["cartpole_ppo.py", "--goal=50"], ["pytorch_alphazero.py", *toy]):
    runpy.run_path(f"{examples}/{sys.argv[0]}", run_name="__main__")
"""


def test_ppo_doubles_its_return_and_alphazero_plays_its_first_version(pytestconfig, tmp_path):
    command = [sys.executable, "-c", BOTH, pytestconfig.rootpath / "examples"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=480)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "version 0, mean return" in result.stdout
    assert ModelFolder(tmp_path / "cartpole-data", "cartpole").catalog().trained
    assert "four@1 against four@0" in result.stdout
    notes = ModelFolder(tmp_path / "four-data", "four").catalog().latest.notes
    assert notes["losses"].keys() == {"policy", "value"}

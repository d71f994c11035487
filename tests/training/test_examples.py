"""The examples that bring their own loop, at toy size and as a user starts them."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.needs import needs
from workers.runs.folder import ModelFolder

pytestmark = needs(find_spec("torch") and find_spec("gymnasium"), "PyTorch and Gymnasium")


@pytest.fixture
def example(pytestconfig, tmp_path):
    def run(name, *arguments):
        command = [sys.executable, pytestconfig.rootpath / "examples" / name, *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_alphazero_trains_a_round_and_plays_its_first_version(example, tmp_path):
    toy = ("--minutes=0", "--episodes=2", "--games=2", "--simulations=2")
    assert "four@1 against four@0" in example("pytorch_alphazero.py", *toy)
    notes = ModelFolder(tmp_path / "four-data", "four").catalog().latest.notes
    assert notes["losses"].keys() == {"policy", "value"}


def test_ppo_doubles_its_return(example, tmp_path):
    assert "version 0, mean return" in example("cartpole_ppo.py", "--goal=50")
    assert ModelFolder(tmp_path / "cartpole-data", "cartpole").catalog().trained

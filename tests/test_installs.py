"""A wheel, and an install from git, do the main job away from the checkout."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.needs import need, need_that, with_all_programs
from tests.support.processes import Process
from tests.support.servers import free_port

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv"]
PREDICT = """
import broker, sys
assert broker.__file__.startswith(sys.prefix), broker.__file__
print(broker.Client(timeout=200).predict("tictactoe", [[[0] * 3] * 3] * 2)["policy"].shape)
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(folder, *requirements):
    run(*UV, "venv", "--python", sys.executable, folder)
    pinned = ("-c", ROOT / "constraints.txt", *requirements)
    run(*UV, "pip", "install", "--python", folder, *pinned, env=with_all_programs())
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_exactly_the_two_packages_and_the_command(wheel):
    tops = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {
        "broker",
        "workers",
        "cli.py",
    }


def test_an_install_with_no_extras_names_the_one_that_a_command_needs(wheel, tmp_path):
    programs = install(tmp_path / "env", wheel)
    lacking = subprocess.run(
        [programs / "plyfleet", "match", "--model", "tablut", "random", "random"],
        capture_output=True,
        text=True,
    )
    assert (lacking.returncode, len(lacking.stderr.splitlines())) == (1, 1), lacking.stderr
    assert "plyfleet[player]" in lacking.stderr
    lacking = subprocess.run([programs / "plyfleet", "gateway"], capture_output=True, text=True)
    assert lacking.stderr.endswith("plyfleet[workers]\n")


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_a_fleet(origin, wheel, tmp_path):
    if origin == "git":
        need_that((ROOT / ".git").exists(), "a git checkout")
        need("git")
    source = wheel if origin == "wheel" else f"git+file://{ROOT}"
    programs = install(tmp_path / "env", "--no-deps", source)
    # The libraries come from this environment, where they are unpacked and compiled.
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "extras.pth").write_text(sysconfig.get_path("purelib"))
    command = [programs / "plyfleet", "up", "--model", "tictactoe", "--no-trainer"]
    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": ""}}
    up = Process([*command, "--port", str(free_port())], tmp_path / "up.log", **away)
    try:
        up.wait_for("redis://")
        assert run(programs / "python", "-c", PREDICT, **away) == "(9,)\n"
        assert up.stop() == 0
    finally:
        up.kill()

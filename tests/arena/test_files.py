"""Exported files and anchors as players, with no fleet."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from broker import FleetError
from workers.players.loading import PlayerLoader


@pytest.fixture(autouse=True)
def no_redis(tmp_path, monkeypatch):
    monkeypatch.setenv("PLYFLEET_REDIS", f"unix://{tmp_path}/absent")


def test_a_match_of_files_needs_neither_redis_nor_tensorflow(exported):
    script = (
        "import sys, cli; cli.app(sys.argv[1:], standalone_mode=False); "
        "print([name for name in ('tensorflow', 'keras') if name in sys.modules])"
    )
    arguments = ["match", exported("tablut"), "random", "--games=6", "--simulations=16", "--json"]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    report, loaded = map(json.loads, output.replace("'", '"').splitlines())
    assert loaded == []
    assert (report["game"], report["games"]) == ("tablut", 6)
    assert report["wins"] > report["losses"]
    assert list(report["by_side"]) == ["white", "black"]


def test_a_terminal_gets_a_progress_bar(plyfleet):
    ours, theirs = pty.openpty()
    arguments = ("match", "alphabeta:9", "alphabeta:9", "--model", "tictactoe", "--games", 4)
    streams = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": theirs}
    table = plyfleet.run(*arguments, **streams, env={**os.environ, "TERM": "xterm"}).stdout
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while part := terminal.read(4096):
            shown += part
    assert b"/4" in shown
    assert table.splitlines()[-2].split() == ["in", "all", "0", "4", "0", "50.0%"]


def test_a_person_plays_a_file(plyfleet, exported):
    typed = "\n".join(["b2", "nonsense", *(column + row for row in "123" for column in "abc")])
    shown = plyfleet.run("play", "--player", exported("tictactoe"), input=typed).stdout
    assert "'nonsense' is not a square" in shown
    assert shown.endswith(("You lose.\n", "It is a draw.\n"))


@pytest.mark.parametrize(
    ("model", "game", "name", "complaint"),
    [
        ("tablut", None, "absent.tflite", "there is no file"),
        ("tablut", None, "current", "absent"),
        (None, None, "random", "say which game"),
        (None, None, "current", "give --model"),
        (None, "reversi", None, "cannot play reversi"),
    ],
)
def test_a_player_that_cannot_be_had_is_explained(exported, model, game, name, complaint):
    name = name or exported("tictactoe")
    with (
        PlayerLoader(model, None, "plyfleet") as loader,
        pytest.raises(FleetError, match=complaint),
    ):
        loader.player(name, loader.game(game, [name]), 8)

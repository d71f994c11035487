"""`workers.Player` as a program uses it: from a file, a data folder and the fleet."""

import signal
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from broker import BadRequest, UnknownModel, UnknownVersion
from broker.registry.store import Registry
from cli import app
from tests.arena.conftest import exported  # noqa: F401
from tests.support.games import Nim, Pig
from tests.support.waiting import wait_until
from workers import Model, Player, TensorSpec
from workers.games import load_game
from workers.models.resnet.residual import Residual
from workers.runs.folder import ModelFolder
from workers.runs.library import FolderEditor

PROGRAM = """
import sys
from workers import Player

with Player(sys.argv[1], ponder=True) as player:
    game = player.game
    state = game.initial()
    while game.outcome(state) is None:
        state = game.play(state, player.move(state, seconds=30, simulations=20_000))
    print(game.outcome(state), {"tensorflow", "keras", "onnxruntime", "psutil"} & {*sys.modules})
"""


@pytest.fixture(autouse=True)
def no_fleet_by_default(tmp_path, monkeypatch):
    monkeypatch.setenv("PLYFLEET_REDIS", f"unix://{tmp_path}/absent")
    monkeypatch.chdir(tmp_path)


def publish(editor, game, seed):
    network = replace(Residual.for_game(game), blocks=1, filters=8)
    editor.publish(network.manifest(game.name), network.seed(seed))


def policy(player, state=None):
    with player:
        found = player.analyse(state or player.game.initial(), simulations=0)
    return {move.action: move.probability for move in found.moves}


def test_a_program_plays_a_file_with_public_names_alone(exported):  # noqa: F811
    command = [sys.executable, "-c", PROGRAM, exported("tictactoe")]
    assert subprocess.check_output(command, text=True) == "0 set()\n"


def test_an_analysis_has_every_move_and_threads_change_no_answer(exported):  # noqa: F811
    file = exported("tablut")
    with Player(file, threads=3) as player:
        game, state = player.game, player.game.initial()
        found = player.analyse(state, simulations=300)
        states = [game.play(state, move.action) for move in found.moves[:7]]
        together = player.moves(states, simulations=16)
    assert sorted(move.action for move in found.moves) == game.legal(state)
    assert sum(move.visits for move in found.moves) == found.simulations == 300
    shares = [move.probability for move in found.moves]
    assert (sum(shares), sorted(shares, reverse=True)) == (pytest.approx(1), shares)
    assert found.value == found.moves[0].value
    with Player(file, threads=1) as alone:
        assert together == [alone.moves([state], simulations=16)[0] for state in states]
    with pytest.raises(BadRequest, match="closed"):
        player.move(state)


def test_a_player_that_is_dropped_stops_pondering(exported):  # noqa: F811
    file, before = exported("tablut"), set(threading.enumerate())
    player = Player(file, threads=1, ponder=True)
    player.move(player.game.initial(), simulations=4)
    assert "ponder" in {thread.name for thread in set(threading.enumerate()) - before}
    del player
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_signals_handler_may_close_a_player_that_is_moving(exported):  # noqa: F811
    player = Player(exported("tablut"), threads=1)
    usual = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(player.close()))
    timer = threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    try:
        timer.start()
        with pytest.raises(SystemExit):
            player.move(player.game.initial(), seconds=60)
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, usual)


def test_versions_in_two_stopped_folders(tmp_path):
    for seed, folder in enumerate(["a", "a", "b"]):
        publish(FolderEditor(ModelFolder(tmp_path / folder, "net")), load_game("reversi"), seed)
    first, second, other = (
        policy(Player(model="net", data_dir=folder, version=version))
        for folder, version in [("a", 0), (tmp_path / "a", None), ("b", "current")]
    )
    assert first != second != other != first
    words = ["match", "a/net@0", "b", "--games=2", "--simulations=0"]
    assert CliRunner().invoke(app, words).exit_code == 1  # a bare word is a label
    words[2] = "b@current"
    assert CliRunner().invoke(app, words).exit_code == 1  # and this a model
    words[2] = "./b"
    assert "a/net@0 against ./b@0" in CliRunner().invoke(app, words).output
    with pytest.raises(UnknownVersion):
        Player(model="net", data_dir="a", version=7)
    with pytest.raises(UnknownModel, match="no run in"):
        Player(model="other", data_dir="a")


@pytest.mark.parametrize("game", [Pig, Pig(), "tests.support.games:Pig"])
def test_a_game_of_ones_own(tmp_path, game):
    publish(FolderEditor(ModelFolder(tmp_path, "pig")), load_game(Pig), 0)
    with Player(model="pig", data_dir=tmp_path, game=game, threads=1) as player:
        assert player.move(((0, 5), 5, 0, False, 0), simulations=200) == 0


def test_a_version_that_no_worker_serves_runs_here(server, transport):
    publish(Registry(transport, "net"), load_game("tictactoe"), 0)
    assert len(policy(Player(model="net", url=server.url, timeout=600))) == 9


class Leaning(Model):
    """Favours the square that its weights name."""

    inputs = {"board": TensorSpec("uint8", (2, 3, 3))}
    outputs = {"policy": TensorSpec("float32", (9,)), "value": TensorSpec("float32", (1,))}

    def __init__(self, weights):
        self.logits = 9 * np.eye(9, dtype=np.float32)[int(weights)] - 1

    def predict(self, batch):
        rows = len(batch["board"])
        return {"policy": np.tile(self.logits, (rows, 1)), "value": np.zeros((rows, 1), "f4")}


def test_a_label_is_followed_and_a_number_is_not(serve, server, transport, fleet):
    serve("ttt", Leaning, game="tictactoe")
    registry = Registry(transport, "ttt")
    with (
        Player(model="ttt", url=server.url) as following,
        Player(model="ttt", url=server.url, version=0) as staying,
    ):
        state = following.game.initial()
        assert [player.move(state, simulations=40) for player in (following, staying)] == [1, 1]
        registry.publish(registry.catalog().resolve().manifest, b"4")
        wait_until(lambda: fleet.predict("ttt", np.zeros((1, 2, 3, 3), "u1")).version == 1)
        assert [player.move(state, simulations=9) for player in (following, staying)] == [4, 1]
        assert [player.last.version for player in (following, staying)] == [1, 0]


def test_mistakes_are_explained(exported):  # noqa: F811
    file = exported("tictactoe")
    for options, complaint in [
        ({"model": "net"}, "either a file or a model"),
        ({"version": 3}, "go with model="),
        ({"game": "reversi"}, "cannot play reversi"),
        ({"game": Nim}, "cannot play nim"),
        ({"game": 3}, "expected a name"),
        ({"threads": 0}, "threads: expected"),
        ({"nodes": 5}, "nodes: expected"),
    ]:
        with pytest.raises(BadRequest, match=complaint):
            Player(file, **options)
    with pytest.raises(BadRequest, match="there is no file"):
        Player("absent")
    with Player(file, threads=1) as player:
        state = player.game.initial()
        for limit in [{"seconds": 0}, {"seconds": "1"}, {"simulations": 1.5}, {"moves_left": 0}]:
            with pytest.raises(BadRequest, match=f"{next(iter(limit))}: expected"):
                player.move(state, **limit)
        for stranger in (np.zeros((3, 3)), load_game("reversi").initial()):
            with pytest.raises(BadRequest, match="not a state of tictactoe"):
                player.move(stranger)
        for caps in (3, [3], [3, 0]):
            with pytest.raises(BadRequest, match="moves_left: expected"):
                player.moves([state, state], moves_left=caps)
        assert len(player.moves([state, state], simulations=2, moves_left=np.array([3, 3]))) == 2
        for action in (0, 3, 1, 4, 2):
            state = player.game.play(state, action)
        with pytest.raises(BadRequest, match="over"):
            player.move(state)

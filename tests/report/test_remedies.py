"""Each remedy is pasted into a shell, in another folder, as `status` prints it."""

import os
import re
from pathlib import Path

import pytest

from broker import Client, Episode, Timeout, Unavailable
from broker.connection.addresses import DEFAULT_URL, parse_address, record_address, recorded_url
from broker.connection.restarting import how_to_start
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.presence import Heartbeat
from broker.registry.stats import TrainerStats
from broker.registry.store import Registry
from tests.support.processes import Process
from tests.support.servers import on_a_real_server
from tests.support.waiting import wait_until
from workers.report.observer import Observer
from workers.report.remedies import Remedies, Start, post_start

OWN = """
import ctypes, time
import numpy as np
from workers import Game, Model, TensorSpec

class Nim(Game):
    policy_shape, max_moves = (2,), 6

    def initial(self): return 5, 0
    def to_move(self, state): return state[1]
    def legal(self, state): return list(range(min(2, state[0])))
    def play(self, state, action): return state[0] - action - 1, 1 - state[1]
    def outcome(self, state): return None if state[0] else 2 * state[1] - 1
    def planes(self, state): return np.full((1, 1, 1), state[0], np.uint8)

class Flat(Model):
    inputs = {"board": TensorSpec("uint8", (1, 1, 1))}
    outputs = {"policy": TensorSpec("float32", (2,)), "value": TensorSpec("float32", (1,))}

    def predict(self, batch):
        zeros = np.zeros((len(batch["board"]), 2), np.float32)
        if batch["board"].max() == 98:
            time.sleep(600)
        if batch["board"].max() == 99:
            ctypes.PyDLL(None).sleep(600)  # with the GIL held
        return {"policy": zeros, "value": zeros[:, :1]}
"""
MODEL, GAME = "nim=my code/own.py:Flat", "my code/own.py:Nim"


@pytest.fixture(autouse=True)
def own_code(tmp_path):
    (tmp_path / "my code").mkdir()
    (tmp_path / "my code/own.py").write_text(OWN)


@pytest.fixture
def paste(plyfleet, tmp_path):
    """Starts the command in `text` that has `word`, with none of the fleet's variables."""
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    environment = {n: value for n, value in os.environ.items() if not n.startswith("PLYFLEET_")}
    environment |= {"PYTHONPATH": str(Path(__file__).parents[2]), "PLYFLEET_PORT": "0"}

    def start(text, word):
        [command] = [c for c in re.findall(r"`([^`\n]+)`", text) if f"{word} --" in c]
        log = tmp_path / f"pasted-{len(plyfleet.started)}.log"
        shell = ["/bin/sh", "-c", f"exec {command}"]
        plyfleet.started.append(Process(shell, log, cwd=elsewhere, env=environment))
        return plyfleet.started[-1]

    return start


def test_a_user_s_own_model_gets_its_worker_its_arena_and_its_release(
    plyfleet, paste, server, monkeypatch
):
    monkeypatch.delenv("PLYFLEET_REDIS")
    place = ("--redis", server.url, "--namespace", "mine")
    first = plyfleet.start("worker", "--model", MODEL, "--game", GAME, *place)
    assert first.wait_for("serving version").stop() == 0

    with Transport(server.url, "mine") as transport:
        registry, directory = Registry(transport, "nim"), Directory(transport)
        registry.promote(0)
        with Heartbeat(transport, "nim", "trainer", TrainerStats):
            page = plyfleet.run("status", "--window=0", *place).stdout
        pasted = [paste(page, word) for word in ("worker", "promote", "arena")]
        assert (pasted[1].wait(), registry.catalog().mode) == (0, "auto")
        wait_until(lambda: directory.info("nim").workers, 60)
        assert directory.info("nim").versions == (0,)
        pasted[2].wait_for("version 0: Elo")

    refused = plyfleet.run("selfplay", "--model=nim", *place, check=False)
    assert (refused.returncode, "--game file.py:Class" in refused.stderr) == (1, True)


def test_a_stopped_run_goes_on_and_is_never_said_to_lack_a_role(plyfleet, paste, tmp_path):
    folder = tmp_path / "my runs"
    first = plyfleet.start("up", "--model", MODEL, "--port=0", "--data-dir", folder)
    first.wait_for("serving nim")
    with Client(recorded_url(folder)) as fleet:
        fleet.push_episode("nim", Episode([[[[5]]]], actions=[0], returns=[1.0]))
    assert first.stop() == 0
    assert "[worker]" not in first.log

    again = paste(plyfleet.run("status", "--data-dir", folder).stdout, "up")
    again.wait_for("worker started")
    with Transport(recorded_url(folder)) as transport:
        observer = Observer(transport, 0)
        wait_until(lambda: observer.look("nim").snapshot.processes)
        while (seen := observer.look("nim")).snapshot.is_starting("trainer"):
            assert seen.problems == []
        [problem] = wait_until(lambda: observer.look("nim").problems)
    assert f"trainer --model 'nim={tmp_path}/my code/own.py:Flat' --data-dir '{folder}'`" in problem
    assert again.stop() == 0


@pytest.mark.long
def test_a_user_s_own_game_gets_its_trainer(plyfleet, paste, fleet, transport):
    plyfleet.start("worker", "--model=nim", "--game", GAME, "--data-dir=runs")
    wait_until(lambda: Directory(transport).find("nim"), 60)
    fleet.push_episode("nim", Episode([[[[5]]]], actions=[0], returns=[1.0]))
    paste(plyfleet.run("status").stdout, "trainer").wait_for("training nim")
    wait_until(lambda: not fleet.info("nim").episode_backlog)


@on_a_real_server
def test_a_redis_that_is_down_is_started_and_then_gets_a_model(plyfleet, paste, server):
    server.kill()
    paste(plyfleet.run("status", check=False).stderr, "-server").wait_for("Ready to accept")
    paste(plyfleet.run("status").stdout, "worker").wait_for("serving version 0")


def test_only_a_server_that_would_answer_is_offered():
    def cure(url):
        return how_to_start(parse_address(url).options, parse_address(url).where)

    assert "`plyfleet up --model tictactoe`" in cure(DEFAULT_URL)
    for url in ("redis://:secret@127.0.0.1:7", "rediss://127.0.0.1:7", "redis://far.invalid"):
        assert " --" not in cure(url)


def test_word_from_redis_stays_one_argument_and_no_password_is_shown(transport):
    post_start(transport, "m", "worker", Start(source="a; touch $(b)"))
    post_start(transport, "m", "trainer", Start(source="x` rm -r ."))
    command = Remedies.find(transport, "m", None).start("trainer", "m")
    assert command.endswith(f" trainer --model 'm=a; touch $(b)' --redis {transport.where}`")
    transport.url = transport.url.replace("//", "//:sesame@")
    assert "sesame" not in Remedies.find(transport, "m", None).command("promote", "m")


def test_a_folder_is_named_only_if_it_leads_to_this_fleet(transport, tmp_path, monkeypatch):
    def place():
        return Remedies.find(transport, "m", tmp_path).place[0]

    for name in ("PLYFLEET_REDIS", "PLYFLEET_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)
    record_address(tmp_path, transport.url, "another")
    assert place() == "--redis"
    record_address(tmp_path, transport.url, transport.namespace)
    assert place() == "--data-dir"
    monkeypatch.setenv("PLYFLEET_REDIS", f"unix://{tmp_path}/another.sock")
    assert place() == "--redis"


@pytest.mark.parametrize("board", [98, pytest.param(99, marks=pytest.mark.long)])
def test_a_worker_that_is_stuck_in_a_batch_is_named(plyfleet, fleet, transport, board):
    plyfleet.start("worker", "--model", MODEL).wait_for("serving version")
    observer = Observer(transport, window=1)
    fleet.submit("nim", [[[board]]])
    seen = wait_until(lambda: (report := observer.look("nim")).problems and report, 60)
    assert "has been in one batch for" in seen.problems[0]
    assert (seen.bottleneck.role, seen.rates.busy["worker"] > 0) == ("worker", True)
    with pytest.raises(Timeout, match="has been in one batch for"):
        fleet.predict("nim", [[[1]]], timeout=0.5)


@on_a_real_server
@pytest.mark.parametrize("server", ["real"], indirect=True)
def test_a_redis_that_cannot_write_is_not_taken_for_a_missing_worker(
    plyfleet, serve, server, fleet, transport
):
    serve()
    server.redis.config_set("save", "3600 1")
    for file in server.folder.iterdir():
        file.unlink()
    server.folder.rmdir()
    server.redis.bgsave()
    wait_until(lambda: not Directory(transport).members("scale"))
    assert "cannot write to its disk" in plyfleet.run("status", check=False).stderr
    with pytest.raises(Unavailable, match="disk"):
        fleet.predict("scale", [1, 2, 3, 4], timeout=0.3)
    server.redis.config_set("save", "")
    wait_until(lambda: Directory(transport).members("scale"))

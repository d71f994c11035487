"""`up --listen`. A second loopback address and an empty folder stand in for another machine."""

import os
import re
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest
import redis

from broker import BadRequest
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from tests.local.processes import command_line
from tests.support.processes import Process
from tests.support.servers import on_a_real_server
from tests.support.waiting import wait_until
from workers.process import network_access
from workers.process.network_access import NetworkAccess
from workers.process.server import PrivateServer

HOST = "127.0.0.2"
NIM = """
import numpy as np
from tests.support.games import Nim as Rules
from workers import Model, TensorSpec

class Nim(Rules):
    pass

class Flat(Model):
    inputs = {"board": TensorSpec("uint8", (1, 3, 4))}
    outputs = {"policy": TensorSpec("float32", (3,)), "value": TensorSpec("float32", (1,))}

    def predict(self, batch):
        zeros = np.zeros((len(batch["board"]), 3), np.float32)
        return {"policy": zeros, "value": zeros[:, :1]}
"""


def paste(plyfleet, log, what):
    """Run the printed lines in a shell, with a local copy in place of `scp`."""
    (folder := plyfleet.folder / what.split()[-1]).mkdir()
    copy, *lines = re.search(rf"to add {what} of .*\n((?:  .*\n)+)", log)[1].splitlines()
    for file in shlex.split(copy)[2:-1]:
        shutil.copy(file.partition(f"{HOST}:")[2], folder)
    python = shlex.quote(sys.executable)
    last = re.sub(r"^python", python, lines.pop().strip().replace("plyfleet", "python -m cli", 1))
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    script = "\n".join([*lines, f"exec {last}"])
    process = Process(["/bin/sh", "-c", script], folder / "log", cwd=folder, env=environment)
    plyfleet.started.append(process)
    return process


@on_a_real_server
def test_the_printed_lines_join_and_the_next_start_is_closed(up, plyfleet, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    (tmp_path / "my code").mkdir()
    (tmp_path / "my code/nim.py").write_text(NIM)
    own = ("--model", "nim=my code/nim.py:Flat", "--game", "my code/nim.py:Nim")
    run = up(*own, "--namespace", "mine", "--listen", HOST)
    log = run.process.wait_for("serving nim").log
    joined = [paste(plyfleet, log, what) for what in ("a worker", "an actor", "a client")]
    assert joined[-1].wait() == 0
    assert "board: uint8" in joined[-1].log
    with Transport(run.url, "mine") as transport:
        directory = Directory(transport)
        wait_until(lambda: len(directory.info("nim").workers) == 2, 60)
        wait_until(lambda: directory.info("nim").episode_backlog, 60)

    port, folder = int(run.printed_url.rpartition(":")[2]), tmp_path / "plyfleet-data/_redis"
    passwords = {user: (folder / f"{user}.password").read_text() for user in ("fleet", "game")}
    shown = run.log + "".join(map(command_line, [*run.family(), joined[0].pid]))
    for user, password in passwords.items():
        assert password not in shown
        assert not (folder / f"{user}.env").stat().st_mode & 0o077
        with redis.Redis(HOST, port, username=user, password=password, protocol=2) as other:
            refused = ["CONFIG GET dir", "FLUSHALL", "GET plyfleet:models"]
            for command in refused + ["GET mine:{nim}:private:catalog"] * (user == "game"):
                with pytest.raises(redis.exceptions.NoPermissionError):
                    other.execute_command(*command.split())
    for process in joined:
        process.kill()
    run.interrupt()

    again = up("--model", "nim", "--namespace", "mine", "--port", port)
    assert again.printed_url == run.printed_url
    with socket.create_server((HOST, port)), redis.Redis.from_url(again.url, protocol=2) as admin:
        assert admin.acl_users() == ["default"]
    again.interrupt()


def test_the_address_lasts_or_else_it_is_an_error(tmp_path, monkeypatch):
    def login(port):
        PrivateServer(tmp_path, port, access=NetworkAccess(HOST, "mine"))
        return (tmp_path / "fleet.env").read_text()

    monkeypatch.setattr("workers.process.server.installed_servers", lambda: ["redis-server"])
    first = login(0)
    assert login(None) == login(0) == first
    port = int(re.search(rf"fleet@{HOST}:(\d+)", first)[1])
    with socket.create_server((HOST, port)):
        with pytest.raises(BadRequest, match=f"cannot listen on port {port}"):
            login(None)
        assert login(0) != first
    monkeypatch.setattr("workers.process.server.installed_servers", list)
    with pytest.raises(BadRequest, match="--listen needs a Redis server on PATH"):
        login(0)


def test_a_host_must_be_this_machine_s(monkeypatch):
    def fail(*_, **__):
        raise OSError

    monkeypatch.setattr(network_access, "bound_port", fail)
    with pytest.raises(BadRequest, match=f"{HOST} is not an address of this machine"):
        NetworkAccess(HOST, "mine")
    monkeypatch.setattr(socket, "getaddrinfo", fail)
    with pytest.raises(BadRequest, match="a port goes in --port"):
        NetworkAccess(f"{HOST}:6479", "mine")

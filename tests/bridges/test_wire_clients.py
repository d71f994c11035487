"""Clients written from docs/wire.md alone, against a real worker."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from broker import TensorSpec
from tests.support.needs import need, need_that, with_all_programs
from workers.models.model import Model

ROOT = Path(__file__).parents[2]


class TicTacToe(Model):
    """It prefers later squares, and its value tells which squares each side holds."""

    inputs = {"board": TensorSpec("uint8", (2, 3, 3))}
    outputs = {"policy": TensorSpec("float32", (9,)), "value": TensorSpec("float32", (1,))}

    def __init__(self, weights):
        pass

    def predict(self, batch):
        squares = np.arange(9, dtype=np.float32)
        mine, theirs = (batch["board"].reshape(-1, 2, 9) @ squares).T
        return {"policy": np.tile(squares, (len(mine), 1)), "value": (mine - theirs)[:, None] / 8}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    headers = (
        "#if !__has_include(<hiredis/hiredis.h>) || !__has_include(<msgpack.hpp>)\n#error\n#endif"
    )
    environment = with_all_programs()
    trial = subprocess.run(
        [need("g++"), "-E", "-xc++", "-"], input=headers.encode(), env=environment
    )
    need_that(trial.returncode == 0, "g++")  # whose packages include those headers
    folder = tmp_path_factory.mktemp("cpp")
    for name in ("Makefile", "client.cpp"):
        shutil.copy(ROOT / "examples/cpp" / name, folder)
    subprocess.run([need("make"), "-C", folder], env=environment, check=True)

    def run(port, *arguments):
        command = [folder / "client", "127.0.0.1", str(port), *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return result.returncode, result.stdout + result.stderr

    return run


def test_the_cpp_client_gets_answers_and_errors(client, server, serve):
    serve("tictactoe", TicTacToe)
    serve("scale")
    assert client(server.port) == (0, "version 0, move 8, value 0\n")
    assert client(server.port, "..x.....o") == (0, "version 0, move 7, value -0.75\n")
    refusal = "error: bad_request: inputs: expected 'x'; got 'board'\n"
    assert client(server.port, ".........", "scale") == (1, refusal)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert client(deaf.getsockname()[1]) == (1, "error: Connection refused\n")


def test_the_cpp_client_logs_in(client, server, serve, monkeypatch):
    serve("tictactoe", TicTacToe)
    assert client(server.port)[0] == 0
    server.redis.config_set("requirepass", "sesame")  # open connections stay logged in
    assert client(server.port) == (1, "error: NOAUTH Authentication required.\n")
    monkeypatch.setenv("PLYFLEET_REDIS_PASSWORD", "sesame")
    assert client(server.port) == (0, "version 0, move 8, value 0\n")


def test_the_python_client_on_the_wire_page_runs_as_it_stands(server, serve, capsys):
    serve("tictactoe", TicTacToe)
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/wire.md").read_text(), re.DOTALL)[1]
    exec(code, {})
    assert capsys.readouterr().out == "0 [[0. 1. 2. 3. 4. 5. 6. 7. 8.]]\n"

import inspect
import json
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import typer

from cli import COMMANDS, app
from tests.support.processes import Process
from tests.support.servers import free_port
from tests.support.waiting import wait_until
from workers.options.roles import RoleOptions
from workers.process.monitor import Monitor

ROOT = Path(__file__).parents[1]
FRAGILE = f"fragile={ROOT}/tests/inference/fragile.py:Fragile"


def loaded_by(code):
    probe = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", probe], text=True).split())


def test_the_library_and_the_help_load_nothing_heavy():
    heavy = {"tensorflow", "keras", "numba", "ai_edge_litert"}
    assert not heavy & loaded_by("import broker, workers.inference.worker")
    assert not {*heavy, "numpy", "redis"} & loaded_by(
        "import cli; cli.app(['--help'], standalone_mode=False)"
    )


def test_every_option_has_a_variable_named_for_it_alone():
    for command in typer.main.get_group(app).commands.values():
        assert command.help, command.name
        for option in (p for p in command.params if p.param_type_name == "option"):
            flag = option.opts[0].removeprefix("--")
            assert option.envvar == f"PLYFLEET_{flag.upper().replace('-', '_')}", command.name


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_s_function_takes_its_options(name):
    declared, function = COMMANDS[name]
    taken = [p.annotation for p in inspect.signature(resolve_name(function)).parameters.values()]
    assert taken == ([declared, Monitor] if issubclass(declared, RoleOptions) else [declared])


def test_typer_cli_worker_serves(server, fleet, tmp_path):
    command = [sys.executable, "-m", "typer", "cli", "worker", "--model", FRAGILE]
    worker = Process(command, tmp_path / "worker.log", cwd=tmp_path)
    try:
        worker.wait_for("serving version 0")
        assert fleet.predict("fragile", [7, 0])["echo"] == 7
        assert worker.stop() == 0
    finally:
        worker.kill()


def test_a_worker_with_nothing_to_serve_says_why_in_one_line(plyfleet, server):
    result = plyfleet.run("worker", "--model", "tablt", check=False)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert "'tablt'" in line
    assert server.redis.smembers("plyfleet:models") == set()


def test_a_model_that_fails_to_load_leaves_the_others_serving(plyfleet, server, fleet):
    models = ["tablt", "lost=lost.onnx", "typo=nowhere.py:Typo", FRAGILE]
    worker = plyfleet.start("worker", *(f"--model={model}" for model in models))
    for name in ("tablt", "lost", "typo"):
        worker.wait_for(f"{name}: cannot be served")
    wait_until(
        lambda: "no file lost.onnx" in plyfleet.run("status", "--window=0", check=False).stdout
    )
    assert fleet.predict("fragile", [7, 0])["echo"] == 7
    assert list(fleet.predict_all(None, [7, 0])) == ["fragile"]
    assert worker.stop() == 0


@pytest.mark.usefixtures("server")
def test_bench_starts_its_own_fleet_and_verifies_the_replies(plyfleet):
    short = ["--seconds", 0.2, "--rounds", 1, "--clients", 1, "--rows", 1, "--select", "--json"]
    figures = json.loads(plyfleet.run("bench", "--private", "--model", "tictactoe", *short).stdout)
    assert figures["verified_requests"] > 0
    assert figures["largest_difference"] < 1e-4
    assert np.isfinite([figures["share_of_bare"], figures["overhead_in_set_gets"]]).all()


def test_bench_without_a_fleet_says_what_to_do(plyfleet):
    nowhere = f"redis://127.0.0.1:{free_port()}"
    result = plyfleet.run("bench", "--model", "tictactoe", "--redis", nowhere, check=False)
    assert (result.returncode, "--private" in result.stderr) == (1, True)

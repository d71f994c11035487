"""Each extra declares what it imports, does its job alone, and is named when it is missing."""

import ast
import json
import os
import re
import sys
import tomllib
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from tests.models.builders import scaling_onnx
from tests.support import doubler
from tests.support.servers import free_port
from workers.extras import EXTRAS

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = PROJECT["optional-dependencies"]
IMPORTED_AS = {"open_spiel": "pyspiel", "grpcio": "grpc", "protobuf": "google"}


def packages(requirements):
    """As they are imported, which for most is the distribution's name."""
    names = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in requirements}
    return {IMPORTED_AS.get(name, name) for name in names} - {"plyfleet"}


def installed_by(*extras):
    inner = [re.match(r"plyfleet\[(.*)]", line) for extra in extras for line in DECLARED[extra]]
    nested = (installed_by(*found[1].split(",")) for found in inner if found)
    return set().union(*(packages(DECLARED[extra]) for extra in extras), *nested)


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@pytest.fixture
def only(tmp_path):
    """The environment of a command, and of its children, that can import these extras alone."""

    def environment(*extras):
        lacking = sorted(installed_by("onnx") - installed_by(*extras) - {"google"})  # onnx needs it
        site = tmp_path / "-".join(["site", *extras])
        site.mkdir(exist_ok=True)
        blocking = f"import sys\nsys.modules.update(dict.fromkeys({lacking}))\n"
        (site / "sitecustomize.py").write_text(blocking)
        return {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), str(ROOT)])}

    return environment


@pytest.mark.parametrize(("source", "extras"), [("broker", []), ("workers", ["onnx", "openspiel"])])
def test_all_that_is_imported_is_declared(source, extras):
    known = {*sys.stdlib_module_names, "broker", source}
    known |= packages(PROJECT["dependencies"]) | installed_by(*extras)
    undeclared = {
        (str(path.relative_to(ROOT)), package)
        for path in (ROOT / source).rglob("*.py")
        for package in set(imported_by(path)) - known
    }
    assert not undeclared
    assert set(imported_by(ROOT / "cli.py")) <= {*known, "workers"}


def test_the_advice_knows_each_extra_s_packages():
    advised = DECLARED.keys() - {"gpu", "onnxruntime-gpu", "dev"}
    assert {extra: set(own.split()) for extra, own in EXTRAS.items()} == {
        extra: packages(DECLARED[extra]) for extra in advised
    }


def test_each_gpu_extra_has_its_own_cuda_pinned():
    pins = dict(re.findall(r"(?m)^([\w-]+)==(\d+)", (ROOT / "constraints.txt").read_text()))
    assert (pins["nvidia-cuda-runtime-cu12"], pins["nvidia-cuda-runtime"]) == ("12", "13")
    assert {"nvidia-cudnn-cu12", "nvidia-cudnn-cu13", "onnxruntime-gpu"} <= pins.keys()
    assert not {"tensorflow", "onnxruntime"} & installed_by("onnxruntime-gpu")


def test_only_workers_brings_tensorflow_and_it_brings_every_role():
    light = installed_by("player", "serve", "gateway")
    assert not {"tensorflow", "keras", "tensorboard"} & (light | installed_by("onnxruntime"))
    assert light < installed_by("workers") < installed_by("onnx")
    assert installed_by("onnxruntime") < installed_by("onnx")


def test_a_class_an_onnx_file_and_the_gateway_need_only_their_extras(
    only, plyfleet, fleet, tmp_path
):
    plyfleet.start("worker", f"--model=double={doubler.__file__}:Doubler", env=only("serve"))
    file = scaling_onnx(tmp_path / "triple.onnx", 3)
    plyfleet.start("worker", f"--model=triple={file}", env=only("onnxruntime"))
    for worker in plyfleet.started:
        worker.wait_for("serving version 0")
    assert fleet.predict("double", [1, 2, 3, 4])["y"].tolist() == [2, 4, 6, 8]
    address = f"http://127.0.0.1:{(port := free_port())}"
    plyfleet.start("gateway", "--port", port, env=only("gateway")).wait_for(address)
    body = {"inputs": [{"name": "x", "shape": [1, 3], "datatype": "FP32", "data": [1, 2, 3]}]}
    headers = {"Content-Type": "application/json"}
    request = Request(f"{address}/v2/models/triple/infer", json.dumps(body).encode(), headers)
    with urlopen(request) as answer:
        assert json.load(answer)["outputs"][0]["data"] == [3, 6, 9]


def test_a_built_in_network_is_served_and_exported_with_no_tensorflow(only, plyfleet, fleet):
    environment = only("serve", "player")
    plyfleet.start("worker", "--model=tictactoe", env=environment).wait_for("serving version 0")
    assert fleet.predict("tictactoe", [[[0] * 3] * 3] * 2)["policy"].shape == (9,)
    plyfleet.run("export", "--model=tictactoe", "best.tflite", env=environment)
    plyfleet.run("match", "best.tflite", "random", "--games=2", env=only("player"))


@pytest.mark.usefixtures("server")
@pytest.mark.parametrize(
    ("command", "extras", "wanted"),
    [
        ("worker --model=net=net.onnx", [], "serve"),
        ("worker --model=net=net.onnx", ["serve"], "onnxruntime"),
        ("worker --model=tictactoe", ["serve"], "player"),
        ("worker --model=net=net.keras", ["serve", "player"], "workers"),
        ("trainer --model=tictactoe", ["serve"], "workers"),
        ("gateway", ["serve"], "gateway"),
        ("match random random --model=tictactoe", [], "player"),
    ],
)
def test_a_missing_extra_is_named_in_one_line(only, plyfleet, tmp_path, command, extras, wanted):
    scaling_onnx(tmp_path / "net.onnx", 3)
    (tmp_path / "net.keras").touch()
    result = plyfleet.run(*command.split(), check=False, env=only(*extras))
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert re.match(rf"error: .*\w is missing; install plyfleet\[{wanted}]", line), line

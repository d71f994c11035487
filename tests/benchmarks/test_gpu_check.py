"""`make gpu-check`, on the CPU."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.needs import needs

BRIEFLY = ["--device=cpu", "--blocks=1", "--filters=4", "--seconds=0.5", "--rounds=1"]
NOT_NEEDED = [
    "ai_edge_litert",
    "keras",
    "numba",
    "posix_ipc",
    "starlette",
    "tensorboard",
    "tensorflow",
]


def check(tmp_path, lacking, *options, site=""):
    blocking = f"import sys\nsys.modules.update(dict.fromkeys({lacking}))\n"
    (tmp_path / "sitecustomize.py").write_text(blocking + site)
    return subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", *BRIEFLY, *options],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )


@pytest.mark.long
def test_it_checks_what_is_installed_and_names_the_rest(tmp_path):
    result = check(tmp_path, [*NOT_NEEDED, "torch"])
    assert result.returncode == 0, result.stdout + result.stderr
    assert "not checked: it lacks torch" in result.stdout
    assert "of the bare runtime's" in result.stdout
    assert result.stdout.endswith("Right on the CPU: onnx. Failed: none.\n")


def test_it_fails_with_nothing_to_check(tmp_path):
    assert check(tmp_path, [*NOT_NEEDED, "torch", "onnx"]).returncode == 1
    assert "plyfleet[serve], which has msgspec" in check(tmp_path, ["msgspec"]).stderr


@pytest.mark.long
def test_it_fails_on_wrong_answers(tmp_path):
    skew = (
        "from onnxruntime import InferenceSession as Session\n"
        "run = Session.run\n"
        "Session.run = lambda *arguments: [output + 0.01 for output in run(*arguments)]\n"
    )
    result = check(tmp_path, [], "--runtimes=onnx", site=skew)
    assert (result.returncode, "FAILED: answers are" in result.stdout) == (1, True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("runtime", "lacking"),
    [
        ("tensorflow", ["onnx", "onnxruntime"]),
        pytest.param(
            "pytorch", NOT_NEEDED, marks=needs(find_spec("torch"), "PyTorch and Gymnasium")
        ),
    ],
)
def test_a_runtime_that_trains_needs_no_other(tmp_path, runtime, lacking):
    result = check(tmp_path, lacking, f"--runtimes={runtime}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "the policy's loss fell" in result.stdout

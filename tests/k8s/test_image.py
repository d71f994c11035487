"""The Dockerfile is not built here. test_pods.py runs its entry point and its compile step."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib

from tests.k8s import image
from tests.k8s.rendering import ROOT

UV = [sys.executable, "-m", "uv"]
CONTEXT = set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))


def test_the_install_command_resolves_from_the_build_context(tmp_path):
    context, environment = tmp_path / "src", tmp_path / "env"
    context.mkdir()
    for name in CONTEXT:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, context / name)
    [install] = [line for line in image.instructions("RUN") if line.startswith("uv ")]
    extras = image.variables(image.instructions("ARG"))["EXTRAS"]
    words = shlex.split(install.replace("/src", str(context)).replace("$EXTRAS", extras))
    words = [word for word in words[1:] if word not in ("--system", "--no-cache")]
    words += ["--only-binary=:all:", "--no-binary=plyfleet"]  # the base image has no compiler
    subprocess.run([*UV, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    result = subprocess.run(
        [*UV, *words, "--dry-run", "--python", environment], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    planned = set(re.findall(r"^ \+ ([\w-]+)", result.stderr, re.MULTILINE))
    assert {"plyfleet", "tensorflow", "onnxruntime", "numba", "uvicorn"} <= planned


def test_the_context_has_all_that_the_wheel_holds_and_the_extras_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert set(project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]) <= CONTEXT
    said = (ROOT / "Dockerfile").read_text() + (ROOT / "docs/kubernetes.md").read_text()
    asked = set(",".join(re.findall(r"EXTRAS=([\w,]+)", said)).split(","))
    assert {"gpu"} <= asked <= project["project"]["optional-dependencies"].keys()

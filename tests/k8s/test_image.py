"""The Dockerfile is not built here. test_pods.py runs its entry point and its compile step."""

import re
import shutil
import subprocess
import sys
import zipfile

from tests.k8s import image
from tests.k8s.rendering import ROOT


def test_the_build_context_makes_a_wheel_with_the_extras_that_are_asked_for(tmp_path):
    context = tmp_path / "src"
    context.mkdir()
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, context / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, context)
    build = [sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "-o", tmp_path, context]
    subprocess.run(build, check=True)
    wheel = zipfile.ZipFile(next(tmp_path.glob("*.whl")))
    [metadata] = [name for name in wheel.namelist() if name.endswith("/METADATA")]
    provided = set(re.findall(r"Provides-Extra: (\w+)", wheel.read(metadata).decode()))

    said = (ROOT / "Dockerfile").read_text() + (ROOT / "docs/kubernetes.md").read_text()
    asked = set(",".join(re.findall(r"EXTRAS=([\w,]+)", said)).split(","))
    assert {"gpu", "onnx"} <= asked <= provided
    [install] = [line for line in image.instructions("RUN") if "pip install" in line]
    assert all((context / name).exists() for name in re.findall(r"/src/(\S+)", install))
    assert {"cli.py", "workers/__init__.py", "broker/__init__.py"} <= set(wheel.namelist())

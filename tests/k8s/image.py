"""What the Dockerfile says of the image."""

import json

from tests.k8s.rendering import ROOT

_LINES = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()


def instructions(word):
    return [line.removeprefix(word).strip() for line in _LINES if line.startswith(f"{word} ")]


def variables(lines):
    return dict(pair.split("=") for line in lines for pair in line.split())


ENVIRONMENT = variables(instructions("ENV"))
[ENTRYPOINT] = map(json.loads, instructions("ENTRYPOINT"))
[USER] = map(int, instructions("USER"))
[WORKDIR] = instructions("WORKDIR")
KERNELS = "/opt/kernels"
[COMPILE] = [line for line in instructions("RUN") if KERNELS in line]

import copy
import json
import os
import random
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from broker import TensorSpec
from broker.wire.signature import Signature
from tests.gateway.conftest import CLASSES
from workers.episode_json import from_document
from workers.gateway.api.sample_requests import sample_requests
from workers.models.sources.opening import open_source
from workers.models.sources.specs import parse_specs


def samples(gateway):
    """(path, model, body) for each sample that runs a model under its own name."""
    return [
        (path, model, example["value"])
        for path, methods in gateway.get("/openapi.json").json()["paths"].items()
        if "{" not in path and "episodes" not in path
        for content in methods.get("post", {}).get("requestBody", {}).get("content", {}).values()
        for model, example in content.get("examples", {}).items()
    ]


def test_each_model_has_a_sample_for_each_route_and_it_works(gateway):
    shown = samples(gateway)
    assert sorted(model for _, model, _ in shown) == sorted(gateway.get("/").json()["models"] * 3)
    for path, model, body in shown:
        response = gateway.post(path, json=body)
        assert response.status_code == 200, response.text
        assert "infer" in path or response.json()[model]["status"] == "success"


def test_a_sample_episode_is_offered_where_it_would_be_taken(transport, fleet, serve):
    specs = [f"{name.lower()}=tests.gateway.models:{name}" for name in CLASSES]
    serve([open_source(spec) for spec in parse_specs(specs, None, None, None, None)])
    for name in CLASSES:
        info = fleet.info(name.lower())
        document = sample_requests(transport, info, 1 << 20)["episodes"]
        assert fleet.push_episode(info.name, from_document(document, info.signature))
    whole = Signature({"x": TensorSpec("float32", (3, 2), whole=True)}, info.outputs)
    assert "episodes" not in sample_requests(transport, replace(info, signature=whole), 1 << 20)
    assert sample_requests(transport, info, max_body=8) == {}


def test_the_page_loads_nothing_from_other_hosts(gateway):
    page = gateway.get("/docs")
    assert page.headers["Content-Security-Policy"].startswith("default-src 'self'")
    files = [gateway.get(f"/{path}") for path in re.findall(r'"(static/[^"]+)"', page.text)]
    assert [file.status_code for file in files] == [200, 200, 200]
    assert not any("://" in file.text for file in [page, *files[1:]])  # the icon names its schema


QUICK = "--phases fuzzing --max-examples 8 --include-path-regex predict|episodes|scale|}/infer"
THOROUGH = "--phases examples,coverage,fuzzing --max-examples 50"


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "effort", [QUICK, pytest.param(THOROUGH, marks=pytest.mark.chaos)], ids=["quick", "thorough"]
)
def test_schemathesis_finds_no_server_error_or_broken_schema(gateway, tmp_path, effort):
    # It also asks for timeouts of next to nothing, to which 504 is the right answer.
    allowed = '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", 504]\n'
    (tmp_path / "schemathesis.toml").write_text(allowed)
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as s; s()", "run"]
    command += [f"{gateway.url}/openapi.json", "--checks", checks, "--seed", "1"]
    command += ["--suppress-health-check", "all", *effort.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def places(value):
    """Every (container, key) in a document."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def test_no_damage_to_a_sample_is_a_server_error(gateway):
    """Schemathesis seldom gets past the first check, and an almost valid request does."""
    odd = [None, True, -1, 0, 2, 0.5, 1e300, 2**63, 2**70, "", "é", "BYTES", "FP64", [], {}, [[]]]
    odd += [[1, [2]], ["a", 1], {"binary_data_size": 0}, json.loads("[" * 300 + "]" * 300)]
    odd += [10**400, "NaN", {"b64": "/wA="}, [0, 2**62]]
    chance, known = random.Random(0), samples(gateway)
    for _ in range(int(os.environ.get("PLYFLEET_TEST_DAMAGES", 400))):
        path, _, body = copy.deepcopy(chance.choice(known))
        container, key = chance.choice(places(body))
        container[key] = chance.choice(odd)
        assert gateway.post(path, json=body).status_code in (200, 400, 424), (path, body)

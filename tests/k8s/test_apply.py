"""`kubectl apply -k` against a real API server, with warnings as errors."""

import pytest

from tests.k8s.api_server import api_server, open_definition
from tests.k8s.rendering import OVERLAYS, ROOT, Overlay
from tests.support.needs import reference_data


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("api")) as kubectl:
        # Not the Prometheus Operator's schemas, which no package has: these check only the names.
        for kind in ("PodMonitor", "PrometheusRule"):
            kubectl.define(open_definition("monitoring.coreos.com", kind))
        yield kubectl


@pytest.fixture(scope="module")
def keda(kubectl):
    for kind in ("scaledobjects", "triggerauthentications"):
        kubectl.define((reference_data() / f"keda-{kind}-crd.yaml").read_text())


def elsewhere(folder, name, namespace, components=()):
    overlay = Overlay(folder, name, components)
    overlay.edit(f"namespace: {name}", f"namespace: {namespace}")
    return overlay


def test_the_base_applies(kubectl):
    assert "statefulset.apps/redis created" in kubectl("apply", "-k", ROOT / "k8s/base")


@pytest.mark.parametrize("name", OVERLAYS)
def test_an_overlay_applies_as_it_is_and_again_without_undoing_a_scale(name, kubectl, tmp_path):
    overlay = Overlay(tmp_path, name)
    kubectl("apply", "-k", overlay.path)
    kubectl("-n", name, "scale", "deployment/worker", "--replicas=3")
    kubectl("apply", "-k", overlay.path)
    assert kubectl("-n", name, "get", "deploy/worker", "-o", "jsonpath={.spec.replicas}") == "3"
    for upload in overlay.path.glob("upload.yaml"):
        kubectl("apply", "-f", upload)


@pytest.mark.parametrize("name", OVERLAYS)
def test_an_overlay_applies_with_gpus_monitoring_and_an_external_redis(name, kubectl, tmp_path):
    overlay = elsewhere(tmp_path, name, f"{name}-more", ["gpu", "monitoring", "external-redis"])
    created = kubectl("apply", "-k", overlay.path)
    assert ("prometheusrule" in created, "redis" in created) == (True, False)


@pytest.mark.parametrize("name", OVERLAYS)
def test_keda_accepts_an_overlay(name, kubectl, keda, tmp_path):
    overlay = elsewhere(tmp_path, name, f"{name}-keda", ["keda"])
    if name == "own-models":
        overlay.add_the_documented_model()
    assert "scaledobject.keda.sh/worker created" in kubectl("apply", "-k", overlay.path)


def test_keda_refuses_an_overlay_that_names_no_streams(kubectl, keda, tmp_path):
    overlay = elsewhere(tmp_path, "tablut", "no-streams", ["keda"])
    overlay.edit("  - path: triggers.yaml\n    target: {kind: ScaledObject}\n", "")
    assert "spec.triggers: Required" in kubectl.attempt("apply", "-k", overlay.path).stderr


def test_a_pod_that_breaks_the_restricted_standard_fails_the_apply(kubectl, tmp_path):
    overlay = elsewhere(tmp_path, "tablut", "careless")
    overlay.edit("capabilities: {drop: [ALL]}", "capabilities: {}", "../../base/role/pod.yaml")
    applied = kubectl.attempt("apply", "-k", overlay.path)
    assert applied.returncode
    assert 'would violate PodSecurity "restricted' in applied.stderr

"""What an API server would accept, and a cluster would then get wrong."""

import functools

import pytest

from broker.wire.keys import DEFAULT_NAMESPACE, Keys
from tests.k8s import image
from tests.k8s.rendering import OVERLAYS, PASSWORD, Overlay


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    @functools.cache
    def render(name, *components):
        return Overlay(tmp_path_factory.mktemp(name), name, components).render()

    return render


@pytest.mark.parametrize("name", OVERLAYS)
def test_nothing_is_built_without_the_secrets(name, tmp_path):
    overlay = Overlay(tmp_path, name)
    (overlay.path / "secrets.env").unlink()
    built = overlay.build()
    assert (built.returncode, built.stdout) == (1, "")
    assert "secrets.env: no such file" in built.stderr


@pytest.mark.parametrize("name", OVERLAYS)
def test_every_pod_is_confined_sized_and_probed(name, rendered):
    fleet = rendered(name)
    for workload in fleet.workloads:
        pod, container = fleet.pod(workload), fleet.container(workload)
        assert pod["enableServiceLinks"] is pod["automountServiceAccountToken"] is False
        assert pod["securityContext"]["runAsUser"] == image.USER
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "memory" in container["resources"]["limits"]
        assert {"livenessProbe", "readinessProbe"} <= container.keys()


def test_the_budgets_cover_serving_and_never_block_a_drain(rendered):
    fleet = rendered("tablut")
    budgets = fleet.all("PodDisruptionBudget")
    assert budgets.keys() == {"worker", "gateway"}
    for name, budget in budgets.items():
        assert fleet.selected(budget["spec"]["selector"]["matchLabels"]) == {name}
        assert budget["spec"]["maxUnavailable"] == 1


def test_the_network_policy_lets_every_role_reach_redis(rendered):
    fleet = rendered("tablut")
    policy = fleet.one("NetworkPolicy")["spec"]
    [rule] = policy["ingress"]
    allowed = [fleet.selected(peer["podSelector"]["matchLabels"]) for peer in rule["from"]]
    assert fleet.selected(policy["podSelector"]["matchLabels"]) == {"redis"}
    assert set().union(*allowed) == fleet.all("Deployment").keys()
    assert rule["ports"] == [{"port": fleet.port("redis", "redis")}]


def test_keda_s_namespace_may_reach_redis(rendered):
    fleet = rendered("tablut", "keda")
    policy = fleet.all("NetworkPolicy")["redis-from-keda"]["spec"]
    [rule] = policy["ingress"]
    assert fleet.selected(policy["podSelector"]["matchLabels"]) == {"redis"}
    assert rule["ports"] == [{"port": fleet.port("redis", "redis")}]
    labels = {"kubernetes.io/metadata.name": "keda"}
    assert rule["from"] == [{"namespaceSelector": {"matchLabels": labels}}]


def test_every_role_can_read_a_game_from_the_models_volume(tmp_path):
    overlay = Overlay(tmp_path, "own-models")
    overlay.edit("components:\n", "components:\n  - ../../components/training\n")
    fleet = overlay.render()
    for role in ("worker", "gateway", "trainer", "selfplay", "arena"):
        mounts = {mount["mountPath"]: mount for mount in fleet.container(role)["volumeMounts"]}
        assert mounts["/models"]["readOnly"]


def test_one_trainer_at_a_time_trains_the_first_model(tmp_path):
    overlay = Overlay(tmp_path, "tablut")
    overlay.set(PLYFLEET_MODEL="second=reversi tablut")
    fleet = overlay.render()
    assert fleet.environment("worker")["PLYFLEET_MODEL"] == "second=reversi tablut"
    for role in ("trainer", "selfplay", "arena"):
        assert fleet.environment(role)["PLYFLEET_MODEL"] == "second=reversi"
    trainer = fleet.workloads["trainer"]["spec"]
    assert (trainer["replicas"], trainer["strategy"]) == (1, {"type": "Recreate"})


def test_a_gpu_rollout_needs_no_spare_gpu(rendered):
    fleet = rendered("tablut", "gpu")
    for name in fleet.workloads:
        container, computes = fleet.container(name), name in ("worker", "trainer")
        assert container["resources"]["limits"].get("nvidia.com/gpu", 0) == computes
        assert container["image"].startswith("plyfleet-gpu") == computes
    assert fleet.workloads["worker"]["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0


@pytest.mark.parametrize("name", [name for name in OVERLAYS if name != "sharded"])
def test_keda_watches_the_length_of_both_streams_from_its_own_namespace(name, rendered):
    fleet = rendered(name, "keda")
    scaler = fleet.one("ScaledObject")["spec"]
    model = fleet.environment("worker")["PLYFLEET_MODEL"].partition("=")[0]
    streams = tuple(trigger["metadata"]["stream"] for trigger in scaler["triggers"])
    assert streams == Keys(DEFAULT_NAMESPACE, model).requests
    for trigger in scaler["triggers"]:
        assert trigger["type"] == "redis-streams"
        assert trigger["metadata"].keys() == {"stream", "streamLength"}
        assert fleet.keda_login(trigger)["address"] == f"redis.{fleet.namespace}.svc:6379"
    assert scaler["minReplicaCount"] == 1
    assert "replicas" not in fleet.workloads[scaler["scaleTargetRef"]["name"]]["spec"]


def test_an_external_redis_replaces_the_fleets_own_for_roles_and_for_keda(tmp_path):
    overlay = Overlay(tmp_path, "tablut", ["keda", "external-redis"])
    overlay.set(PLYFLEET_REDIS="redis://cache.example:6380/0")
    fleet = overlay.render()
    assert not fleet.all("StatefulSet") | fleet.all("NetworkPolicy")
    assert fleet.all("Service").keys() == {"gateway"}
    for role in fleet.workloads:
        assert fleet.environment(role)["PLYFLEET_REDIS"] == "redis://cache.example:6380/0"
    login = fleet.keda_login(fleet.one("ScaledObject")["spec"]["triggers"][0])
    assert (login["address"], login["password"]) == ("cache.example:6380", PASSWORD)

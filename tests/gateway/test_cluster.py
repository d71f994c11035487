"""One model's trouble in a Redis Cluster is not the others'."""

import pytest

from broker import Client
from tests.gateway.conftest import Gateway
from tests.support import doubler
from tests.support.doubler import start_worker
from tests.support.probes import Probes
from tests.support.topologies import Cluster, slot_of
from tests.support.waiting import wait_until

MODELS = ("a", "b", "c")  # one on each shard


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        for node in cluster.start().nodes:  # or Redis itself stops every shard
            node.redis.config_set("cluster-require-full-coverage", "no")
        yield cluster


def test_while_a_slot_moves_or_a_shard_is_down_the_other_models_are_served(cluster, plyfleet):
    def assert_served(gateway, models):
        for model in models:
            assert gateway.infer(model).ok
            assert gateway.get(f"/v2/models/{model}/ready").ok
            assert gateway.post(f"/predict?model={model}", json={"x": [1] * 4}).ok
        for path in ("/", "/v2/health/ready", "/openapi.json", "/dashboard/fleet"):
            assert gateway.get(path).ok

    def is_ready(model):
        return gateway.get(f"/v2/models/{model}/ready").ok

    start_worker(plyfleet, cluster.url, *MODELS)
    probes = Probes()
    gateway = Gateway(plyfleet, cluster.url, "--timeout", 60, *probes.flags)
    wait_until(lambda: all(map(is_ready, MODELS)))

    homes = {model: cluster.home(slot_of(model)) for model in MODELS}
    listing = cluster.home(slot_of("plyfleet:models"))
    [lost] = [model for model in MODELS if homes[model] is listing]
    moved, other = (model for model in MODELS if model != lost)
    pause = lambda: assert_served(gateway, [lost, other])  # noqa: E731
    cluster.move(slot_of(moved), homes[moved], homes[other], pause)
    wait_until(lambda: is_ready(moved))

    with listing.frozen():
        wait_until(lambda: not is_ready(lost))
        assert gateway.infer(lost).status_code == 503
        assert_served(gateway, [moved, other])
        assert [probes.value("workers", model=m) for m in (lost, moved, other)] == [None, 1, 1]
        assert probes.value("redis_up") == 0
        listing.kill()
    results = gateway.post("/predict", json={"x": [1] * 4}).json()
    assert {m: results[m].get("code") for m in MODELS} == {
        lost: "unavailable",
        moved: None,
        other: None,
    }
    shown = {model["name"]: model for model in gateway.get("/dashboard/fleet").json()["models"]}
    assert "Redis" in shown[lost]["problems"][0]
    assert shown[other]["workers"]
    assert gateway.infer("unlisted").status_code == 503
    assert_served(Gateway(plyfleet, cluster.url, "--timeout", 60), [moved, other])


@pytest.mark.long
def test_a_model_of_several_shards_is_served_until_the_last_is_down(cluster, plyfleet):
    def heard(gateway):
        """Its metadata is looked up afresh."""
        return gateway.get("/v2/models/a").ok

    model = f"--model=a={doubler.__file__}:Doubler"
    plyfleet.start("worker", "--redis", cluster.url, model, "--shards", 3).wait_for("serving")
    gateway = Gateway(plyfleet, cluster.url, "--timeout", 60)
    with Client(cluster.url) as fleet:
        wait_until(lambda: len(fleet.info("a").shards) == 3)
    assert heard(gateway)
    assert all(gateway.infer("a").ok for _ in range(6))
    first = cluster.home(slot_of("a"))
    first.kill()
    assert heard(gateway)
    assert all(gateway.infer("a").ok for _ in range(6))
    for node in cluster.nodes:
        node.kill()
    wait_until(lambda: not heard(gateway))
    assert gateway.infer("a").status_code == 503
    wait_until(lambda: not gateway.get("/v2/health/ready").ok)

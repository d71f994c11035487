"""Each overlay's containers, run as node.py describes."""

import json
import re
from urllib.parse import quote

import numpy as np
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from broker import Client
from broker.wire.keys import WORKER_GROUP
from tests.k8s.node import Node, eventually, http
from tests.k8s.rendering import PASSWORD, TOKEN, Overlay
from tests.models.builders import scaling_onnx
from tests.support.waiting import wait_until

# The manual's model, which here also waits for as long as the file `hold` is beside it.
WORDS = """
import os, time
from workers import Model, TensorSpec

class Words(Model):
    inputs = {"text": TensorSpec("str")}
    outputs = {"count": TensorSpec("int32")}

    def predict(self, batch):
        while os.path.exists("/models/hold"):
            time.sleep(0.02)
        return {"count": [len(text.split()) for text in batch["text"]]}
"""


def predict(node, token=TOKEN, **fields):
    url = f"http://{node.services['gateway:8000']}/predict"
    return http.post(url, json=fields, headers={"Authorization": f"Bearer {token}"}, timeout=60)


def series(pods):
    """{name: its labels' names}, over all that the pods export."""
    found = {}
    for pod in pods:
        for family in text_string_to_metric_families(pod.get("/metrics").text):
            for sample in family.samples:
                found.setdefault(sample.name, set()).update(sample.labels)
    return found


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_tablut_fleet_learns_and_exports_what_the_alerts_name(tmp_path):
    overlay = Overlay(tmp_path, "tablut", ["monitoring"])
    overlay.set(PLYFLEET_EPISODES_PER_ROUND=2, PLYFLEET_STEPS=1, PLYFLEET_BATCH_SIZE=8)
    overlay.set(PLYFLEET_SIMULATIONS=2, PLYFLEET_GAMES_AT_ONCE=2, PLYFLEET_PUBLISH_SECONDS=5)
    fleet = overlay.render()
    fleet.container("selfplay")["env"].append({"name": "NUMBA_DEBUG_CACHE", "value": "1"})
    with Node(fleet, tmp_path) as node:
        node.compile_kernels()
        pods = {name: node.start(name) for name in fleet.workloads}  # Redis last, as may happen
        for pod in pods.values():
            pod.wait_until_ready()

        def version():
            answer = predict(node, board=np.zeros((4, 9, 9), int).tolist()).json()
            return answer.get("tablut", {}).get("version")

        eventually(version, "a trained version to be served")
        assert (pods["trainer"].volume("data") / "tablut/checkpoint.safetensors").exists()

        monitor = fleet.one("PodMonitor")["spec"]
        scraped = [pods[name] for name in fleet.selected(monitor["selector"]["matchLabels"])]
        assert {pod.name for pod in scraped} == fleet.all("Deployment").keys()
        [endpoint] = monitor["podMetricsEndpoints"]
        assert all(pod.get(endpoint["path"], endpoint["port"]).ok for pod in scraped)
        eventually(lambda: "plyfleet_elo" in series([pods["arena"]]), "a rating")
        exported = series(scraped)
        for group in fleet.one("PrometheusRule")["spec"]["groups"]:
            for rule in group["rules"]:
                for name, filters in re.findall(r"(plyfleet_\w+)(\{.*?\})?", rule["expr"]):
                    assert name in exported, rule["alert"]
                    labels = set(re.findall(r"(\w+)[=!]", filters))
                    labels |= set(re.findall(r"\b(model|le)[,)]", rule["expr"]))
                    assert labels <= exported[name], (rule["alert"], name)

        assert "tablut" in pods["gateway"].exec("plyfleet", "status", "--window=0.1").stdout
        for name in ("selfplay", "arena", "gateway", "trainer", "worker"):
            assert pods[name].delete() == 0
            events = re.sub(r"(?m)^\[cache\] .*\n", "", pods[name].log).splitlines()
            assert events
            assert all(map(json.loads, events))
        assert (pods["arena"].volume("data") / "tablut/ratings.json").exists()
        kernels = set(re.findall(r"\[cache\] data (\w+)", pods["selfplay"].log))
        assert kernels == {"loaded"}, "the actor compiled what the image should hold"


def test_own_models_are_served_and_keda_sees_their_backlog(tmp_path):
    overlay = Overlay(tmp_path, "own-models", ["keda"])
    overlay.add_the_documented_model()
    fleet = overlay.render()
    with Node(fleet, tmp_path) as node:
        models = node.volume("models")
        scaling_onnx(models / "net.onnx", 2)
        (models / "words.py").write_text(WORDS)
        pods = {name: node.start(name) for name in fleet.workloads}
        for pod in pods.values():
            pod.wait_until_ready()
        eventually(lambda: predict(node, model="net", x=[1, 2, 3]).ok, "the gateway to see net")
        assert predict(node, model="net", x=[1, 2, 3]).json()["net"]["predictions"]["y"] == [
            2,
            4,
            6,
        ]
        assert predict(node, "wrong", model="net", x=[1, 2, 3]).status_code == 401

        script = "id -u; for f in / /models /usr /opt/kernels /tmp; do [ ! -w $f ] || echo $f; done"
        assert pods["worker"].exec("sh", "-c", script).stdout.split() == ["10001", "/tmp"]

        # KEDA's part: log in as the TriggerAuthentication says, and take each stream's XLEN.
        triggers = fleet.one("ScaledObject")["spec"]["triggers"]
        [login] = {tuple(fleet.keda_login(trigger).items()) for trigger in triggers}
        url = f"redis://{node.services[dict(login)['address']]}"
        keda = redis.Redis.from_url(url, password=dict(login)["password"], protocol=2)
        watched = [x["metadata"] for x in triggers if "{words}" in x["metadata"]["stream"]]
        targets = [int(each["streamLength"]) for each in watched]

        def lengths():
            return [keda.xlen(each["stream"]) for each in watched]

        with (
            keda,
            Client(url.replace("//", f"//:{quote(PASSWORD, safe='')}@"), timeout=240) as client,
        ):
            (models / "hold").touch()
            calls = [
                client.submit("words", "a b c", priority=priority)
                for priority, target in zip(("normal", "low"), targets, strict=True)
                for _ in range(2 * target)
            ]
            wait_until(lambda: lengths() == [2 * target for target in targets], what="a backlog")
            (models / "hold").unlink()
            assert {int(call.result()["count"]) for call in calls} == {3}
            assert lengths() == [0, 0]

            (models / "hold").touch()
            orphan = client.submit("words", "a b")
            wait_until(lambda: keda.xpending(watched[0]["stream"], WORKER_GROUP)["pending"])
            pods["worker"].kill()
            eventually(lambda: not client.models()["words"].workers, "the worker to lapse")
            assert lengths() == [1, 0]
            (models / "hold").unlink()
            node.start("worker")
            assert (orphan.result()["count"], lengths()) == (2, [0, 0])


def test_redis_needs_its_password_evicts_nothing_and_outlives_its_pod(tmp_path):
    with Node(Overlay(tmp_path, "tablut").render(), tmp_path) as node:
        pod = node.start("redis").wait_until_ready()
        url = f"redis://{node.services['redis:6379']}"
        with redis.Redis.from_url(url) as stranger, pytest.raises(redis.AuthenticationError):
            stranger.get("kept")
        with redis.Redis.from_url(url, password=PASSWORD, protocol=2) as server:
            assert server.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
            cap = int(server.config_get("maxmemory")["maxmemory"])
            assert server.config_get("maxmemory-clients") == {"maxmemory-clients": str(2 * cap)}
            assert f"{4 * cap >> 30}Gi" == pod.container["resources"]["limits"]["memory"]
            server.set("kept", "yes")
        assert pod.delete() == 0
        node.start("redis").wait_until_ready()
        with redis.Redis.from_url(url, password=PASSWORD) as server:
            assert server.get("kept") == b"yes"


def test_redis_does_not_start_with_an_empty_password(tmp_path):
    overlay = Overlay(tmp_path, "tablut")
    overlay.write_secrets("")
    with Node(overlay.render(), tmp_path) as node:
        pod = node.start("redis")
        assert pod.wait() != 0
        assert "redis-password is empty" in pod.log

"""The sharded overlay's servers, each at an address on loopback, and the script that joins them."""

import os
import re
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from broker import Client
from tests.k8s.node import eventually, http
from tests.k8s.rendering import PASSWORD, Overlay
from tests.support.needs import need, on_linux
from tests.support.processes import Process
from tests.support.servers import free_port
from tests.support.topologies import cluster_port

HELD = """
import os, time
from workers import Model, TensorSpec

class Held(Model):
    inputs = outputs = {"x": TensorSpec("float32")}

    def predict(self, batch):
        while os.path.exists("hold"):
            time.sleep(0.02)
        return batch
"""


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    return Overlay(tmp_path_factory.mktemp("sharded"), "sharded", ["keda"]).render()


class Pods(ExitStack):
    """Containers as plain processes. A script stands in for the cluster's DNS."""

    def __init__(self, manifests, folder):
        super().__init__()
        self._manifests, self._folder, self.port = manifests, folder, cluster_port()
        self.servers, self.addresses = [], []
        (folder / "hosts").touch()
        (folder / "getent").write_text(f'#!/bin/sh\ngrep " $2$" {folder}/hosts\n')
        (folder / "getent").chmod(0o755)

    def start(self, workload, name, ip="127.0.0.1", **variables):
        container, own = self._manifests.container(workload), self._folder / name
        own.mkdir(exist_ok=True)
        changes = {"0.0.0.0": ip, "$(POD_IP)": ip, "6379": self.port, "/data": own, "/tmp": own}
        pattern = "|".join(map(re.escape, changes))
        words = container["command"] + container.get("args", [])
        words = [re.sub(pattern, lambda found: str(changes[found[0]]), word) for word in words]
        path = f"{self._folder}:{Path(need('redis-cli')).parent}:{os.defpath}"
        environment = self._manifests.environment(workload) | variables | {"PATH": path}
        process = Process(words, own / "log", env=environment)
        self.callback(process.kill)
        return process

    def start_servers(self, first_host):
        """Each keeps its volume, and gets a new address."""
        for server in self.servers:
            server.kill()
        spec = self._manifests.workloads["redis"]["spec"]
        self.addresses = [f"127.0.0.{first_host + n}" for n in range(spec["replicas"])]
        pods = {f"redis-{n}": ip for n, ip in enumerate(self.addresses)}
        self.servers = [self.start("redis", name, ip) for name, ip in pods.items()]
        hosts = (f"{ip} {name}.{spec['serviceName']}\n" for name, ip in pods.items())
        (self._folder / "hosts").write_text("".join(hosts))

    def are_joined(self):
        with suppress(redis.RedisError):
            for ip in self.addresses:
                with redis.Redis(ip, self.port, password=PASSWORD, protocol=2) as server:
                    slots = server.execute_command("CLUSTER", "SLOTS")
                    listed = {node[0].decode() for each in slots for node in each[2:]}
                    if listed != set(self.addresses):
                        return False
            return (self._folder / "join/whole").exists()
        return False


def test_the_overlay_has_a_primary_and_a_replica_for_each_shard(manifests):
    servers = manifests.workloads["redis"]["spec"]["replicas"]
    assert int(manifests.environment("redis-join")["SERVERS"]) == servers
    assert 2 * int(manifests.environment("worker")["PLYFLEET_SHARDS"]) == servers
    [rule] = manifests.all("NetworkPolicy")["redis-peers"]["spec"]["ingress"]
    ports = {manifests.port("redis", name) for name in ("redis", "bus")}
    assert {port["port"] for port in rule["ports"]} == ports
    assert manifests.selected(rule["from"][0]["podSelector"]["matchLabels"]) == {"redis"}
    service = manifests.all("Service")["gateway-metrics"]["spec"]
    assert manifests.selected(service["selector"]) == {"gateway"}
    url = f"http://gateway-metrics.{manifests.namespace}.svc:{service['ports'][0]['port']}/metrics"
    triggers = manifests.one("ScaledObject")["spec"]["triggers"]
    assert {trigger["metadata"]["url"] for trigger in triggers} == {url}


@on_linux
@pytest.mark.long
def test_the_cluster_forms_and_mends_itself_and_keda_sees_all_shards(manifests, tmp_path, plyfleet):
    def read_by_keda():
        text = http.get(f"http://127.0.0.1:{metrics_port}/metrics", timeout=30).text
        values = {
            f"{s.name}{{{','.join(f'{k}={v!r}' for k, v in sorted(s.labels.items()))}}}": s.value
            for family in text_string_to_metric_families(text)
            for s in family.samples
        }
        triggers = manifests.one("ScaledObject")["spec"]["triggers"]
        return [values.get(t["metadata"]["valueLocation"].replace('"', "'")) for t in triggers]

    with Pods(manifests, tmp_path) as pods:
        join = pods.start("redis-join", "join", PERIOD="0.5")
        pods.start_servers(10)
        eventually(pods.are_joined, "the Cluster to form")
        pods.start_servers(30)
        eventually(pods.are_joined, "the servers to find each other again")
        assert join.stop() == 0

        url, metrics_port = f"redis+cluster://{pods.addresses[-1]}:{pods.port}", free_port()
        own = {"PLYFLEET_REDIS": url, "PLYFLEET_REDIS_PASSWORD": PASSWORD}
        own["PLYFLEET_SHARDS"] = manifests.environment("worker")["PLYFLEET_SHARDS"]
        (tmp_path / "held.py").write_text(HELD)
        ports = ("--port=0", f"--metrics-port={metrics_port}")
        gateway = plyfleet.start("gateway", *ports, env=os.environ | own)
        worker = plyfleet.start("worker", "--model=tablut=held.py:Held", env=os.environ | own)
        worker.wait_for("using shards")
        gateway.wait_for("http://127.0.0.1")
        login = f"//:{quote(PASSWORD, safe='')}@"
        with Client(url.replace("//", login), timeout=120, merge=False) as fleet:

            def backlogs():
                return [shard.backlog for shard in fleet.info("tablut").shards]

            eventually(lambda: read_by_keda() == [0, 0], "the gateway to see the model")
            (tmp_path / "hold").touch()
            calls = [fleet.submit("tablut", 1.0, priority=p) for p in ["normal"] * 8 + ["low"] * 12]
            eventually(lambda: read_by_keda() == [8, 12], "KEDA's metrics to show the backlog")
            assert all(sum(backlog) for backlog in backlogs())
            assert len(backlogs()) == 4
            (tmp_path / "hold").unlink()
            assert [call.result()["x"] for call in calls] == [1] * 20
        assert read_by_keda() == [0, 0]

"""Real gateway processes. Tests that leave the fleet as it was share one, with all the models."""

import os
import re

import pytest
import requests

from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.gateway.models import Wild
from tests.gateway.players import CONNECT_FOUR, players
from tests.support.processes import Commands
from tests.support.servers import Server
from tests.support.serving import FactorySource, Scale, ThreadWorker, manifest_of
from workers.models.sources.opening import open_source
from workers.models.sources.specs import parse_specs

CLASSES = ("Echo", "Mirror", "Player", "Running", "Shout")


class Gateway:
    def __init__(self, commands, redis_url, *arguments, token="", **popen):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PLYFLEET_")}
        self.redis_url = redis_url
        self.process = commands.start(
            *("gateway", "--redis", redis_url, "--port", 0, *arguments),
            env=environment | {"PLYFLEET_TOKEN": token},
            **popen,
        ).wait_for("/docs")
        self.port = int(re.search(r":(\d+)/docs", self.process.log)[1])
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        found = re.search(r"gRPC on (\S+)", self.process.log)
        self.grpc_address = found and found[1]

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, timeout=60, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def infer(self, model="scale", **more):
        tensor = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}
        return self.post(f"/v2/models/{model}/infer", json={"inputs": [tensor], **more})


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """Its limit is 1 MiB. Version 0 of `scale` multiplies by 1, and `triple` by 3."""
    folder = tmp_path_factory.mktemp("gateway")
    specs = [f"{name.lower()}=tests.gateway.models:{name}" for name in CLASSES]
    sources = [open_source(spec) for spec in parse_specs(specs, None, None, None, None)]
    sources += [FactorySource("scale", Scale), FactorySource("wild", Wild)]
    commands = Commands(folder)
    with Server(folder / "redis") as server, Transport(server.url) as transport:
        worker = ThreadWorker(transport, sources)
        try:
            Registry(transport, "scale").publish(manifest_of(Scale()), b"3", label="triple")
            options = ("--max-message-mb", 1, "--timeout", 30, "--grpc-port", 0)
            gateway = Gateway(commands, server.url, *options)
            yield gateway
            assert "Traceback" not in gateway.process.log
        finally:
            commands.close()
            worker.stop()


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    """A gateway to `scale` and the `players`. Version 1 of `tictactoe` is version 0's opposite."""
    folder, sources = tmp_path_factory.mktemp("games"), players()
    commands = Commands(folder)
    with Server(folder / "redis") as server, Transport(server.url) as transport:
        worker = ThreadWorker(transport, [*sources, FactorySource("scale", Scale)])
        try:
            notes = {"steps": 40, "losses": {"policy": 1.25}}
            registry = Registry(transport, "tictactoe")
            registry.publish(sources[0].manifest, b"-1", label="contrary", notes=notes)
            registry.promote(0)
            own = ("--game", CONNECT_FOUR, "--game", "tests.gateway.players:Countdown")
            own += tuple(f"--game=tests.support.games:{g}" for g in ("Pig", "NimForThree", "Darts"))
            gateway = Gateway(commands, server.url, *own, "--timeout", 60)
            yield gateway
            assert "Traceback" not in gateway.process.log
        finally:
            commands.close()
            worker.stop()


@pytest.fixture
def start_gateway(plyfleet, server):
    return lambda *arguments, **options: Gateway(plyfleet, server.url, *arguments, **options)

"""Each state of the fleet has its status code. The long --timeout shows that none waits for it."""

import errno
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from broker import ModelError
from broker.registry.directory import Limits
from cli import app
from tests.support.serving import FactorySource, Scale
from tests.support.waiting import wait_until
from workers.process import monitor

ROW = {"x": [1, 2, 3, 4]}


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture
def held(pool, serve):  # so that it lets go before they wait for it
    """A model that stays in `predict` until `held.release` is set."""

    class Held(Scale):
        entered, release = threading.Event(), threading.Event()

        def predict(self, batch):
            self.entered.set()
            self.release.wait(60)
            return super().predict(batch)

    yield Held
    Held.release.set()


def assert_unavailable(response, cause):
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert cause in response.text


def test_503_while_loading_failed_or_without_a_worker(start_gateway, serve, pool, held):
    class Slow(Scale):
        def setup(self):
            held.entered.set()
            held.release.wait(60)

    class Broken(Scale):
        def setup(self):
            raise ModelError("no weights here")

    gateway = start_gateway("--timeout", 600)
    assert_unavailable(gateway.post("/predict", json=ROW), "no models yet")
    starting = pool.submit(serve, "scale", Slow)
    assert held.entered.wait(60)
    wait_until(lambda: "still loading" in gateway.infer().text)
    assert_unavailable(gateway.get("/v2/models/scale/ready"), "still loading")
    assert_unavailable(gateway.post("/predict", json=ROW), "still loading")
    held.release.set()
    worker = starting.result()
    wait_until(lambda: gateway.infer().ok)

    serve([FactorySource("broken", Broken), FactorySource("other", Scale)])
    wait_until(lambda: "failed to load" in gateway.infer("broken").text)
    assert_unavailable(gateway.infer("broken"), "no weights here")
    results = gateway.post("/predict", json=ROW).json()
    assert [results[name]["status"] for name in ("scale", "broken")] == ["success", "failed"]
    assert gateway.get("/v2/health/ready").ok
    assert "no weights here" in gateway.get("/openapi.json").text

    worker.stop()
    wait_until(lambda: not gateway.get("/v2/models/scale/ready").ok)
    assert_unavailable(gateway.infer(), "no worker is serving 'scale'")
    assert gateway.get("/v2/models/scale").ok
    assert gateway.get("/v2/models/stats").json()["model_stats"]
    serve("stats")
    assert gateway.get("/v2/models/stats").json()["name"] == "stats"


def test_504_then_429_then_a_drain(start_gateway, serve, fleet, pool, held):
    serve("scale", held, limits=Limits(max_backlog=3, max_episode_backlog=1))
    gateway = start_gateway("--timeout", 60)
    waiting = pool.submit(gateway.infer)
    assert held.entered.wait(60)
    assert gateway.infer(parameters={"timeout": 100_000}).status_code == 504
    assert gateway.post("/predict?timeout=0.1", json=ROW).status_code == 504
    assert fleet.info("scale").backlog == 3
    for response in (gateway.infer(), gateway.post("/predict", json=ROW)):
        assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
    game = {"observations": [ROW["x"]], "actions": [0], "returns": [1]}
    assert [gateway.post("/episodes/scale", json=game).status_code for _ in "ab"] == [202, 429]

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", gateway.port)) != 0

    gateway.process.signal(signal.SIGTERM)
    wait_until(refuses_connections)
    held.release.set()
    assert waiting.result().status_code == 200
    assert gateway.process.wait() == 0
    assert "POST" not in gateway.process.log


def test_it_outlives_redis(start_gateway, server, serve):
    server.kill()
    gateway = start_gateway("--timeout", 600)
    assert gateway.get("/v2/health/live").ok
    assert_unavailable(gateway.get("/v2/health/ready"), "false")
    assert_unavailable(gateway.infer(), "unavailable")
    server.start()
    serve()
    wait_until(lambda: gateway.infer().ok)
    with server.frozen():
        wait_until(lambda: not gateway.get("/v2/health/ready").ok)
        assert_unavailable(gateway.infer(), "unavailable")
    server.restart()
    wait_until(lambda: gateway.infer().ok)
    gateway.process.signal(signal.SIGINT)
    assert gateway.process.wait() == 0


def test_the_token_and_cors(start_gateway, serve):
    serve()
    site = "https://games.example"
    origins = f"https://other.example, {site}/"
    gateway = start_gateway("--allowed-origins", origins, "--access-log", token="s3cret\n")
    for path in ("/v2/health/live", "/v2/health/ready", "/docs", "/static/api.js"):
        assert gateway.get(path).ok
    for path in ("/", "/openapi.json", "/v2/models/scale", "/nowhere"):
        assert gateway.get(path).headers["WWW-Authenticate"] == "Bearer"
    for given, status in [
        ("Bearer s3cret", 200),
        ("Bearer s3cre", 401),
        ("Basic s3cret", 401),
        ("Bearer é", 401),
    ]:
        response = gateway.post(
            "/predict", json=ROW, headers={"Authorization": given, "Origin": site}
        )
        assert response.status_code == status
        assert response.headers["Access-Control-Allow-Origin"] == site
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    for origin, allowed in ((site, site), ("https://stranger.example", None)):
        preflight = gateway.request("OPTIONS", "/predict", headers=asking | {"Origin": origin})
        assert preflight.headers.get("Access-Control-Allow-Origin") == allowed
    assert gateway.process.stop() == 0
    assert "POST /predict" in gateway.process.log
    assert "s3cret" not in gateway.process.log


def test_addresses_that_it_will_not_or_cannot_use(server, monkeypatch):
    def taken(*_, **__):  # so that an address that is allowed shows itself without being opened
        raise OSError(errno.EADDRINUSE, "taken")

    def refusal(*arguments):
        result = CliRunner().invoke(app, ["gateway", "--host", "0.0.0.0", *arguments])
        assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
        return result.stderr

    monkeypatch.setattr(socket, "create_server", taken)
    monkeypatch.setattr(monitor, "stop_on_signals", threading.Event)
    assert "set PLYFLEET_TOKEN" in refusal()
    assert "already in use" in refusal("--no-auth")
    monkeypatch.setenv("PLYFLEET_TOKEN", "s3cret")
    assert "already in use" in refusal()

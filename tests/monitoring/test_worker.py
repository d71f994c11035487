import json
import signal
import time
from pathlib import Path

import pytest

from broker import Client, ModelError
from broker.registry.store import Registry
from tests.support.probes import Probes
from tests.support.serving import Scale, manifest_of
from tests.support.waiting import wait_until
from workers.report.observer import Observer

HERE = Path(__file__).parent
GATED = f"gated={HERE}/gated.py:Gated"
LIMIT = 2


def test_a_worker_is_ready_once_every_model_is_warm_and_outlives_redis(plyfleet, server, tmp_path):
    (tmp_path / "slow-load").touch()
    probes, quick = Probes(), f"quick={HERE}/gated.py:Uniform"
    models = ("--model", GATED, "--model", quick)
    worker = plyfleet.start("worker", *models, *probes.flags, "--hang-seconds", LIMIT)
    worker.wait_for("quick: serving")
    time.sleep(1.5 * LIMIT)
    assert probes.get("/healthz") == (200, "ok\n")
    assert probes.get("/readyz") == (503, "gated: loading\n")
    assert [probes.value("serving", model=name) for name in ("gated", "quick")] == [0, 1]
    (tmp_path / "slow-load").unlink()
    probes.wait_for("/readyz")

    server.kill()
    time.sleep(1.5 * LIMIT)
    assert probes.get("/healthz")[0] == probes.get("/readyz")[0] == 200
    assert (probes.value("redis_up"), probes.value("backlog_requests")) == (0, None)
    assert probes.get("/")[0] == 404
    assert worker.stop() == 0
    assert "no progress" not in worker.log


def test_a_predict_that_never_returns_fails_liveness(plyfleet, fleet, transport, tmp_path):
    probes = Probes()
    worker = plyfleet.start("worker", "--model", GATED, *probes.flags, "--hang-seconds", LIMIT)
    probes.wait_for("/readyz")
    for recovers in (True, False):
        (tmp_path / "stuck").touch()
        held = fleet.submit("gated", [1], timeout=120)
        probes.wait_for("/healthz", 503, "the serving of gated has made no progress for over 2 s")
        if recovers:
            (tmp_path / "stuck").unlink()
            assert held.result()["x"] == 1
            probes.wait_for("/healthz")
    waiting = fleet.submit("gated", [2], timeout=120)
    wait_until(lambda: probes.value("backlog_requests") == 2)
    wait_until(lambda: probes.value("workers") == 0)
    assert probes.get("/readyz")[0] == 503
    assert probes.value("live") == probes.value("serving") == 0
    assert "has hung: the serving of gated" in Observer(transport, 0).look("gated").problems[0]
    assert "in wait_while" in worker.log
    assert worker.stop() == 1

    (tmp_path / "stuck").unlink()
    plyfleet.start("worker", "--model", GATED)
    assert (held.result()["x"], waiting.result()["x"]) == (1, 2)


def test_a_draining_worker_is_alive_and_not_ready(plyfleet, fleet, tmp_path):
    probes = Probes()
    worker = plyfleet.start("worker", "--model", GATED, *probes.flags)
    probes.wait_for("/readyz")
    (tmp_path / "stuck").touch()
    held = fleet.submit("gated", [1])
    wait_until((tmp_path / "stuck-reached").exists)
    worker.signal(signal.SIGTERM)
    probes.wait_for("/readyz", 503, "stopping")
    assert probes.get("/healthz")[0] == 200
    (tmp_path / "stuck").unlink()
    assert (held.result()["x"], worker.wait()) == (1, 0)


def test_a_worker_s_metrics_count_what_it_did(plyfleet, fleet):
    probes = Probes()
    worker = plyfleet.start("worker", "--model", GATED, *probes.flags)
    probes.wait_for("/readyz")
    assert probes.value("errors_total", code="model_error") == 0
    for rows in (1, 3, 20):
        fleet.predict("gated", [[1]] * rows)
    with pytest.raises(ModelError):
        fleet.predict("gated", [-1])

    def value(name, **labels):
        return probes.value(name, model="gated", **labels)

    assert (value("requests_total"), value("rows_total")) == (4, 25)
    assert [value("errors_total", code=code) for code in ("model_error", "timeout")] == [1, 0]
    bounds = ("1.0", "2.0", "4.0", "16.0", "32.0", "+Inf")
    assert [value("batch_rows_bucket", le=bound) for bound in bounds] == [2, 2, 3, 3, 4, 4]
    for name in ("queue_wait_seconds", "model_time_seconds"):
        assert value(f"{name}_count") == value(f"{name}_bucket", le="50.0") == 4
        assert value(f"{name}_sum") > 0
    assert (value("backlog_requests"), value("workers"), value("served_version")) == (0, 1, 0)
    assert probes.value("build_info", role="worker") == 1
    assert 'below "zero"  [2J' in worker.log


def test_swaps_and_latency_reach_the_heartbeat_and_the_rates(serve, fleet, transport):
    class Slow(Scale):
        def predict(self, batch):
            time.sleep(0.03)
            return super().predict(batch)

    serve(factory=Slow)
    Registry(transport, "scale").publish(manifest_of(Scale()), b"2")
    wait_until(lambda: fleet.predict("scale", [1, 2, 3, 4]).version == 1)
    wait_until(lambda: fleet.info("scale").workers[0].stats["swaps"] == 1)
    rates = wait_until(lambda: (r := Observer(transport, 0).look("scale").rates).model_time and r)
    [own] = rates.workers.values()
    assert own.model_time == rates.model_time
    assert min(own.model_time.mean, own.model_time.p50) >= 0.03
    assert own.queue_wait is not None


def test_json_logs_hold_all_events_and_no_chatter(plyfleet, server, tmp_path, monkeypatch):
    # A stand-in that starts as TensorFlow does, in a thousandth of the time.
    chatter = b"I0000 00:00:1798188229.154915 15748 cpu_feature_guard.cc:227] This binary\n"
    (tmp_path / "tensorflow.py").write_text(f"import os\nos.write(2, {chatter!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    model = f"noisy={HERE}/gated.py:Noisy"
    worker = plyfleet.start("worker", "--model", model, "--log-format=json", "--log-level=warning")
    with Client(server.url, timeout=60) as fleet, pytest.raises(ModelError):
        fleet.predict("noisy", [-1])
    assert worker.stop() == 0
    warning, library, thread, error = map(json.loads, worker.log.splitlines())
    assert "UserWarning: an old way\nof doing it" in warning["message"]
    assert library.items() >= {"level": "warning", "logger": "library"}.items()
    assert "ZeroDivisionError" in thread["exception"]
    assert 'below "zero" \x1b[2J' in error["message"]
    assert error["time"].endswith("+00:00")


def test_a_port_that_is_taken_is_one_json_error(plyfleet, server):
    flags = ("--metrics-port", server.port, "--log-format", "json")
    result = plyfleet.run("worker", "--model", GATED, *flags, check=False)
    event = json.loads(result.stderr)
    assert (result.returncode, event["level"]) == (1, "critical")
    assert f"cannot listen on 127.0.0.1 port {server.port}" in event["message"]

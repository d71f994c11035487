import json
import os
import re
import secrets
import socket
from pathlib import Path

import numpy as np
import posix_ipc
import pytest

from broker import Client, Episode
from broker.connection.addresses import recorded_url
from tests.gateway.conftest import Gateway
from tests.monitoring.gated import Uniform
from tests.support.probes import Probes
from tests.support.waiting import wait_until

HERE = Path(__file__).parent
LIMIT = 2
HASTY = ("--hang-seconds", LIMIT)


def documented(probes):
    """Whether the manual names every metric that is exported."""
    page = (HERE.parents[1] / "docs/monitoring.md").read_text()
    names = re.findall(r"^# TYPE (plyfleet_\w+)", probes.get("/metrics")[1], re.MULTILINE)
    return [name for name in names if f"`{name}`" not in page] == []


def test_the_gateway_tells_of_requests_that_wait_with_no_worker(plyfleet, server, serve, transport):
    serve().stop()
    server.redis.xadd(transport.keys("scale").requests[1], {"body": b"waiting"})
    server.redis.sadd("plyfleet:models", "damaged")
    server.redis.hset(transport.keys("damaged").info, "signature", "{")
    server.redis.save()
    server.kill()
    probes = Probes()
    gateway = Gateway(plyfleet, server.url, *probes.flags, "--log-format=json", "--access-log")
    assert (probes.get("/healthz")[0], probes.get("/readyz")[0]) == (200, 503)
    server.start()
    probes.wait_for("/readyz")

    assert gateway.infer().status_code == 503
    assert probes.value("gateway_responses_total", status="503") == 1
    assert probes.value("backlog_requests", model="scale") == 1
    assert probes.value("workers", model="scale") == probes.value("workers", model="damaged") == 0
    assert documented(probes)
    with server.frozen():
        assert probes.value("redis_up") == 0
        assert probes.get("/healthz")[0] == probes.get("/readyz")[0] == 200
    assert gateway.process.stop() == 0
    events = map(json.loads, gateway.process.log.splitlines())
    assert any("503" in event["message"] for event in events if event["logger"] == "uvicorn.access")


def test_a_blocked_event_loop_fails_the_gateway_s_liveness(plyfleet, server, tmp_path, monkeypatch):
    # Logging a request opens a FIFO, which blocks the loop as a full pipe would.
    (tmp_path / "sitecustomize.py").write_text(
        "import logging\nlogging.getLogger('uvicorn.access').addFilter(lambda _: open('fifo'))"
    )
    os.mkfifo(tmp_path / "fifo")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    probes = Probes()
    gateway = Gateway(plyfleet, server.url, *probes.flags, *HASTY, "--timeout=0.1", "--access-log")
    probes.wait_for("/readyz")
    with socket.create_connection(("127.0.0.1", gateway.port)) as caller:
        caller.sendall(b"GET /v2 HTTP/1.1\r\nHost: x\r\n\r\n")
        probes.wait_for("/healthz", 503, "event loop")
    assert gateway.process.stop() == 1


def test_a_trainer_is_ready_on_standby_and_hangs_only_in_a_step(plyfleet, fleet, tmp_path):
    first, second = Probes(), Probes()
    common = ("trainer", "--model=tictactoe", "--blocks=1", "--filters=4", *HASTY)
    rounds = ("--episodes-per-round=1", "--steps=2", "--batch-size=4", "--publish-seconds=0")
    algorithm = f"--algorithm={HERE}/gated_training.py:Gated"
    trainer = plyfleet.start(*common, *rounds, algorithm, *first.flags, "--log-format=json")
    first.wait_for("/readyz")
    standby = plyfleet.start(*common, *second.flags)
    second.wait_for("/readyz")

    episode = Episode(np.zeros((2, 2, 3, 3), np.uint8), np.zeros(2, int), np.zeros(2))
    fleet.push_episode("tictactoe", episode)
    trainer.wait_for("published version 1")
    assert "in loss" not in trainer.log  # the stack, had the slow trace been taken for a hang
    assert first.value("trainer_loss", model="tictactoe", loss='a "b"\\\n{c}') > 0
    assert [first.value(f"trainer_{n}_total") for n in ("episodes", "steps")] == [1, 2]
    assert (first.value("trainer_standby"), second.value("trainer_standby")) == (0, 1)
    assert documented(first)

    (tmp_path / "stuck").touch()
    fleet.push_episode("tictactoe", episode)
    wait_until((tmp_path / "stuck-reached").exists)
    first.wait_for("/healthz", 503, "training has made no progress")
    assert second.get("/healthz")[0] == 200
    assert standby.stop() == 0
    assert trainer.stop() == 1
    assert all(json.loads(line) for line in trainer.log.splitlines())


@pytest.mark.parametrize(
    ("role", "options", "metric"),
    [
        ("selfplay", ("--games-at-once=2", "--timeout=1"), "selfplay_positions_total"),
        ("arena", ("--share=1",), "elo_high"),
    ],
)
def test_a_player_waits_for_its_model_plays_and_hangs_with_its_game(
    plyfleet, serve, tmp_path, role, options, metric
):
    probes, game = Probes(), f"--game={HERE}/gated_game.py:GatedGame"
    player = plyfleet.start(
        role, "--model=m", game, "--simulations=2", *options, *probes.flags, *HASTY
    )
    probes.wait_for("/readyz")
    serve("m", lambda _: Uniform())
    wait_until(lambda: probes.value(metric, model="m"), timeout=120)
    assert documented(probes)
    (tmp_path / "stuck").touch()
    wait_until((tmp_path / "stuck-reached").exists)
    probes.wait_for("/healthz", 503)
    assert player.stop() == 1


def test_the_bridge_is_ready_once_its_engine_is_there(plyfleet, serve):
    serve()
    probes, name = Probes(), f"/plyfleet-{secrets.token_hex(6)}"
    bridge = plyfleet.start("shm", name, name, "--model=scale", "--wait=200", *probes.flags)
    probes.wait_for("/readyz", 503, "starting")
    semaphore = posix_ipc.Semaphore(name, posix_ipc.O_CREX, initial_value=1)
    segment = posix_ipc.SharedMemory(name, posix_ipc.O_CREX, size=64)  # zeros are a request
    try:
        probes.wait_for("/readyz")
        wait_until(lambda: probes.value("shm_requests_total", model="scale") == 1)
        assert documented(probes)
        assert bridge.stop() == 0
    finally:
        segment.close_fd()
        segment.unlink()
        semaphore.unlink()


def test_up_is_one_target_with_one_json_log_and_replaces_what_hangs(plyfleet, tmp_path):
    probes, model = Probes(), f"--model=gated={HERE}/gated.py:Gated"
    up = plyfleet.start("up", model, "--port=0", *probes.flags, *HASTY, "--log-format=json")
    probes.wait_for("/readyz")
    assert probes.value("serving", process="worker", model="gated") == 1
    assert probes.value("build_info", role="up") == 1
    assert documented(probes)

    (tmp_path / "stuck").touch()
    with Client(recorded_url(tmp_path / "plyfleet-data"), timeout=120) as fleet:
        held = fleet.submit("gated", [1])
        up.wait_for("worker exited with status 1")
        (tmp_path / "stuck").unlink()
        assert held.result()["x"] == 1
    probes.wait_for("/readyz")
    assert up.stop() == 0
    events = [json.loads(line) for line in up.log.splitlines()]
    assert any(e.get("process") == "worker" and "no progress" in e["message"] for e in events)

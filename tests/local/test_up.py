"""`up` with a model that needs no TensorFlow."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
from contextlib import suppress
from urllib.request import urlopen

import pytest
import redis

from broker import Client, Episode, Unavailable
from tests.local.processes import DOUBLE, command_line
from tests.support.processes import PLYFLEET, is_running
from tests.support.servers import Server, on_a_real_server
from tests.support.waiting import wait_until
from workers.process.server import choose_port


def doubles(fleet):
    return fleet.predict("double", [21.0])["y"] == [42]


on_both_kinds = pytest.mark.parametrize(
    "fake", [pytest.param(False, marks=on_a_real_server), True], ids=["real", "fake"]
)


@on_both_kinds
def test_it_serves_heals_stops_and_goes_on_where_it_stopped(up, plyfleet, tmp_path, fake):
    first = up("--model", DOUBLE, fake=fake)
    first.process.wait_for("serving double, version 0").wait_for("double gets no trainer")
    assert ("runs on fakeredis" in first.log) == fake

    with first.client() as fleet:
        for role in ("worker", "redis"):
            os.kill(first.pids(role)[0], signal.SIGKILL)
            wait_until(lambda role=role: len(first.pids(role)) == 2)
            assert doubles(fleet)
    plyfleet.run("promote", "--model", "double", "0", "--label", "kept")
    first.interrupt()
    assert not (tmp_path / "plyfleet-data" / "_address.json").exists()

    second = up("--model", DOUBLE, fake=fake)
    with second.client() as fleet:
        assert doubles(fleet)
        assert fleet.models()["double"].labels["kept"] == 0
    second.interrupt()


@on_both_kinds
def test_only_the_owner_gets_in_and_waiting_episodes_outlast_a_stop(
    up, tmp_path, monkeypatch, fake
):
    run = up("--model", DOUBLE, "--redis-memory-mb", 600, "--log-level", "debug", fake=fake)
    run.process.wait_for("serving double")
    with Client(run.printed_url) as stranger, pytest.raises(Unavailable, match="wants a password"):
        doubles(stranger)
    monkeypatch.chdir(tmp_path)
    with Client(timeout=60) as found, Client(run.printed_url, timeout=60) as told:
        assert doubles(found)
        for step in range(20):
            told.push_episode("double", Episode([[step]], actions=[0], returns=[1.0]))
    with redis.Redis.from_url(run.url, protocol=2) as admin:
        assert admin.info("memory")["maxmemory"] == 600 << 20
        waiting = admin.xrange("plyfleet:{double}:episodes")

    password = (tmp_path / "plyfleet-data/_redis/password").read_text()
    assert not any(password in command_line(pid) for pid in run.family())
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    holding = {
        p.name: p.stat().st_mode & 0o077 for p in files if password.encode() in p.read_bytes()
    }
    assert holding == {"password": 0, "_address.json": 0}
    run.interrupt()

    with redis.Redis.from_url(up("--model", DOUBLE, fake=fake).url, protocol=2) as admin:
        assert len(waiting) == 20
        assert admin.xrange("plyfleet:{double}:episodes") == waiting


def test_a_second_up_is_refused_and_a_killed_one_takes_its_children_along(up, tmp_path):
    first = up("--model", DOUBLE)
    first.process.wait_for("serving double")
    second = up("--model", DOUBLE)
    assert second.process.wait() == 1
    assert f"error: another `plyfleet up` (pid {first.process.pid})" in second.log
    assert (
        json.loads((tmp_path / "plyfleet-data" / "_address.json").read_text())["url"] == first.url
    )

    family = first.family()
    assert set(first.pids()) < set(family)
    first.process.kill()
    wait_until(lambda: not any(map(is_running, family)))


@pytest.mark.parametrize(
    ("model", "cause"),
    [("a=models.py:Broken", "the tokenizer is missing"), ("a=none.keras", "no file none.keras")],
)
def test_it_gives_up_with_the_role_s_own_error(up, model, cause):
    run = up("--model", model)
    assert run.process.wait() == 1
    assert re.fullmatch(f"error: worker cannot start: .*{cause}.*", run.log.splitlines()[-1])
    assert not any(map(is_running, run.pids()))


def test_a_broken_model_leaves_the_others_serving_and_over_http_too(up):
    models = ("--model", DOUBLE, "--model", "bad=models.py:Broken")
    run = up(*models, "--gateway", "--gateway-port", 0, "--interval", 0)
    run.process.wait_for("problem: bad: ").wait_for("serving double")
    address = re.search(r"gateway: (http://127\.0\.0\.1:\d+)", run.log)[1]

    def front_page():
        with suppress(OSError), urlopen(address) as page:
            return json.load(page)

    assert "double" in wait_until(front_page)["models"]
    run.interrupt()
    assert run.log.count("problem: bad: ") == 1


def test_it_uses_another_redis_and_keeps_the_password_to_itself(up, tmp_path):
    with Server(tmp_path / "redis", password="sesame") as server:
        url = server.url.replace("//", "//:sesame@")
        run = up("--model", DOUBLE, "--redis", url, "--namespace", "mine")
        with Client(url, namespace="mine", timeout=60) as fleet:
            assert doubles(fleet)
        assert not any("sesame" in command_line(pid) for pid in run.family())
        run.interrupt()
        assert run.pids("redis") == []
        assert server.process.poll() is None

        wrong = up("--model", DOUBLE, "--redis", url.replace("sesame", "sesame2"))
        assert wrong.process.wait() == 1
    assert "password" in wrong.log
    assert "sesame" not in run.log + wrong.log


def test_a_busy_port_is_an_error_unless_it_was_only_the_usual_one(plyfleet):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        result = plyfleet.run("up", "--model", "tablut", "--port", port, check=False)
        assert choose_port(None, usual=port) != port
    assert result.returncode == 1
    assert f"cannot listen on port {port}: address already in use" in result.stderr
    assert choose_port(None, usual=port) == port


def test_minutes_bound_it(up):
    run = up("--model", DOUBLE, "--minutes", 0.02)
    assert run.process.wait() == 0
    assert not any(map(is_running, run.pids()))


@pytest.mark.usefixtures("up")
def test_a_terminal_gets_the_live_view(tmp_path):
    screen, terminal = pty.openpty()
    command = [*PLYFLEET, "up", "--model", DOUBLE, "--port", "0"]
    environment = {**os.environ, "TERM": "xterm", "TTY_INTERACTIVE": "1"}
    seen = b""
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=terminal, stderr=terminal
    ) as process:
        os.close(terminal)
        try:
            while seen.count(b"1 on version 0") < 2:
                seen += os.read(screen, 65536)
        finally:
            process.terminate()
        with suppress(OSError):
            while more := os.read(screen, 65536):
                seen += more
    os.close(screen)
    assert process.returncode == 0
    assert b"\x1b[1A" in seen  # the cursor goes back up, to draw in place
    assert b"[worker]" not in seen

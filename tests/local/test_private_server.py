"""`up`'s server: who may use it, how much it holds, and what it keeps for the next one."""

import os
import socket
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import redis

from broker.connection.transport import Transport
from broker.queues.replies import Answer
from broker.queues.requests import RequestQueue
from tests.support import wire
from tests.support.servers import Server, on_a_real_server, server_program
from tests.support.waiting import wait_until
from workers.process import append_only
from workers.process.server import PrivateServer
from workers.process.supervisor import CannotStart, Supervisor

MB = 1 << 20
KINDS = [pytest.param("real", marks=on_a_real_server), "fake"]
DRAIN = "redis.call('DEL', KEYS[1]) return redis.call('RPUSH', KEYS[2], 'answer')"


@pytest.fixture
def private(tmp_path, monkeypatch):
    """`with private(kind) as admin:` runs a server on the test's folder, to a clean exit."""

    @contextmanager
    def run(kind, before=(), **options):
        programs = [*before, *([server_program()] if kind == "real" else [])]
        monkeypatch.setattr("workers.process.server.installed_servers", lambda: programs)
        server = PrivateServer(tmp_path / "_redis", port=0, **options)
        with Supervisor() as supervisor:
            server.start(supervisor, threading.Event())
            with redis.Redis.from_url(server.url, protocol=2) as admin:
                admin.url = server.url
                yield admin

    return run


@pytest.fixture
def refuser(tmp_path):
    """A server that cannot read the file."""
    path = tmp_path / "valkey-server"
    path.write_text(f"#!{sys.executable}\nraise SystemExit('cannot handle RDB version 12')")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("kind", KINDS)
def test_it_obeys_only_the_password_and_holds_only_its_cap(private, kind):
    with private(kind, memory=8 * MB) as admin:
        port = admin.get_connection_kwargs()["port"]
        for protocol in (2, 3):
            for password in (None, "wrong"):
                url = f"redis://:{password or ''}@127.0.0.1:{port}"
                with pytest.raises(redis.AuthenticationError):
                    redis.Redis.from_url(url, protocol=protocol).set("key", "theirs")
            assert redis.Redis.from_url(admin.url, protocol=protocol).get("key") is None
        with socket.create_connection(("127.0.0.1", port), timeout=30) as stranger:
            stranger.sendall(b"*2\r\n$4\r\nAUTH\r\n$400000000\r\n")
            assert stranger.recv(99)[:4] in (b"", b"-ERR")

        def adds():
            try:
                return admin.xadd("stream", {"body": os.urandom(MB // 8)})
            except redis.OutOfMemoryError:
                return None

        assert 32 < sum(1 for _ in range(100) if adds()) <= 64
        assert admin.eval(DRAIN, 2, "stream", "reply") == 1
        wait_until(adds)


def test_on_a_full_fakeredis_accepted_requests_drain_too(private):
    with private("fake", memory=MB) as admin, Transport(admin.url) as transport:
        wire.send(admin, *(requests := [wire.request(ttl_ms=600_000) for _ in range(3)]))
        for size in (1 << 16, 1 << 9):
            with suppress(redis.OutOfMemoryError):
                while True:
                    admin.rpush("ballast", bytes(size))
        with RequestQueue(transport, "scale", 10, 5.0) as queue:
            queue.send([], (3, 0))
            queue.send([Answer(taken, "key", bytes(1000), 60) for taken in queue.receive()])
            queue.receive()
        assert (queue.lengths, admin.llen("plyfleet:{scale}:reply:key")) == ([0, 0], len(requests))


def test_the_password_lasts_until_others_may_have_read_it(tmp_path):
    def password():
        return PrivateServer(tmp_path, port=0).url.partition("@")[0]

    tmp_path.chmod(0o755)
    first = password()
    assert password() == first != PrivateServer(tmp_path / "other", port=0).url.partition("@")[0]
    (tmp_path / "password").chmod(0o644)
    assert password() != first
    assert [path.stat().st_mode & 0o077 for path in (tmp_path, tmp_path / "password")] == [0, 0]


def fill(admin, turn):
    """Keys of each type, an entry that was read but not settled, and an upload that was adopted."""
    admin.xadd("episodes", {"body": b"\r\n*1\r\n%d" % turn})
    admin.xgroup_create("episodes", f"group{turn}", 0)
    admin.xreadgroup(f"group{turn}", "trainer", {"episodes": ">"}, count=1)
    admin.rpush("list", turn)
    admin.sadd("set", turn)
    admin.zadd("sorted", {turn: turn / 4})
    admin.set("string", turn)
    admin.hset("upload", "0", turn)
    admin.pexpire("upload", 300)
    admin.rename("upload", f"weights{turn}")
    admin.persist(f"weights{turn}")


def check(admin, turns):
    numbers = [b"%d" % turn for turn in range(turns)]
    bodies = [fields[b"body"] for _, fields in admin.xrange("episodes")]
    assert bodies == [b"\r\n*1\r\n" + number for number in numbers]
    assert admin.lrange("list", 0, -1) == sorted(admin.smembers("set")) == numbers
    assert admin.zrange("sorted", 0, -1, withscores=True) == [(n, int(n) / 4) for n in numbers]
    assert admin.get("string") == (numbers[-1] if turns else None)
    assert [admin.hget(f"weights{turn}", "0") for turn in range(turns)] == numbers


@pytest.mark.parametrize(
    "kinds", ["fake fake", pytest.param("fake real real fake real", marks=on_a_real_server)]
)
def test_each_kind_of_server_goes_on_from_the_last(private, kinds):
    for turn, kind in enumerate(kinds.split()):
        with private(kind) as admin:
            check(admin, turn)
            fill(admin, turn)


def test_a_snapshot_goes_to_a_server_that_reads_it_and_is_then_fit_for_any(
    private, refuser, tmp_path
):
    def rewritten(admin):
        return wait_until(lambda: not admin.info("persistence")["aof_rewrite_in_progress"])

    with Server(tmp_path / "_redis", "--appendonly", "yes") as earlier:  # as `up` once set it up
        fill(earlier.redis, 0)
        earlier.redis.bgrewriteaof()
        rewritten(earlier.redis)
        fill(earlier.redis, 1)
    for before in ([refuser], []):
        with (
            pytest.raises(CannotStart, match="needs the server which wrote it"),
            private("fake", before),
        ):
            pass
    with private("real", [refuser]) as admin:
        check(admin, 2)
        rewritten(admin)
    with private("fake") as admin:
        check(admin, 2)


def test_a_file_that_was_cut_anywhere_gives_its_whole_commands(tmp_path):
    first, second = b"*1\r\n$5\r\nMULTI\r\n", b"*2\r\n$3\r\nDEL\r\n$12\r\n*1\r\n$2\r\nab\r\n\r\n"
    path = Path(tmp_path, append_only.FILE)
    for size in range(len(first + second) + 1):
        path.write_bytes((first + second)[:size])
        whole = (size >= len(first)) + (size == len(first + second))
        commands = [[b"MULTI"], [b"DEL", b"*1\r\n$2\r\nab\r\n"]][:whole]
        assert list(append_only.read_commands(path)) == commands

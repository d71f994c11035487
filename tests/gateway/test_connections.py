"""The limits on connections, on a server in this process, whose clock the tests set."""

import asyncio
import resource
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial

import pytest
import uvicorn

from tests.support.waiting import wait_until
from workers.gateway.connections import Connection, Connections

GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n"
UPLOAD = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n"


class Rig(ExitStack):
    """It takes four connections. Its app reads the body, and sends the bytes that `?N` asks."""

    def __init__(self):
        super().__init__()
        self.connections, self.received = Connections(4, Counter()), 0
        protocol = partial(Connection, self.connections)
        options = {"interface": "asgi3", "lifespan": "off", "ws": "none", "log_config": None}
        server = uvicorn.Server(uvicorn.Config(self.app, http=protocol, **options))
        listener = socket.create_server(("127.0.0.1", 0))
        self.address = listener.getsockname()
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, server, "should_exit", True)
        wait_until(lambda: server.started)
        self._loop = server.servers[0].get_loop()

    async def app(self, scope, receive, send):
        while (message := await receive()).get("more_body"):
            self.received += len(message["body"])
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": bytes(int(scope["query_string"] or 0))})

    def connect(self, data=b""):
        connection = self.enter_context(socket.create_connection(self.address, 30))
        connection.sendall(data)
        return connection

    def sweep(self, now):
        async def sweep():
            self.connections.sweep(now)

        asyncio.run_coroutine_threadsafe(sweep(), self._loop).result()

    def wait_for(self, open, idle):
        wait_until(lambda: (len(self.connections.open), len(self.connections.idle)) == (open, idle))


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


def status(connection):
    return int(connection.recv(1 << 16)[9:12])


def rest(connection):
    data = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 20):
            data += chunk
    return data


def test_headers_are_limited_in_bytes_and_in_number(rig):
    def padded(size):
        return GET + b"A: ".ljust(size - len(GET) - 4, b"a") + b"\r\n\r\n"

    for request, expected in [
        (padded(32 << 10), 200),
        (padded((32 << 10) + 1), 431),
        (padded(8 << 20), 431),
        (b"GET /" + b"a" * (1 << 20), 431),
        (GET + b"A: b\r\n" * 127 + b"\r\n", 200),
        (GET + b"A: b\r\n" * 128 + b"\r\n", 431),
        (GET + b"A: b\r\n" * 128 + b"C: d", 431),
    ]:
        assert status(rig.connect(request)) == expected
    assert rig.connections.responses == {431: 5}


def test_trailers_and_pipelines_are_limited_too(rig):
    chunked = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nA: "
    assert rest(rig.connect(GET + b"\r\n" + GET + b"Connection: close\r\n\r\n")).count(b"200") == 2
    for request in (chunked + b"a" * (66 << 10), (GET + b"\r\n") * 200):
        assert b" 200 " not in rest(rig.connect(request))
    assert rig.connections.responses == {431: 1, 429: 1}


def test_the_longest_idle_gives_way_and_none_with_a_request_in_hand(rig):
    uploads = [rig.connect(UPLOAD) for _ in range(2)]
    oldest, newer = rig.connect(), rig.connect()
    rig.wait_for(open=4, idle=2)
    uploads.append(rig.connect(UPLOAD))
    assert rest(oldest) == b""
    newer.sendall(UPLOAD)
    rig.wait_for(open=4, idle=0)
    assert status(rig.connect(GET + b"\r\n")) == 429
    for upload in (*uploads, newer):
        upload.sendall(bytes(1_000_000))
        assert status(upload) == 200
    assert status(rig.connect(GET + b"\r\n")) == 200


def test_a_peer_that_stalls_is_dropped_and_an_idle_one_later(rig):
    idle, header, body = rig.connect(), rig.connect(GET), rig.connect(UPLOAD + b"a")
    reader = rig.connect(b"GET /?30000000 HTTP/1.1\r\n\r\n")
    assert status(reader) == 200
    rig.wait_for(open=4, idle=3)
    rig.sweep(time.monotonic() + 31)
    assert (status(header), status(body)) == (408, 408)
    assert len(rest(reader)) < 29_000_000
    header.close()
    rig.wait_for(open=1, idle=1)
    rig.sweep(time.monotonic() + 76)
    assert rest(idle) == b""


def test_a_slow_upload_goes_on_while_it_advances_but_a_trickle_does_not(rig):
    steady, trickle = rig.connect(UPLOAD), rig.connect(UPLOAD)
    rig.wait_for(open=2, idle=0)
    begun = time.monotonic()
    steady.sendall(bytes(40_000))
    trickle.sendall(bytes(10))
    wait_until(lambda: rig.received == 40_010)
    rig.sweep(begun + 30)
    assert status(trickle) == 408
    steady.sendall(bytes(960_000))
    assert status(steady) == 200


def test_more_idle_connections_than_files_keep_no_caller_out(start_gateway, serve):
    serve()
    few_files = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))
    gateway = start_gateway(preexec_fn=few_files)
    with ExitStack() as stack:
        for _ in range(15):
            for _ in range(10):
                stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), 30))
            assert gateway.get("/v2/health/live").ok
        assert gateway.infer().ok  # for which it must connect to Redis

"""Private Redis servers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import redis

from tests.support.waiting import wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def server_program():
    """PLYFLEET_TEST_SERVER, else the one on PATH. With none, the test is skipped."""
    names = [os.environ.get("PLYFLEET_TEST_SERVER"), "redis-server", "valkey-server"]
    program = next(filter(None, (shutil.which(name) for name in names if name)), None)
    if program is None:
        pytest.skip("needs redis-server or valkey-server on PATH")
    return program


class Server:
    """A real server, which forgets all at a restart unless `arguments` or a SAVE say otherwise."""

    def __init__(self, folder, *arguments, port=None):
        self.folder, self.arguments = folder, [str(argument) for argument in arguments]
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None
        self.redis = redis.Redis.from_url(self.url, protocol=2)

    def command(self):
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.folder)]
        return [server_program(), *place, "--save", "", *self.arguments]

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / "server.log", "a") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log)
        wait_until(self._listens, what="the server to listen")
        return self

    def _listens(self):
        assert self.process.poll() is None, (self.folder / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.redis.close()

    def restart(self):
        self.kill()
        self.start()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class FakeServer(Server):
    def command(self):
        return [sys.executable, "-m", "workers.process.fake_server", str(self.port)]


on_both_servers = pytest.mark.parametrize("server", ["real", "fake"], indirect=True)

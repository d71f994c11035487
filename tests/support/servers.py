"""Private Redis servers on loopback. With no real one installed, fakeredis stands in.

A test is then skipped as soon as it uses what only a real server has: arguments, or a command in
`REAL_ONLY`. One that needs a real server for a reason that cannot be seen has `@on_a_real_server`.
"""

import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest
import redis

from tests.support.fake_redis import ForkedFake
from tests.support.needs import find, need, need_that, needs
from tests.support.waiting import wait_until

REAL_ONLY = {"ACL", "BGSAVE", "CLIENT", "CONFIG", "DEBUG", "INFO", "MEMORY", "MONITOR", "SAVE"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def server_program():
    return need("redis-server")


class _FakeAdmin(redis.Redis):
    def execute_command(self, *command, **options):
        if command[0].split()[0].upper() in REAL_ONLY:
            need_that(False, "redis-server")
        return super().execute_command(*command, **options)


class Server:
    """It forgets all at a restart, unless `arguments` or a SAVE say otherwise."""

    def __init__(self, folder, *arguments, port=None, fake=False, password=None):
        self.fake = fake or not (arguments or find("redis-server"))
        self.folder, self.arguments = folder, [str(argument) for argument in arguments]
        self.password = password
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None
        self.redis = (_FakeAdmin if self.fake else redis.Redis).from_url(self.url, protocol=2)

    def command(self):
        """None for fakeredis, which is forked."""
        if self.fake:
            return None
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.folder)]
        login = ["--requirepass", self.password] if self.password else []
        return [server_program(), *place, "--save", "", *login, *self.arguments]

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / "server.log", "a") as log:
            if command := self.command():
                self.process = subprocess.Popen(command, stdout=log, stderr=log)
            else:
                self.process = ForkedFake(self.port, self.password, log.name)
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

    def restart_with_password(self, password):
        self.password = password
        self.restart()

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


on_a_real_server = needs(find("redis-server"), "redis-server")
on_both_servers = pytest.mark.parametrize(
    "server", [pytest.param("real", marks=on_a_real_server), "fake"], indirect=True
)

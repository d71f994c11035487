"""The product's fakeredis server, forked from a process that has imported it.

With no real server each test starts one, and importing it takes longer than most tests do.
"""

import hashlib
import multiprocessing
import os

_FORKS = multiprocessing.get_context("forkserver")


class ForkedFake:
    """It has as much of `subprocess.Popen` as a test's server needs."""

    def __init__(self, port, password, log):
        _FORKS.set_forkserver_preload(["workers.process.fake_server"])
        digest = password and hashlib.sha256(password.encode()).hexdigest()
        self._process = _FORKS.Process(target=_serve, args=(port, digest, log), daemon=True)
        self._process.start()
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _serve(port, digest, log):
    from workers.process.fake_server import serve

    with open(log, "a") as file:
        for output in (1, 2):
            os.dup2(file.fileno(), output)
    serve(port, digest, maxmemory=0, file=None)

"""A running `plyfleet up`, seen from outside."""

import os
import re
import signal

import psutil

from broker import Client
from tests.support.processes import is_running

DOUBLE = "double=models.py:Double"
MODELS = """
from broker import TensorSpec
from workers import Model

class Double(Model):
    inputs = {"x": TensorSpec("float32", (1,))}
    outputs = {"y": TensorSpec("float32", (1,))}

    def predict(self, batch):
        return {"y": 2 * batch["x"]}

class Broken(Double):
    def setup(self):
        raise RuntimeError("the tokenizer is missing")
"""


def command_line(pid):
    return " ".join(psutil.Process(pid).cmdline())


class Up:
    def __init__(self, process, folder):
        self.process, self._folder = process, folder

    @classmethod
    def start(cls, plyfleet, arguments, fake):
        port = () if "--redis" in arguments else ("--port", 0)
        environment = {**os.environ, "PATH": str(plyfleet.folder)} if fake else None
        process = plyfleet.start("up", *port, *arguments, env=environment, process_group=0)
        return cls(process, plyfleet.folder)

    @property
    def log(self):
        return self.process.log

    @property
    def printed_url(self):
        return re.search(r"Redis: (\S+)", self.process.wait_for("Redis: ").log)[1]

    @property
    def url(self):
        """With the password, if its server is the private one."""
        url, said = self.printed_url, re.search(r"its password is in (.*)", self.log)
        return url.replace("//", f"//:{(self._folder / said[1]).read_text()}@") if said else url

    def client(self):
        return Client(self.url, timeout=60)

    def pids(self, role=""):
        """Of the role's every life, or of all that `up` has started."""
        return [int(pid) for pid in re.findall(rf"{role} started \(pid (\d+)\)", self.log)]

    def family(self):
        """All its descendants now, whether it has spoken of them or not."""
        return [child.pid for child in psutil.Process(self.process.pid).children(recursive=True)]

    def interrupt(self):
        """Press Ctrl-C, and check that it ends well and leaves nothing behind."""
        family = self.family()
        os.killpg(self.process.pid, signal.SIGINT)
        assert self.process.wait() == 0
        assert [command_line(pid) for pid in family if is_running(pid)] == []
        assert "Traceback" not in self.log

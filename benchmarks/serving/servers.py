"""Starting each server on loopback, and keeping the peers still while they wait their turn."""

import json
import logging
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.serving.lines import HOST, HttpLine, InferenceProtocolBody, JsonBody, PipeLine
from benchmarks.serving.networks import Network
from benchmarks.serving.usage import check_loopback, family
from broker import Unavailable
from workers.bench.client import Caller, FleetLine
from workers.bench.private import PrivateFleet, private_fleet
from workers.process.server import choose_port
from workers.process.supervisor import Program, Supervisor

log = logging.getLogger(__name__)

ROOT = Path(__file__).parents[2]
PEERS_PYTHON = ROOT / ".venv-peers/bin/python"
PRELOAD = ("benchmarks.serving.lines", "uvloop")
_START_SECONDS = 120


@dataclass(frozen=True)
class Setting:
    """batch: the most requests in one. wait_ms: how long it may take to fill.

    lean: mosec answers HTTP on one thread, in place of one for each core.
    """

    server: str
    batch: int = 1
    wait_ms: float = 0
    lean: bool = False

    def __str__(self) -> str:
        if self.server not in ("mosec", "litserve"):
            return self.server
        batching = f"batches of {self.batch}, {self.wait_ms:g} ms"
        threads = ", one HTTP thread" if self.lean else ""
        return f"{self.server}, {batching if self.batch > 1 else 'batching off'}{threads}"


@dataclass
class Server:
    """pausable: some peers poll when idle. A paused worker's lease would lapse, so it runs on."""

    name: str
    line: Caller
    supervisor: Supervisor
    pausable: bool = False

    @property
    def processes(self) -> list[psutil.Process]:
        return [process for child in self.supervisor.children for process in family(child)]

    @contextmanager
    def awake(self) -> Iterator[None]:
        self.resume()
        yield
        check_loopback(self.name, processes := self.processes)
        for process in processes if self.pausable else ():
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def resume(self) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in self.processes if self.pausable else ():
                process.resume()

    def dismiss(self) -> None:
        """Tell a peer to end. Each takes a second or two, which they can spend together."""
        self.resume()
        for child in self.supervisor.children if self.pausable else ():
            child.process.terminate()

    def wait_until_ready(self, network: Network) -> None:
        load, deadline = network.load(1, 1, 0.001), time.monotonic() + _START_SECONDS
        with self.awake():
            while True:
                for child in self.supervisor.children:
                    if child.process.poll() is not None:
                        raise Unavailable(f"{self.name} ended: {child.last_words()}; try --verbose")
                try:
                    with self.line.open(load) as call:
                        call(load.make(0).inputs_of(0))
                    return
                except (TimeoutError, ConnectionError, FileNotFoundError) as error:
                    if time.monotonic() > deadline:
                        raise Unavailable(f"{self.name} does not answer: {error}") from None
                    time.sleep(0.1)


@contextmanager
def start_fleet(
    model: str, options: Sequence[str] = (), gateway: bool = False
) -> Iterator[tuple[Server, PrivateFleet]]:
    """Redis and one worker. model: NAME or NAME=SOURCE."""
    name = model.partition("=")[0]
    with private_fleet() as fleet:
        fleet.start("worker", "--model", model, *options)
        line: Caller = FleetLine(fleet.transport.url, fleet.transport.namespace, name)
        if gateway:
            fleet.start("gateway", "--host", HOST, "--port", str(port := choose_port(0)))
            line = HttpLine(port, f"/v2/models/{name}/infer", InferenceProtocolBody)
        fleet.wait_for_workers(name)
        yield Server("gateway" if gateway else "plyfleet", line, fleet.supervisor), fleet


@contextmanager
def start_peer(setting: Setting, network: Network) -> Iterator[Server]:
    """It returns at once, so that several can start together."""
    with tempfile.TemporaryDirectory() as name, Supervisor(grace_seconds=10) as supervisor:
        folder, port = Path(name), choose_port(0)
        settings = vars(setting) | network.for_peers(folder)
        settings |= {"port": port, "threads": network.threads, "path": str(folder / "path")}
        environment = {
            "PEER_SETTINGS": json.dumps(settings),
            "PYTHONPATH": str(ROOT),
            "TMPDIR": name,
            "MOSEC_ADDRESS": HOST,
            "MOSEC_PORT": str(port),
            "MOSEC_LOG_LEVEL": "error",
            "MOSEC_TIMEOUT": "60000",
        } | ({"TOKIO_WORKER_THREADS": "1"} if setting.lean else {})
        python, line = {
            "mosec": (PEERS_PYTHON, HttpLine(port, "/inference")),
            "litserve": (PEERS_PYTHON, HttpLine(port, "/predict")),
            "pipes": (sys.executable, PipeLine(settings["path"])),
            "fastapi": (sys.executable, HttpLine(port, "/predict", JsonBody)),
        }[setting.server]
        if not Path(python).exists():
            raise Unavailable(f"{setting.server} is not installed; run `make peers`")
        command = [str(python), "-P", "-m", f"benchmarks.peers.{setting.server}_server"]
        supervisor.start(Program(setting.server, command, environment), log.debug)
        server = Server(str(setting), line, supervisor, pausable=True)
        try:
            yield server
        finally:
            server.dismiss()

"""This checkout and an earlier commit, each with its own `up`, worker and clients."""

import logging
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.serving.portable import clients
from benchmarks.serving.servers import PRELOAD, ROOT
from broker import Unavailable
from broker.connection.addresses import recorded_url
from workers.bench.client_pool import ClientPool
from workers.process.supervisor import Child, Program, Supervisor

log = logging.getLogger(__name__)


class Checkout(ClientPool):
    """The code under `root`. All but `up` are told the address that its `up` has recorded."""

    def __init__(self, root: Path, folder: Path, supervisor: Supervisor) -> None:
        super().__init__(PRELOAD)
        self.root, self.folder, self.supervisor = root, folder, supervisor
        self._unserved: set[str] = set()

    @property
    def url(self) -> str:
        """Never None, which would send a client to whatever Redis is at the default address."""
        if url := recorded_url(self.folder):
            return url
        raise Unavailable(f"no `up` of {self.root} is running; try --verbose")

    def up(self, *models: str, options: Sequence[str] = ()) -> Child:
        """It returns at once, so that both can start together."""

        def hear(line: str) -> None:
            log.debug("up: %s", line)
            if line.startswith("serving "):
                self._unserved.discard(line.split()[1].rstrip(","))

        self._unserved = {model.partition("=")[0] for model in models}
        sources = [f"--model={model}" for model in models]
        command = ["-m", "cli", "up", "--no-trainer", "--port=0", *sources, *options]
        return self._start("up", command, {}, hear)

    def wait(self) -> None:
        while self._unserved:
            self.supervisor.step()
            time.sleep(0.1)

    def start(self, script: str, *arguments) -> Child:
        """Run one of the portable scripts on this code."""
        command = [Path(clients.__file__).with_name(f"{script}.py"), *arguments]
        return self._start(script, command, {"PLYFLEET_REDIS": self.url}, log.debug)

    def _start(self, name: str, arguments: list, environment: dict, hear) -> Child:
        environment |= {"PYTHONPATH": str(self.root), "PLYFLEET_DATA_DIR": str(self.folder)}
        command = [sys.executable, "-P", *map(str, arguments)]
        layer = len(self.supervisor.children)
        return self.supervisor.start(Program(name, command, environment, layer), hear)

    def _process(self, pipe):
        arguments = (pipe, str(self.root), self.url)
        spawn = multiprocessing.get_context("spawn")
        return spawn.Process(target=clients.work, args=arguments, daemon=True)


@contextmanager
def both_checkouts(options) -> Iterator[tuple[Checkout, Checkout]]:
    """This one, and the baseline."""

    def enter(root: Path) -> Checkout:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        return stack.enter_context(Checkout(root, folder, stack.enter_context(Supervisor())))

    with ExitStack() as stack:
        yield enter(ROOT), enter(unpacked(options.baseline, options.out.resolve()))


def unpacked(commit: str, out: Path) -> Path:
    def git(*words: str) -> bytes:
        done = subprocess.run(["git", *words], cwd=ROOT, capture_output=True)
        if done.returncode:
            raise Unavailable(f"--baseline {commit}: {done.stderr.decode().strip()}")
        return done.stdout

    full = git("rev-parse", "--verify", f"{commit}^{{commit}}").decode().strip()
    if not (folder := out / f"baseline-{full[:12]}").exists():
        partial = tempfile.mkdtemp(dir=out)
        archive = git("archive", full, "broker", "workers", "cli.py")
        subprocess.run(["tar", "-x", "-C", partial], input=archive, check=True)
        Path(partial).rename(folder)
    return folder

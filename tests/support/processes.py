"""The `plyfleet` command as users run it."""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.support.waiting import wait_until

PLYFLEET = [sys.executable, "-m", "cli"]


def is_running(pid):
    """False for a zombie too: in a container, nobody may be there to reap an orphan."""
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    """A command in the background, with both its outputs in one file."""

    def __init__(self, arguments, log_path, **popen):
        self._log_path = log_path
        with open(log_path, "w") as log:
            self.popen = subprocess.Popen(arguments, stdout=log, stderr=log, **popen)
        self.pid = self.popen.pid

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    @property
    def alive(self):
        return self.popen.poll() is None

    def wait_for(self, text, timeout=120):
        def seen():
            alive = self.alive
            assert alive or text in self.log, f"it ended without saying {text!r}:\n{self.log}"
            return text in self.log

        wait_until(seen, timeout, what=f"{text!r} in {self._log_path}")
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout=60):
        return self.popen.wait(timeout)

    def stop(self, timeout=60):
        """SIGTERM, and the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        with suppress(ProcessLookupError):
            self.popen.kill()
        self.popen.wait()


class Commands:
    """Runs commands in a test's own folder, and ends those still running after it."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def run(self, *arguments, check=True, timeout=180, **options):
        result = subprocess.run(
            [*PLYFLEET, *map(str, arguments)],
            **{"cwd": self.folder, "capture_output": True, "text": True, **options},
            timeout=timeout,
        )
        assert not check or result.returncode == 0, f"{result.stdout}\n{result.stderr}"
        return result

    def start(self, *arguments, **popen):
        log_path = self.folder / f"{arguments[0]}-{len(self.started)}.log"
        command = [*PLYFLEET, *map(str, arguments)]
        self.started.append(Process(command, log_path, **{"cwd": self.folder, **popen}))
        return self.started[-1]

    def close(self):
        for process in self.started:
            process.kill()
            print(process.log[-4000:])  # pytest shows it if the test failed

"""Someone who follows a page of the manual, block by block, in a test's own folder.

A Python block that begins with `# NAME.py` is saved. Any other is run, and its `print(...)  # text`
lines must print that text. Each shell block is a terminal of its own. A `console` block must also
print what it shows, with `...` for any text.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
from collections import deque
from pathlib import Path

from tests.support.needs import need
from tests.support.processes import PLYFLEET, Process

ROOT = Path(__file__).parents[2]
_SIGNS_OF_LIFE = {"up": "serving ", "worker": "serving version", "selfplay": ""}
_ROLE = re.compile(rf"^plyfleet ({'|'.join(_SIGNS_OF_LIFE)}) .*\n\Z", re.MULTILINE)
_NOT_OURS = re.compile(r"localhost|\b(?!127\.)\d+\.\d+\.\d+\.\d+")


class Reader:
    """swaps: for what a page says, such as an address, what stands in for it here."""

    def __init__(self, plyfleet):
        self._plyfleet, self._blocks, self.swaps = plyfleet, deque(), {}
        (programs := plyfleet.folder / "bin").mkdir()
        (programs / "plyfleet").write_text(f'#!/bin/sh\nexec {shlex.join(PLYFLEET)} "$@"\n')
        (programs / "plyfleet").chmod(0o700)
        self._path = f"{programs}{os.pathsep}{os.environ['PATH']}"

    def open(self, page, kinds="python|sh|console"):
        assert not self._blocks, "the last page is not finished"
        self._blocks += re.findall(rf"```({kinds})\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert self._blocks
        return self

    def follow(self, through=None, **options):
        """To the block that holds `through`, or to the end. Gives that block's output or role.

        options: the toy sizes, which commands get as PLYFLEET_ variables.
        """
        variables = {f"PLYFLEET_{name.upper()}": str(value) for name, value in options.items()}
        environment = os.environ | variables | {"PATH": self._path}
        while True:
            kind, text = self._blocks.popleft()
            is_last = through in text if through else not self._blocks
            for said, meant in self.swaps.items():
                text = text.replace(said, meant)
            assert not _NOT_OURS.search(text), f"no stand-in for an address in:\n{text}"
            result = getattr(self, f"_{kind}")(text, environment)
            if is_last:
                return result

    def _python(self, code, environment):
        if name := re.match(r"# (\w+\.py)\n", code):
            return (self._plyfleet.folder / name[1]).write_text(code)
        printed = self._run([sys.executable, "-c", code], environment)
        expected = re.findall(r"print\(.*  # (.*)", code)
        assert [line for line in printed.splitlines() if line in expected] == expected, printed
        return printed

    def _sh(self, script, environment):
        script = re.sub(r"^curl ", lambda _: f"{need('curl')} ", script, flags=re.MULTILINE)
        if not (role := _ROLE.search(script)):
            return self._run(["/bin/sh", "-ec", script], environment)
        command = ["/bin/sh", "-ec", f"{script[: role.start()]}exec {role[0]}"]
        folder, started = self._plyfleet.folder, self._plyfleet.started
        log = folder / f"{role[1]}-{len(started)}.log"
        started.append(Process(command, log, cwd=folder, env=environment, process_group=0))
        return started[-1].wait_for(_SIGNS_OF_LIFE[role[1]])

    def _console(self, session, environment):
        lines = session.splitlines(keepends=True)
        printed = self._sh("".join(x[2:] for x in lines if x.startswith("$ ")), environment)
        shown = "".join(line for line in lines if not line.startswith("$ "))
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown, printed, flags), printed
        return printed

    def _run(self, command, environment):
        place = {"cwd": self._plyfleet.folder, "env": environment, "stdin": subprocess.DEVNULL}
        result = subprocess.run(command, capture_output=True, text=True, timeout=180, **place)
        assert result.returncode == 0, f"{command[-1]}\n{result.stdout}\n{result.stderr}"
        return result.stdout

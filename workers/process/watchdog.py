"""Ends a supervisor's children when the supervisor ends, even by SIGKILL.

The watchdog is a tiny process that leads the children's process group. It learns of deaths from
two pipes closing, which needs nothing that only Linux has.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Sequence

_GRACE_SECONDS = 15


class Watchdog:
    """Start each child in the process group `group`, and let it inherit the descriptor `tether`.

    The watchdog keeps the descriptors in `holding` open until the last child is gone.
    """

    def __init__(self, holding: Sequence[int] = ()) -> None:
        far_end, self.tether = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(far_end)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=(far_end, *holding),
            process_group=0,
        )
        os.close(far_end)
        self.group = self._process.pid

    def close(self) -> None:
        """End whatever is left in the group, such as a child's own children."""
        os.close(self.tether)
        self._process.communicate()


def _watch(tether: int) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.read()  # returns when the supervisor is gone
    os.killpg(0, signal.SIGTERM)
    select.select([tether], [], [], _GRACE_SECONDS)  # returns when every child is gone
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _watch(int(sys.argv[1]))

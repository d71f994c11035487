"""The clock by which the checks of a game stop."""

import time


def effort() -> float:
    """In seconds: this thread's CPU time, so that a busy machine checks as much as an idle one,
    and a little of the real time, so that rules which wait for another process end too."""
    return time.thread_time() + time.monotonic() / 20

import time


def wait_until(condition, timeout=60, what=None):
    """The first true value of `condition()`."""
    deadline, pause = time.monotonic() + timeout, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(pause := min(1.5 * pause, 0.05))
    return value

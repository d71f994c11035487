import logging
import threading
import time

import pytest

from broker.connection.backoff import Backoff, UntilDeadline, UntilStopped
from broker.wire.errors import AccessDenied, BadRequest, Disconnected, Unavailable


def failing(*errors):
    left = list(errors)

    def call():
        if left:
            raise left.pop(0)
        return "done"

    return call


def test_pauses_double_up_to_the_longest_and_start_again():
    backoff = Backoff(1, 5)
    assert [backoff.next_pause() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.next_pause() == 1


def test_a_call_is_tried_until_its_deadline_and_then_fails_with_its_own_error():
    away = Disconnected("away")
    assert UntilDeadline(time.monotonic() + 60).retry(failing(away, away), (Disconnected,))
    deadline = time.monotonic() + 0.1
    with pytest.raises(Disconnected, match="away"):
        UntilDeadline(deadline).retry(failing(*[away] * 100), (Disconnected,))
    assert time.monotonic() >= deadline


def test_a_role_logs_an_outage_once_and_tries_until_it_is_stopped(caplog):
    caplog.set_level(logging.INFO)
    stop, away = threading.Event(), Disconnected("away")
    assert UntilStopped(stop).retry(failing(away, away, away)) == "done"
    assert caplog.messages == ["away; trying again", "recovered after 3 tries"]
    stop.set()
    assert UntilStopped(stop).retry(failing(away)) is None


@pytest.mark.parametrize("error", [BadRequest, AccessDenied])
def test_what_cannot_pass_is_not_tried_again(error):
    with pytest.raises(error):
        UntilStopped(threading.Event()).retry(failing(error("no")), (Unavailable,))

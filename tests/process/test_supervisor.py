import logging
import os
import signal
import subprocess
import sys

import pytest

from broker import BadRequest
from tests.support.processes import is_running
from tests.support.waiting import wait_until
from workers.process.durable import lock_folder
from workers.process.supervisor import CannotStart, Program, Supervisor


def shell(script, name="role", **settings):
    return Program(name, ["/bin/sh", "-c", f"PATH={os.defpath}; {script}"], **settings)


def step_until(supervisor, condition):
    wait_until(lambda: supervisor.step() or condition())


def test_a_killed_child_is_restarted_after_ever_longer_pauses():
    heard, pauses = [], []
    with Supervisor() as supervisor:
        child = supervisor.start(shell("echo $$; exec sleep 60"), heard.append)
        for lives in (1, 2, 3):
            step_until(supervisor, lambda lives=lives: len(heard) == lives)
            os.kill(int(heard[-1]), signal.SIGKILL)
            step_until(supervisor, lambda: child.restart_at)
            pauses.append(child.backoff.pause)
    assert pauses == [0.25, 0.5, 1]
    assert len(set(heard)) == 3


def test_a_child_that_explains_why_it_cannot_start_is_not_tried_again():
    heard = []
    with Supervisor() as supervisor:
        supervisor.start(shell("echo 'error: no such file'; echo noise; exit 1"), heard.append)
        with pytest.raises(CannotStart, match=r"^role cannot start: no such file$"):
            step_until(supervisor, lambda: False)
    assert heard == ["error: no such file", "noise"]


def test_a_child_that_only_ever_crashes_is_given_up_with_its_last_line():
    heard = []
    with Supervisor() as supervisor:
        supervisor.start(shell("echo 'ValueError: odd'; exit 1"), heard.append)
        with pytest.raises(CannotStart, match="ValueError: odd"):
            step_until(supervisor, lambda: False)
    assert len(heard) == 3


def test_a_child_that_has_run_steadily_is_never_given_up():
    heard = []
    with Supervisor(steady_seconds=0) as supervisor:
        supervisor.start(shell("echo 'error: the disk is full'; exit 1"), heard.append)
        step_until(supervisor, lambda: len(heard) == 4)


def test_a_missing_program_cannot_start(tmp_path):
    with Supervisor() as supervisor, pytest.raises(CannotStart, match="No such file"):
        supervisor.start(Program("role", [str(tmp_path / "missing")]), print)


def test_higher_layers_have_ended_before_lower_ones_are_told_to():
    heard = []
    with Supervisor() as supervisor:
        for layer in (1, 0, 2):
            ending = f"sleep 0.{layer}; echo {layer}; exit"
            script = f"trap '{ending}' TERM; echo ready; while :; do sleep 0.02; done"
            supervisor.start(shell(script, layer=layer), heard.append)
        wait_until(lambda: len(heard) == 3)
    assert heard[3:] == ["2", "1", "0"]


def test_a_stubborn_child_and_its_own_child_are_killed(caplog):
    heard = []
    with caplog.at_level(logging.WARNING), Supervisor(grace_seconds=0.1) as supervisor:
        script = "sleep 60 >/dev/null 2>&1 & trap '' TERM; echo $! $$; exec sleep 60"
        supervisor.start(shell(script), heard.append)
        wait_until(lambda: heard)
    wait_until(lambda: not any(is_running(int(pid)) for pid in heard[0].split()))
    assert "did not stop in time" in caplog.text


SUPERVISING = """
import pathlib, sys, time
from functools import partial
from workers.process.durable import lock_folder
from workers.process.supervisor import Program, Supervisor
script = "PATH=/bin:/usr/bin; trap 'sleep 0.5; exit' TERM; echo $$; while :; do sleep 0.02; done"
with lock_folder(pathlib.Path(sys.argv[1])) as lock, Supervisor([lock]) as supervisor:
    supervisor.start(Program("role", ["/bin/sh", "-c", script]), partial(print, flush=True))
    time.sleep(60)
"""


def test_children_end_with_a_killed_supervisor_and_only_then_is_the_folder_free(tmp_path):
    command = [sys.executable, "-c", SUPERVISING, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        try:
            child = int(parent.stdout.readline())
            refusal = rf"another `plyfleet up` \(pid {parent.pid}\)"
            with pytest.raises(BadRequest, match=refusal), lock_folder(tmp_path):
                pass
        finally:
            parent.kill()
    with lock_folder(tmp_path):
        assert not is_running(child)


def test_a_file_is_no_data_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BadRequest, match="cannot use"), lock_folder(tmp_path / "file"):
        pass

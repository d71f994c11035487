"""`plyfleet shm` between a real C++ engine and a real worker."""

import os
import re
import secrets
import subprocess
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import posix_ipc
import pytest

from broker import BadRequest, TensorSpec
from broker.wire.signature import Signature
from tests.support.needs import need, with_all_programs
from tests.support.waiting import wait_until
from workers.bridges import shared_memory
from workers.bridges.shared_memory import BlockLayout, Bridge
from workers.bridges.shared_objects import Engine
from workers.models.model import Model

NEEDED = 4 + 128 * 4


class Reversi(Model):
    """Reversi's signature, with the value first: the bridge must still put it last."""

    inputs = {"board": TensorSpec("uint8", (2, 8, 8))}
    outputs = {"value": TensorSpec("float32", (1,)), "policy": TensorSpec("float32", (64,))}

    def __init__(self, weights):
        pass

    def predict(self, batch):
        planes = batch["board"].reshape(-1, 2, 64).astype(np.float32)
        return {"policy": planes[:, 0] / 2, "value": -planes[:, 1, :1]}


def reply_to(seed):
    return [(seed + at) % 5 / 2 for at in range(64)] + [-seed]


class CppEngine:
    def __init__(self, program, size, names=None):
        tag = secrets.token_hex(6)
        self.names = names or (f"/plyfleet-{tag}-t", f"/plyfleet-{tag}-m")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([program, *self.names, str(size)], **pipes)
        self.hear()

    def tell(self, command):
        print(command, file=self.process.stdin, flush=True)

    def hear(self):
        lines = []
        while (line := self.process.stdout.readline()) != "ok\n":
            assert line, "the engine has ended"
            lines.append([float(word) for word in line.split()])
        return lines

    def do(self, command):
        self.tell(command)
        return self.hear()

    @property
    def semaphore_value(self):
        with closing(posix_ipc.Semaphore(self.names[0])) as semaphore:
            return semaphore.value

    def is_linked(self):
        with Engine(*self.names) as engine:
            return not engine.is_gone()

    def close(self):
        with self.process:
            self.process.kill()
        with suppress(posix_ipc.ExistentialError):
            posix_ipc.unlink_semaphore(self.names[0])
        with suppress(posix_ipc.ExistentialError):
            posix_ipc.unlink_shared_memory(self.names[1])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path, source = (
        tmp_path_factory.mktemp("engine") / "engine",
        Path(__file__).parent / "engine.cpp",
    )
    command = [need("g++"), "-Wall", "-o", path, source, "-pthread", "-lrt"]
    subprocess.run(command, env=with_all_programs(), check=True)
    return path


@pytest.fixture
def start_engine(program):
    engines = []

    def start(size=NEEDED, names=None):
        engines.append(CppEngine(program, size, names))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()


@pytest.fixture
def engine(start_engine):
    return start_engine()


@pytest.fixture
def worker(serve):
    return serve("reversi", Reversi)


@pytest.fixture
def bridge(engine, fleet):
    """A bridge in this process, for stepping."""
    with Engine(*engine.names) as objects:
        yield Bridge(objects, fleet, "reversi", None, threading.Event())


LAYOUT = BlockLayout(Signature(Reversi.inputs, Reversi.outputs))


def start_bridge(plyfleet, engine, *options):
    return plyfleet.start("shm", *engine.names, "--model", "reversi", *options)


def test_several_engines_share_one_worker_and_quit(worker, plyfleet, start_engine):
    engines = {seed: start_engine(size) for seed, size in ((0, NEEDED), (70, 4096), (140, 520))}
    bridges = [start_bridge(plyfleet, engine) for engine in engines.values()]
    for bridge in bridges:
        bridge.wait_for("policy (64), value (1)")
    for seed, engine in engines.items():
        engine.tell(f"ask 60 {seed}")
    for seed, engine in engines.items():
        assert engine.hear() == [reply_to(seed + at) for at in range(60)]
        engine.do("code 2")
    for bridge, engine in zip(bridges, engines.values(), strict=True):
        assert bridge.wait() == 0
        assert re.search(r"the engine quit: 60 requests in \d+\.\d\d seconds", bridge.log)
        assert engine.semaphore_value == 1
        assert engine.is_linked()


def test_a_zeroed_segment_is_no_request_until_the_semaphore_is_released(worker, engine, bridge):
    bridge.step(LAYOUT)
    assert (bridge.requests, engine.semaphore_value) == (0, 0)
    engine.do("send 3")
    for _ in range(3):  # it meets its own reply twice, and leaves it alone
        bridge.step(LAYOUT)
    assert bridge.requests == 1
    assert engine.do("collect") == [reply_to(3)]


def test_it_sleeps_while_nobody_collects_the_reply(worker, engine, bridge, monkeypatch):
    """As when the engine was killed, or lets go of the semaphore while it thinks."""
    engine.do("send 1")
    engine.process.kill()
    bridge.step(LAYOUT)
    pauses = []
    clock = type("Clock", (), {"sleep": pauses.append, "monotonic": time.monotonic})
    monkeypatch.setattr(shared_memory, "time", clock)
    for _ in range(220):
        bridge.step(LAYOUT)
    assert sum(pauses) > 1
    assert max(pauses) <= 0.005


def test_a_segment_that_is_too_small_is_refused(worker, plyfleet, start_engine):
    engine = start_engine(NEEDED - 1)
    bridge = start_bridge(plyfleet, engine)
    assert bridge.wait() == 1
    assert "too small: it has 515 bytes and 'reversi' needs 516" in bridge.log
    assert engine.semaphore_value == 0
    assert engine.is_linked()


def test_missing_objects_are_named_and_not_made(server, plyfleet, engine):
    result = plyfleet.run("shm", *engine.names[::-1], "--model", "x", "--wait", 0, check=False)
    assert result.returncode == 1
    assert f"there is no semaphore called '{engine.names[1]}'" in result.stderr
    with pytest.raises(posix_ipc.ExistentialError):
        posix_ipc.Semaphore(engine.names[1])


def test_it_outlives_a_late_worker_a_wipe_and_a_freeze(server, serve, plyfleet, engine):
    bridge = start_bridge(plyfleet, engine, "--timeout", 0.2)
    engine.tell("ask 1 1")
    bridge.wait_for("no worker is serving 'reversi'")
    serve("reversi", Reversi)
    assert engine.hear() == [reply_to(1)]
    server.kill()
    engine.tell("ask 1 2")
    wait_until(lambda: bridge.log.count("trying again") == 2)
    server.start()
    assert engine.hear() == [reply_to(2)]
    seen = bridge.log.count("trying again")
    with server.frozen():
        engine.tell("ask 1 3")
        wait_until(lambda: bridge.log.count("trying again") > seen)
    assert engine.hear() == [reply_to(3)]
    assert bridge.stop() == 0
    assert "stopped: 3 requests" in bridge.log
    assert engine.is_linked()


def test_sigterm_in_an_outage_leaves_the_request_for_the_next_bridge(
    worker, serve, plyfleet, engine, bridge
):
    worker.stop()
    first = start_bridge(plyfleet, engine, "--timeout", 0.1)
    engine.do("send 9")
    first.wait_for("trying again")
    assert first.stop() == 0
    assert engine.semaphore_value == 1
    serve("reversi", Reversi)
    bridge.step(LAYOUT)
    assert engine.do("collect") == [reply_to(9)]


def test_it_ends_when_a_killed_engine_s_objects_are_removed(worker, plyfleet, engine):
    bridge = start_bridge(plyfleet, engine)
    assert engine.do("ask 1 4") == [reply_to(4)]
    engine.close()
    assert bridge.wait() == 0
    assert "the engine's objects are gone: 1 requests" in bridge.log


@pytest.mark.parametrize("which", ["semaphore", "segment"])
def test_losing_either_object_ends_it_even_with_no_fleet(engine, bridge, which, caplog):
    caplog.set_level("INFO")
    engine.do(f"unlink {which}")
    bridge.run()
    assert "the engine's objects are gone: 0 requests" in caplog.text


def test_it_does_not_mistake_a_new_engine_s_objects_for_its_own(engine, start_engine):
    with Engine(*engine.names) as objects:
        assert not objects.is_gone()
        engine.close()
        start_engine(names=engine.names)
        assert objects.is_gone()


def test_a_restart_is_noticed_without_inode_numbers(engine, start_engine, monkeypatch):
    fstat = os.fstat
    monkeypatch.setattr(os, "fstat", lambda fd: os.stat_result((0, 0, *fstat(fd)[2:])))
    with Engine(*engine.names) as objects:
        assert not objects.is_gone()
        engine.do("send 4")
        request = objects.memory[:]
        assert not objects.is_gone()
        assert (objects.memory[:], engine.semaphore_value) == (request, 1)
        engine.close()
        again = start_engine(names=engine.names)
        again.do("send 4")  # so the two segments hold the same bytes
        assert objects.is_gone()
        with Engine(*engine.names) as new:
            assert (new.memory[:], again.semaphore_value) == (request, 1)


def test_a_new_semaphore_for_the_same_segment_is_taken_up(engine):
    with Engine(*engine.names) as objects:
        posix_ipc.unlink_semaphore(engine.names[0])
        posix_ipc.Semaphore(engine.names[0], posix_ipc.O_CREX, initial_value=1).close()
        assert not objects.is_gone()
        assert objects.acquire()


@pytest.mark.parametrize(
    ("command", "cause"), [("code 7", "the segment's code is 7"), ("send 300", "holding 300")]
)
def test_what_cannot_be_answered_ends_it_with_the_semaphore_released(
    worker, engine, bridge, command, cause
):
    engine.do(command)
    with pytest.raises(BadRequest, match=cause):
        bridge.run()
    assert engine.semaphore_value == 1


def test_sizes_and_order_follow_the_signature():
    inputs = {"a": TensorSpec("float32", (2,)), "b": TensorSpec("int8")}
    outputs = {"z": TensorSpec("int64", (2, 2)), "y": TensorSpec("float32", (2,))}
    layout = BlockLayout(Signature(inputs, outputs))
    assert layout.size == 4 + 6 * 4
    read = layout.read(np.array([0, 5, 6, -7], "<i4").tobytes())
    assert {name: array.tolist() for name, array in read.items()} == {"a": [5, 6], "b": -7}
    reply = layout.encode({"y": np.array([0.5, 1.5]), "z": np.eye(2, dtype=int)})
    assert np.frombuffer(reply, "<f4").tolist() == [1, 0, 0, 1, 0.5, 1.5]
    for spec in (TensorSpec("str"), TensorSpec("int32", (-1,))):
        with pytest.raises(BadRequest, match="numbers of a fixed shape, and a is"):
            BlockLayout(Signature({"a": spec}, outputs))

"""Fixtures for private servers, workers and commands. No test touches a server of the user's."""

import gc
import os
import threading

import pytest
from hypothesis import settings

from broker import Client
from broker.connection.transport import Transport
from tests.support.processes import Commands
from tests.support.servers import Server
from tests.support.serving import FactorySource, Scale, ThreadWorker

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks TensorFlow


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PLYFLEET_") and not name.startswith(("PLYFLEET_TEST", "PLYFLEET_REF")):
            monkeypatch.delenv(name)
    # A stall on a busy test machine must not turn a Timeout into "Redis does not answer".
    monkeypatch.setattr("broker.client.lookup._DIAGNOSIS_SECONDS", 1.0)


@pytest.fixture(autouse=True)
def _commands_leave_the_process_as_it_was(monkeypatch):
    """A role that a test runs in this process would keep its signals, and watch the later tests."""
    monkeypatch.setattr("workers.commands.stop_on_signals", threading.Event)
    monkeypatch.setattr("workers.commands.watch_pulses", lambda limit, stop: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)


@pytest.fixture
def server(request, tmp_path, monkeypatch):
    """The server that commands and `Client()` use by default: a real one, if one is installed.

    `@on_both_servers`, from tests.support.servers, runs a test on fakeredis too.
    """
    with Server(tmp_path / "redis", fake=getattr(request, "param", None) == "fake") as server:
        monkeypatch.setenv("PLYFLEET_REDIS", server.url)
        yield server


@pytest.fixture
def transport(server):
    with Transport(server.url) as transport:
        yield transport


@pytest.fixture
def fleet(server):
    with Client(server.url, timeout=30) as client:
        yield client


@pytest.fixture
def serve(transport):
    """`serve(name, factory, game=, max_batch=, **settings)` starts a worker on a thread.

    `factory(weights)` makes a Model. Instead of a name, it takes a list of Sources.
    """
    workers = []

    def start(name="scale", factory=Scale, game=None, max_batch=None, **settings):
        sources = [FactorySource(name, factory, game, max_batch)] if isinstance(name, str) else name
        workers.append(ThreadWorker(transport, sources, **settings))
        return workers[-1]

    yield start
    for worker in workers:
        worker.stop()


@pytest.fixture
def plyfleet(tmp_path):
    """`plyfleet.run("status")` runs a command to its end, and `.start(...)` in the background."""
    commands = Commands(tmp_path)
    yield commands
    commands.close()

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from broker.registry.store import Registry
from tests.support.doubler import start_worker
from tests.support.proxy import Proxy
from workers.runs.folder import ModelFolder
from workers.training.collector import Collector
from workers.training.replay import ReplayLimits, ReplayStore


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def worker(plyfleet, server):
    """A process that is serving the model "double"."""
    return start_worker(plyfleet, server.url).wait_for("serving version")


@pytest.fixture
def collect(tmp_path):
    """`collect(transport, model)` runs the trainer's storing half, and gives its replay store."""
    stop, running = threading.Event(), []

    def start(transport, model):
        folder = ModelFolder(tmp_path / "data", model)
        folder.path.mkdir(parents=True)
        collector = Collector(Registry(transport, model), folder, store)
        running.append(pool.submit(collector.run, stop))
        return store

    store = ReplayStore(tmp_path / "replay.sqlite3", ReplayLimits())
    with closing(store), ThreadPoolExecutor() as pool:
        yield start
        stop.set()
    for collector in running:
        collector.result()

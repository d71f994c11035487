import threading

import pytest

from broker.registry.store import Registry
from tests.training.rig import MODEL, Rig, save_tiny_network


@pytest.fixture
def registry(transport):
    return Registry(transport, MODEL)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A .keras file for tic-tac-toe, with one layer, because that is quick to trace."""
    return save_tiny_network(tmp_path_factory.mktemp("networks") / "tiny.keras")


@pytest.fixture
def rig(registry, tmp_path, tiny):
    """`rig(...)` starts a trainer that the test steps itself. `restart=False` adds a second one."""
    rigs = []

    def start(source=tiny, data_dir=tmp_path / "data", restart=True, **options):
        if restart and rigs:
            rigs.pop().close()
        rigs.append(Rig(registry, data_dir, str(source), threading.Event(), **options))
        return rigs[-1]

    yield start
    for running in rigs:
        running.close()

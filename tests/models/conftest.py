from dataclasses import fields

import pytest

from broker.registry.store import Registry
from workers.models.runtimes.converter import CONVERTER
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec


@pytest.fixture(scope="session")
def converter():
    """Keeps one child for all the tests, since starting it takes seconds."""
    CONVERTER.join("tests")
    yield
    CONVERTER.leave("tests")


@pytest.fixture
def source(converter):
    """Opens a source, from the fields of a ModelSpec and of RuntimeOptions."""
    opened = []

    def open_one(*spec, **options):
        runtime = {f.name: options.pop(f.name) for f in fields(RuntimeOptions) if f.name in options}
        opened.append(open_source(ModelSpec(*spec, **options), RuntimeOptions(**runtime)))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()


@pytest.fixture
def registry(transport):
    """Makes registries of one model, as separate processes would have."""
    return lambda: Registry(transport, "net")

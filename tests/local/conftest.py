import pytest

from tests.local.processes import MODELS, Up


@pytest.fixture
def up(plyfleet, tmp_path):
    """`up(*arguments, fake=False)` starts `plyfleet up` in the test's folder, on a free port."""
    (tmp_path / "models.py").write_text(MODELS)

    def start(*arguments, fake=False):
        return Up.start(plyfleet, arguments, fake)

    return start

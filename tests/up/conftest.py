import pytest

from tests.support.servers import server_program
from tests.up.processes import MODELS, Up


@pytest.fixture
def up(plyfleet, tmp_path):
    """`up(*arguments, fake=False)` starts `plyfleet up` in the test's folder, on a free port."""
    (tmp_path / "models.py").write_text(MODELS)

    def start(*arguments, fake=False):
        if not fake:
            server_program()
        return Up(plyfleet, arguments, fake)

    return start

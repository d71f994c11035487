import pytest
from typer.testing import CliRunner

from cli import app
from tests.local.conftest import up
from tests.training.conftest import registry, rig, tiny

__all__ = ["registry", "rig", "tiny", "up"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    """`command("status --json")` runs in this process and the test's folder, and gives its output.

    Its default Redis is a socket where none listens.
    """
    monkeypatch.chdir(tmp_path)
    for module in ("broker.connection.addresses", "workers.runs.library"):
        monkeypatch.setattr(f"{module}.DEFAULT_URL", f"unix://{tmp_path}/none")

    def run(words, status=0, **options):
        result = CliRunner().invoke(app, words.split(), catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return run

import pytest
from typer.testing import CliRunner

from cli import app


@pytest.fixture
def predict(server, tmp_path, monkeypatch, caplog):
    """Runs the command in this process. It gives what was printed, or for a failure, why."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, model="scale", status=0, **options):
        command = ["predict", "--model", model, *arguments]
        result = CliRunner().invoke(app, command, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result.output if status else result.stdout

    return run

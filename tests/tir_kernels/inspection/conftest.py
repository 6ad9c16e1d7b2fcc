import pytest
from typer.testing import CliRunner

from tir_kernels.cli import app


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs tirk in an empty folder, for Hopper, and insists on an exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, [*arguments, "--arch", "sm_90a"], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run

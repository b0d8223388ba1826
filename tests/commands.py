"""The streamfold command: in this process for speed, or in its own where that matters."""

import subprocess
import sys

from typer.testing import CliRunner

from streamfold.cli.main import app

COMMAND = [sys.executable, "-m", "streamfold"]


def invoke(*arguments):
    """A StreamfoldError is raised, not printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def spawn(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)

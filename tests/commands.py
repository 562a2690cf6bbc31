"""Running the command line in a test."""

import csv

from typer.testing import CliRunner

from nearvote.cli import app


def run_command(line, exit_code=0, given=None):
    result = CliRunner().invoke(app, line, given, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def written(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))

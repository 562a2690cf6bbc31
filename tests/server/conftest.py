import pytest

from tests.commands import run_command


@pytest.fixture
def run(tmp_path, monkeypatch, client):
    """Runs a command in an empty folder, against the `client`'s server."""
    monkeypatch.chdir(tmp_path)
    return lambda line, where=f"--server {client.server.address}", **options: run_command(
        f"{line} {where}", **options
    )

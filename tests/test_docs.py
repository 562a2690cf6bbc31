"""The manual's samples, run as they stand."""

import os
import re
import shutil
import subprocess

import pytest

from nearvote_client import loadtest
from tests.commands import run_command, written
from tests.conftest import skip_without
from tests.processes import ROOT, environment

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def loans(client):
    client.fit(
        "loans",
        {"age": [25, 40, 58], "income": [30_000, 82_000, 61_000]},
        ["bad", "good", "good"],
        k=1,
    )
    return client.server.address


@pytest.mark.parametrize(
    "page", [page for page in PAGES if samples(page, "python")], ids=lambda page: page.name
)
def test_the_python_samples_print_what_they_say(client, page, capsys):
    """A comment after a `print` is the start of what it prints."""
    code = "\n".join(samples(page, "python"))
    exec(code.replace("127.0.0.1:50051", client.server.address), {})
    printed, promised = (
        capsys.readouterr().out.splitlines(),
        re.findall(r"print\(.*\)  # (.*)", code),
    )
    assert promised
    assert [line for line in promised if not any(each.startswith(line) for each in printed)] == []


def test_the_commands_run(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (
        f"L{i},{20 + i % 41},{900 * i},{'good' if i % 41 + i / 5 > 30 else 'bad'}"
        for i in range(100)
    )
    for name in ("past.csv", "new.csv"):
        (tmp_path / name).write_text(
            "\n".join(["loan_id,age,income,outcome", *(rows := list(rows))])
        )
    *commands, load_test = "".join(samples(ROOT / "docs/command-line.md", "sh")).splitlines()
    for command in commands:
        run_command(f"{command.removeprefix('nearvote ')} --server {client.server.address}")
    assert len(written("scored.csv")) == 100
    with pytest.raises(SystemExit, match=r"^0$"):
        loadtest.main(load_test.replace("127.0.0.1:50051", client.server.address).split()[1:])


def test_the_node_client(loans):
    skip_without((ROOT / "examples/node/node_modules").exists(), "`npm install` in examples/node")
    command = ["node", ROOT / "examples/node/predict.js", "loans", "age=45", "income=79000"]
    assert (
        subprocess.check_output(command, env=environment(NEARVOTE_SERVER=loans), text=True)
        == "label: good\n"
    )


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_the_grpcurl_call(loans):
    (call,) = (
        sample for sample in samples(ROOT / "docs/grpc.md", "sh") if sample.startswith("grpcurl")
    )
    assert '"text": "good"' in subprocess.check_output(
        call.replace("127.0.0.1:50051", loans), shell=True, text=True
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not os.path.exists(page.parent / target)] == []

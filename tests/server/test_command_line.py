import csv
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from nearvote.cli import app
from nearvote_client import Client, InvalidInputError
from tests.conftest import HAS_CARD
from tests.processes import NEARVOTE, environment, server_process

CLEAN = "id,age,income,label\nx1,30,60.5,007\nx2,60,30.25,7\nx3,90,90,=refusé\n"


@pytest.fixture
def run(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)

    def command(line, where=f"--server {client.server.address}", exit_code=0):
        result = CliRunner().invoke(app, f"{line} {where}", catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return command


def written(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("age", "AGE").replace("label", "Label"),
        "Loans, by age\n\n" + CLEAN.replace("\nx2", "\n,,,\n\nx2"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result(run, tmp_path, text):
    (tmp_path / "clean.csv").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "saved.csv").write_bytes(text.encode())
    assert "3 rows, 2 features; classify label" in run("fit m saved.csv --target label --id id --k 1")
    for source in ("clean.csv", "saved.csv"):
        run(f"score m {source} --output out.csv --id id")
        assert written("out.csv")[1:] == [["x1", "007", ""], ["x2", "7", ""], ["x3", "'=refusé", ""]]


def test_a_bad_row_keeps_its_place(run, tmp_path):
    np.save("rows.npy", [[0, -1], [9, 2]])
    np.save("queries.npy", [1, np.nan, 8])
    (tmp_path / "queries.csv").write_text("x\n1\nn/a\n8\n")
    run("fit m rows.npy --target -1 --task regress --k 1")
    for source, cause in (("queries.npy", "missing"), ("queries.csv", "'n/a', which is not a number")):
        assert "1 failed" in run(f"score m {source} --output out.csv", exit_code=3)
        assert [(row[0], cause in row[1]) for row in written("out.csv")[1:]] == [
            ("-1", False),
            ("", True),
            ("2", False),
        ]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (CLEAN, "fit n in.csv --target label", "row 1: column 'id' is 'x1'"),
        (CLEAN, "fit n in.csv --target grade", "no column 'grade'"),
        (CLEAN + "x4,1\n", "fit n in.csv --target label --id id", "Expected 4 columns, got 2: x4,1"),
        (CLEAN + "x4,1,2,\n", "fit n in.csv --target label --id id", "row 4: column 'label' is empty"),
        ("a;label\n1,234;x\n", "fit n in.csv --target label", "'1,234', which is not a number"),
        ("", "fit n in.csv --target label", "is empty"),
        (CLEAN, "score m in.csv --output in.csv", "overwrite the input"),
        ("age\n1\n", "score m in.csv --output out.csv", "no column 'income'"),
    ],
)
def test_a_bad_file_names_its_cause(run, client, tmp_path, text, line, message):
    client.fit("m", {"age": [1], "income": [1]}, ["a"], k=1)
    (tmp_path / "in.csv").write_text(text, encoding="utf-8")
    with pytest.raises(InvalidInputError, match=message):
        run(line)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    assert (tmp_path / "in.csv").read_text(encoding="utf-8") == text


def test_embedded_commands_share_a_data_directory(run, tmp_path):
    (tmp_path / "in.csv").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "more.csv").write_text("income,label,age,id\n60,1,30,x1\n5,2,5,4\n")
    embedded = "--data-dir data --backend faiss"
    run("fit m in.csv --target label --id id", embedded)
    run("fit other in.csv --target age --task regress --features income", embedded)
    assert "1 inserted, 1 replaced" in run("upsert m more.csv --id id", embedded)
    assert "1 deleted, 1 not found" in run("delete m x2 x9", embedded)
    run("configure m --k 1", embedded)
    run("score m more.csv --output out.csv", embedded)
    assert written("out.csv") == [["prediction", "error"], ["1", ""], ["2", ""]]
    run("drop m", "--data-dir data")
    assert [line.split()[:2] for line in run("models", embedded).splitlines()[1:]] == [["other", "3"]]


def test_the_demo_beats_its_baseline(run):
    output = run("demo --rows 3000", "--backend faiss")
    accuracy, baseline = (float(word.strip("%;")) for word in output.split() if "%" in word)
    assert accuracy > baseline + 10
    assert "One decision: default" in output


def test_other_hosts_need_consent(run):
    assert "--insecure" in run("serve --host 0.0.0.0 --in-memory", "", exit_code=2)


@pytest.mark.skipif(HAS_CARD, reason="needs a machine with no GPU")
def test_with_no_gpu_auto_says_why_and_cuda_is_an_error():
    with server_process("--in-memory") as server, Client(server.address) as client:
        assert client.info().backend == "cpu"
    assert "backend cpu" in server.log
    assert "cuda backend cannot load" in server.log or "no usable GPU" in server.log
    assert server.returncode == 0
    command = [*NEARVOTE, "serve", "--in-memory", "--port", "0", "--backend", "cuda"]
    failed = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert (failed.returncode, failed.stderr[:7], failed.stderr.count("\n")) == (1, "error: ", 1)


def test_without_numba_auto_takes_faiss():
    command = [
        sys.executable,
        "-c",
        "import sys; sys.modules['numba'] = sys.modules['cupy'] = None; import nearvote.__main__",
    ]
    with server_process("--in-memory", command=command) as server, Client(server.address) as client:
        assert client.info().backend == "faiss"

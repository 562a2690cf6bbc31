import subprocess
import sys

import pytest

from nearvote_client import Client
from tests.commands import written
from tests.conftest import HAS_CARD
from tests.processes import NEARVOTE, environment, server_process

CLEAN = "id,age,income,label\nx1,30,60.5,007\nx2,60,30.25,7\nx3,90,90,=refusé\n"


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
    assert written("out.csv") == [{"prediction": label, "flags": "", "error": ""} for label in "12"]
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

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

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
    assert [line.split()[:2] for line in run("models", embedded).splitlines()[1:]] == [
        ["other", "3"]
    ]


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


@pytest.fixture
def loans(run):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "income": generator.random(300),
            "$debt$": generator.random(300),
            "bank": list("abc") * 100,
        }
    )
    table["price"] = table["income"] + generator.random(300) / 9
    table["outcome"] = np.where(table["price"] > 0.5, "good", "$\\bad$\x1b[2J")
    table.to_csv("loans.csv", index=False)
    run("fit m loans.csv --target outcome --features income,$debt$ --attributes bank --k auto")
    run("fit prices loans.csv --target price --features income,$debt$,bank")


def test_tune_and_evaluate(run, client, loans):
    assert "300 rows, leaving out each bank" in run(
        "tune m --k 1-3,9 --group bank --scales none,robust --apply"
    )
    best = (
        client.model("m")
        .tune(k=[1, 2, 3, 9], group="bank", weights="all", scales=["none", "robust"])
        .best
    )
    assert (client.model("m").info().k, client.model("m").info().weights) == best[:2]
    assert "baseline" in run("tune prices --held-out loans.csv --scoring r2")
    output = run("evaluate m --output doubtful.csv")
    assert f"contradict: {len(written('doubtful.csv'))}\n" in output
    assert "\x1b" not in output
    assert "residuals" in run("evaluate prices --folds 3")


def test_explain_and_score_with_uncertainty(run, loans):
    assert "  income is higher: 0.9 against about" in run("explain m --row 'income=0.9,$debt$=0.5'")
    assert "price is about" in run("explain prices --like 7")
    assert run("explain m loans.csv --limit 2").count("loans.csv, line") == 2
    run("score prices loans.csv --output out.csv --coverage 0.9 --quantiles 0.5 --novelty")
    row = {name: float(cell or 0) for name, cell in written("out.csv")[0].items()}
    assert row["lower"] < min(row["prediction"], row["quantile_0.5"]) < row["upper"]
    run("score m loans.csv --output out.csv --coverage 0.9")
    assert all(row["prediction"] in row["set"] for row in written("out.csv"))


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(
    "line",
    ["m k --k 1-5", "m confusion", "m regions --like 3", "prices regions", "prices confusion"],
)
def test_pictures(run, loans, line):
    run(f"plot {line} --output out.png")
    assert np.std(imread("out.png")) > 0.05
    run(f"plot {line} --output out.svg")
    assert ElementTree.parse("out.svg").getroot().tag.endswith("svg")


def test_every_option_has_a_variable(run, client, monkeypatch):
    monkeypatch.setenv("NEARVOTE_SERVER", client.server.address)
    client.fit("seen", [1], ["a"])
    assert "seen" in run("models", "")
    monkeypatch.setenv("NEARVOTE_HOST", "0.0.0.0")
    assert "--insecure" in run("serve", "", exit_code=2)


def test_health(run, client):
    assert run("health") == "SERVING\n"
    client.server._stop_being_ready()
    assert run("health", exit_code=1) == "NOT_SERVING\n"


def test_settings_reach_the_model(run, client, loans):
    run("configure m --ties nearest --weights gaussian --bandwidth 0.5 --class-weights good=2")
    info = client.model("m").info()
    assert (info.ties, info.weights, info.bandwidth) == ("nearest", "gaussian", 0.5)
    assert info.class_weights == {"good": 2}


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", *NEARVOTE[1:], "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "grpc", "pyarrow"}

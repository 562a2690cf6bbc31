"""Bulk scoring: the output, and jobs that are interrupted."""

import os
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nearvote.files import delimited, scoring
from nearvote_client import Client, InvalidInputError, UnavailableError
from tests.commands import written
from tests.conftest import eventually
from tests.processes import NEARVOTE, environment, server_process


@pytest.fixture
def model(client):
    return client.fit(
        "m", {"x": [0, 9], "home": ["rent", "own"]}, ["=A1", "-1"], ids=["@p", "q"], k=1
    )


def many_rows(n_rows):
    pd.DataFrame({"n": range(n_rows), "x": np.arange(n_rows) % 10, "home": "rent"}).to_csv(
        "in.csv", index=False
    )


def test_a_bad_row_keeps_its_place(run, client, model):
    np.save("rows.npy", [[0, -1], [9, 2]])
    np.save("queries.npy", [1, np.nan, 8])
    Path("queries.csv").write_text("x\n1\n\n8\n")
    run("fit bare rows.npy --target -1 --task regress --k 1")
    for source in ("queries.npy", "queries.csv"):
        assert "1 failed" in run(f"score bare {source} --output out.csv", exit_code=3)
        assert [row["prediction"] or row["error"] for row in written("out.csv")] == [
            "-1",
            "column 0 is missing (NaN)",
            "2",
        ]
    Path("in.csv").write_text("n,x,home\n1,ten,own\n2,9\n\n3,,\n4,9,boat\n")
    assert "4 rows; 3 failed, see its error column; skipped 1 empty" in run(
        "score m in.csv --output out.csv", exit_code=3
    )
    assert [row["error"] or row["flags"] for row in written("out.csv")] == [
        "column 'x' is 'ten', which is not a number",
        "the row has 2 cells, and the header has 3",
        "every feature is missing",
        "unseen home",
    ]


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl", "out.tsv.gz", "out.csv"])
def test_formats_and_extra_columns(run, model, output):
    Path("in.csv").write_text("+note,x,home\n=cmd|' /C calc'!A0,0,rent\n-2.5e3,9,own\n")
    run(f"score m in.csv --output {output} --keep-all --probabilities --neighbors")
    if output.endswith(("parquet", "jsonl")):
        table = (
            pd.read_parquet(output)
            if "parquet" in output
            else pd.read_json(output, lines=True, dtype=False)
        )
        mark = ""
    else:
        table = pd.read_csv(output, sep="\t" if "tsv" in output else ",", dtype={"x": str})
        mark = "'"
    assert table.drop(columns=["flags", "error"]).to_dict("list") == {
        f"{mark}+note": [f"{mark}=cmd|' /C calc'!A0", "-2.5e3"],
        "x": ["0", "9"],
        "home": ["rent", "own"],
        "prediction": [f"{mark}=A1", "-1"],
        "probability_-1": [0, 1],
        "probability_=A1": [1, 0],
        "neighbor_1": [f"{mark}@p", "q"],
        "distance_1": [0, 0],
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in.csv --output ./in.csv", "overwrite the input"),
        ("*.csv --output link.csv", "overwrite the input"),
        ("in.csv --output old.tsv --keep-all", "write over the input's column 'Prediction'"),
        ("in.csv --output old.tsv --keep age", "no column 'age'"),
        ("in.csv old.tsv --output out.csv", "old.tsv has no column 'x'"),
        ("in.csv --output out.xls", "must end in"),
        ("in.csv --output no/out.csv", "cannot write"),
        ("in.csv --output old.tsv --k 3", "k is 3"),
    ],
)
def test_a_refused_job_changes_no_file(run, model, line, message):
    Path("in.csv").write_text("x,home,Prediction\n1,own,z\n")
    Path("old.tsv").write_text("earlier\nresults\n")
    os.link("in.csv", "link.csv")
    before = {path: path.read_text() for path in Path().iterdir()}
    with pytest.raises(InvalidInputError, match=message):
        run(f"score m {line}")
    assert {path: path.read_text() for path in Path().iterdir()} == before
    run("score m in.csv --output old.tsv --keep-all --prefix new_")


@pytest.mark.parametrize("change", [None, "input", "model", "options"])
def test_an_interrupted_job_resumes_unless_something_has_changed(run, model, monkeypatch, change):
    many_rows(3000)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2000)
    score_part = scoring.Job._score

    def fail_late(job, part):
        if int(part.kept["n"][0].as_py()) > 1500:
            raise UnavailableError("gone")
        return score_part(job, part)

    with monkeypatch.context() as patch:
        patch.setattr(scoring.Job, "_score", fail_late)
        with pytest.raises(UnavailableError):
            run("score m in.csv --output out.csv --id n")
    assert sorted(os.listdir()) == [".out.csv.unfinished", "in.csv"]
    if change == "input":
        many_rows(3001)
    elif change == "model":
        model.upsert({"x": [1], "home": ["rent"]}, ["new"], ids=["r"])
    report = run("score m in.csv --output out.csv --id n" + " --k 2" * (change == "options"))
    assert ("before an interruption" in report) == (change is None)
    queries = pd.read_csv("in.csv")
    scored = pd.read_csv("out.csv", dtype={"prediction": str})
    assert scored["n"].equals(queries["n"])
    assert (
        scored["prediction"].str.lstrip("'").tolist()
        == model.predict(queries, k=1 + (change == "options")).tolist()
    )
    assert sorted(os.listdir()) == ["in.csv", "out.csv"]


def test_a_job_outlasts_a_killed_server_and_its_own_death(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    many_rows(600_000)
    options = "--data-dir", "data", "--backend", "faiss"

    def n_parts():
        return len(list(Path(".out.parquet.unfinished").glob("*.arrow")))

    with server_process(*options) as server, Client(server.address) as client:
        client.fit("m", {"x": np.arange(40) / 4}, np.arange(40) / 4, k=1)
        command = [
            *NEARVOTE,
            "score",
            "m",
            "in.csv",
            "--output",
            "out.parquet",
            "--id",
            "n",
            "--server",
            server.address,
        ]
        with subprocess.Popen(command, env=environment()) as job:
            eventually(n_parts, "a part was scored")
            job.kill()
        assert not Path("out.parquet").exists()
        earlier = n_parts()
        job = subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True)
        eventually(lambda: n_parts() > earlier, "the job carried on")
        server.kill()
    assert job.poll() is None
    with server_process(*options, "--port", server.address.rpartition(":")[2]):
        assert "before an interruption" in job.communicate(timeout=100)[0]
    scored = pd.read_parquet("out.parquet")
    assert (job.returncode, scored["n"].astype(int).tolist()) == (0, list(range(600_000)))
    assert np.array_equal(scored["prediction"], np.arange(600_000) % 10)


def test_memory_does_not_grow_with_the_file(run, model, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 1 << 15)
    peaks = []
    for n_rows in (1, 30_000, 300_000):
        many_rows(n_rows)
        tracemalloc.start()
        run("score m in.csv --output out.csv --keep-all")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]

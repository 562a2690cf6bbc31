import json
import time

import numpy as np
import pytest

from nearvote.snapshot.snapshot import Snapshot
from nearvote_client import ResourceError
from nearvote_client.loadtest import Tally, main

TABLE = {
    "Age": [20, 30, 40],
    "home": ["rent", "own", "rent"],
    "since": np.arange(3).astype("M8[D]"),
}


@pytest.fixture
def load(client, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client.fit("m", TABLE, ["a", "b", "a"], k=1)

    def run(line):
        with pytest.raises(SystemExit) as caught:
            main(f"m --server {client.server.address} --seconds 0.3 {line}".split())
        printed = capsys.readouterr().out
        return caught.value.code, json.loads(printed) if "--json" in line else printed

    return run


@pytest.mark.parametrize(
    "line", ["", "--stream --rows 70", "--stored --rate 50", "--processes 2 --callers 3"]
)
def test_it_counts_the_calls_that_the_server_saw(load, client, line):
    code, figures = load(f"{line} --json")
    rows = 70 if "--rows" in line else 1
    n_processes = 2 if "--processes" in line else 1
    searched = client.server.metrics.registry.get_sample_value("nearvote_searched_rows_total")
    assert (code, figures["errors"], searched) == (
        0,
        {},
        1 + (figures["calls"] + n_processes) * rows,
    )
    assert 0 < figures["p50_ms"] <= figures["p99.9_ms"] <= figures["max_ms"]


def test_at_a_fixed_rate_waiting_to_be_sent_counts(load, monkeypatch):
    search = Snapshot.search
    monkeypatch.setattr(
        Snapshot, "search", lambda *arguments: time.sleep(0.1) or search(*arguments)
    )
    code, figures = load("--seconds 2 --rate 100 --callers 1 --json")
    assert (code, figures["calls"] + figures["errors"]["NOT_SENT"]) == (3, 200)
    assert figures["max_ms"] >= figures["calls"] * 90


@pytest.mark.parametrize("mode", ["", "--stream"])
def test_errors_are_counted_by_code(load, monkeypatch, mode):
    search = Snapshot.search
    allowed = [1]

    def failing(*arguments):
        if not (allowed and allowed.pop()):
            raise ResourceError("full")
        return search(*arguments)

    monkeypatch.setattr(Snapshot, "search", failing)
    code, figures = load(f"{mode} --json")
    assert (code, list(figures["errors"]), figures["error_share"]) == (3, ["RESOURCE_EXHAUSTED"], 1)


def test_thresholds_and_the_report(load):
    code, printed = load("--max-p99 0.001 --min-rate 1e9")
    assert (code, printed.count("missed: "), "#" * 40 in printed) == (3, 2, True)


def test_queries_from_files(load, tmp_path):
    (tmp_path / "q.csv").write_text(
        "Loans\n\nHOME;age;since\nown;25;2020-01-01\n\nrent;NA;2021-01-01\n", "utf-8-sig"
    )
    (tmp_path / "q.jsonl").write_text('{"age": 1, "home": "own", "since": "2020-01-01"}\n')
    (tmp_path / "bad.csv").write_text("age,home,since\nold,own,2020-01-01\n")
    assert (load("--queries q.csv")[0], load("--queries q.jsonl --rows 5")[0]) == (0, 0)
    assert "line 2: 'old' is not" in load("--queries bad.csv")[0]


def test_percentiles_are_within_one_percent():
    tally = Tally(1)
    latencies = np.random.default_rng(0).lognormal(-5, 1, 20_000)
    for latency in latencies:
        tally.count(latency)
    for level in (50, 99, 99.9):
        expected = 1000 * np.percentile(latencies, level, method="inverted_cdf")
        assert tally.summary()[f"p{level}_ms"] == pytest.approx(expected, rel=0.01)

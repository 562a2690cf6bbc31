"""Minutes on a card are scarce, so the GPU check is rehearsed. The checkers are checked too."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest

from benchmarks.gpu.processes import Child
from benchmarks.gpu.summary import summary
from benchmarks.truth import Truth
from tests import hard_data, reference
from tests.conftest import skip_without
from tests.processes import ROOT


def test_the_gpu_check_runs_on_a_gpu_hosts_python(software_card, tmp_path):
    python = ROOT / ".venv-gpu-host" / "bin" / "python"
    skip_without(python.exists(), "Python 3.12, and `make gpu-wheels .venv-gpu-host/.ready`")
    arguments = f"ARGS=--rehearse --output {tmp_path / 'check.json'}"
    command = ["make", "gpu-check", f"PYTHON={python}", arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    written = json.loads((tmp_path / "check.json").read_text())
    assert written["measured"] is False
    assert set(written["stages"]) == {"bandwidth", "conformance", "huge", "memcheck", "service"}
    assert len(written["results"]) == 6
    assert [timing["wrong"] for timing in written["timings"] if "wrong" in timing] == [0, 0, 0]


def test_a_process_is_stopped_at_its_limit_and_keeps_what_it_printed():
    child = Child([sys.executable, "-c", "print('first', flush=True); input()"])
    assert next(child.lines(time.monotonic() + 60)) == "first"
    assert list(child.lines(time.monotonic())) == []
    assert (child.status, child.log) == ("stopped at its time limit", "first\n")


def test_the_speed_target_counts_the_best_peer_of_any_precision():
    def timing(contestant, seconds, **more):
        same = {"shape": "9 × 9, k = 1", "size": 1, "wrong": 0}
        return {"contestant": contestant, "seconds": seconds, **same, **more}

    ours = timing("nearvote", 1, device_ms=9, kernel_ms={"settle": 1, "walk": 3}, verified=5)
    timings = [ours, timing("torch TF32", 4), timing("FlashLib Triton bf16", 1.5)]
    text = summary({"measured": True, "card": "X", "stages": {}, "results": [], "timings": timings})
    assert "| 1.5× | **missed** |" in text
    assert "`walk`, 75%" in text


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("n_values", [3, 20])
def test_wrong_neighbors_are_counted(metric, n_values):
    rows, queries = hard_data.rows_and_queries(hard_data.gaussian, 500, n_values, 4)
    ranked, truth = (
        reference.nearest(reference.keys(rows, queries, metric), 6)[1],
        Truth(rows, queries, 5, metric),
    )
    counts = [
        truth.count_wrong(found)
        for found in (ranked[:, :5], ranked[:, 1:], np.repeat(ranked[:, :1], 5, axis=1))
    ]
    assert counts == [0, 4, 16]

"""Minutes on a card are scarce, so the GPU check is rehearsed here. The benchmarks' checker is checked too."""

import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.truth import Truth
from tests import hard_data, reference
from tests.processes import ROOT, environment


def test_the_gpu_check_runs_on_the_emulator(emulated, tmp_path):
    arguments = f"ARGS=--rehearse --output {tmp_path / 'check.json'}"
    command = ["make", "gpu-check", f"PYTHON={sys.executable}", arguments]
    result = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    written = json.loads((tmp_path / "check.json").read_text())
    assert written["measured"] is False
    counts = {stage["stage"]: len(stage["results"]) for stage in written["stages"]}
    assert counts == {"conformance": 0, "start-up": 1, "huge": 1, "service": 3, "speed": 17}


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

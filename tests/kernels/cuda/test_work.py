"""The emulator cannot time a kernel, but it counts its work. These tests hold that work near the floor."""

from collections import Counter

import numpy as np
import pytest

from nearvote_kernels import Queries, Rows, Space, metric_named
from nearvote_kernels.cuda.plan import plan_search, screen_stages
from tests import hard_data, reference

N_ROWS, K = 40_000, 10


def search(cuda, emulated, make, n_values, n_queries, metric="euclidean", n_rows=N_ROWS, k=K):
    values, queries = hard_data.rows_and_queries(make, n_rows, n_values, n_queries)
    index = cuda.build(Rows(values), Space(metric_named(metric), np.ones(n_values)))
    before = Counter(emulated.counts)
    found = index.search(Queries(queries), k)
    work = emulated.counts - before
    expected = reference.nearest(reference.keys(values, queries[:2], metric), k)
    assert np.array_equal(found.rows[:2], expected[1])
    return found, work


@pytest.mark.parametrize(
    ("n_queries", "padded", "most_verified"), [(1, 16, 2200), (64, 64, 1000), (128, 128, 500)]
)
def test_the_int8_screen_reads_each_code_once(cuda, emulated, n_queries, padded, most_verified):
    found, work = search(cuda, emulated, hard_data.gaussian, 64, n_queries)
    assert 0.9 <= work["code_bytes"] / (N_ROWS * 64) <= 1.01
    assert 0.9 <= work["mma"] / (N_ROWS * 64 * padded / (16 * 8 * 32)) <= 1.01
    assert work["value_bytes"] == 4 * 64 * (found.verified.sum() + n_queries), (
        "only survivors' rows are read"
    )
    assert found.verified.mean() <= most_verified
    n_stages = len(screen_stages(313, plan_search(N_ROWS, n_queries, K)))
    assert (work["launches"], work["syncs"]) == (5 + 3 * n_stages, 1)
    assert n_stages <= 5


def test_the_float_screen_reads_each_row_once(cuda, emulated):
    found, work = search(cuda, emulated, hard_data.gaussian, 32, 64, "manhattan")
    assert work["value_bytes"] - 4 * 32 * found.verified.sum() <= 1.01 * N_ROWS * 32 * 4
    assert (found.verified.mean() <= 800, work["syncs"], work["mma"]) == (True, 1, 0)


@pytest.mark.parametrize("make", hard_data.ALL)
def test_a_narrow_table_is_pruned(cuda, emulated, make):
    _, work = search(cuda, emulated, make, 4, 100, n_rows=100_000)
    # The first k copies of a point lie in up to k leaves. How many depends on NumPy's partition on this CPU.
    share = 0.2 if make is hard_data.lattice else 0.05
    itemsize = 8 if make is hard_data.large_offset else 4
    assert work["value_bytes"] / (100 * 100_000 * 4 * itemsize) < share
    assert (work["launches"] <= 14, work["syncs"]) == (True, 1)


@pytest.mark.parametrize("make", hard_data.ALL)
def test_hard_data_never_needs_more_than_the_int8_pass(cuda, emulated, make):
    """That pass reads a quarter of the bytes of a float32 scan, and the survivors are a few percent."""
    found, work = search(cuda, emulated, make, 64, 70)
    assert work["code_bytes"] <= 1.1 * N_ROWS * 64
    assert found.verified.mean() <= 0.04 * N_ROWS
    assert work["syncs"] == 1


def test_a_million_identical_rows_cost_almost_nothing(cuda, emulated):
    found, work = search(cuda, emulated, hard_data.identical, 12, 2, n_rows=1_000_000)
    assert found.verified.max() <= 2 * K
    assert work["code_bytes"] <= K * 128 * 32


def test_when_int8_is_too_coarse_one_float_pass_follows(cuda, emulated):
    def one_column_swamps_the_rest(generator, n, d):
        values = hard_data.gaussian(generator, n, d)
        values[:, 0] += 10_000 * (np.arange(n) % 2)
        return values

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nearvote_kernels.layout.survey._MAX_CELLS", 1)
        found, work = search(cuda, emulated, one_column_swamps_the_rest, 64, 70)
    float_bytes = work["value_bytes"] - 4 * 64 * found.verified.sum()
    assert work["screen_float_64"] > 0
    assert (float_bytes / 2 + work["code_bytes"]) / (N_ROWS * 64 * 4) <= 1.3, (
        "two blocks of queries read the rows"
    )
    assert found.verified.mean() <= 0.12 * N_ROWS
    assert work["syncs"] == 3

"""The software card cannot time a kernel, but it counts its work. This holds it near the floor."""

from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest

from nearvote_kernels import Filter, Queries, Rows, Space, metric_named
from tests import hard_data, reference, softcard

N_ROWS = 40_000
K = 10

pytestmark = pytest.mark.usefixtures("software_card")


def counted_search(index, queries, k=K):
    """Return the answer, and the card's counts, with the bytes read of codes and of values."""
    resident = index.resident
    watched = {"value_bytes": (resident.table.values["values"], index.rows.values.nbytes)}
    if resident.n_chunks:
        code_bytes = resident.n_positions * resident.n_chunks * 16
        watched["code_bytes"] = (resident.tiles.values["codes"], code_bytes)
    before = Counter(softcard.counts)
    with ExitStack() as watches:
        for name, (buffer, n_bytes) in watched.items():
            watches.enter_context(softcard.watch(name, buffer.address, n_bytes))
        found = index.search(queries, k)
    return found, softcard.counts - before


def search(cuda, make, n_values, n_queries, metric="euclidean", n_rows=N_ROWS):
    values, queries = hard_data.rows_and_queries(make, n_rows, n_values, n_queries)
    index = cuda.build(Rows(values), Space(metric_named(metric), np.ones(n_values)))
    found, work = counted_search(index, Queries(queries))
    expected = reference.nearest(reference.keys(values, queries[:2], metric), K)
    assert np.array_equal(found.rows[:2], expected[1])
    return found, work


@pytest.mark.parametrize(("n_queries", "padded", "seed_tiles"), [(1, 16, 384), (128, 128, 64)])
def test_the_int8_screen_takes_each_pair_once_after_its_seed(cuda, n_queries, padded, seed_tiles):
    n_rows = 200_000
    found, work = search(cuda, hard_data.gaussian, 64, n_queries, n_rows=n_rows)
    rows_a_query = work["multiply_adds"] / (padded * 64)
    assert 0.9 * n_rows <= rows_a_query <= 1.01 * n_rows + 128 * seed_tiles
    assert work["code_bytes"] == rows_a_query * 64 * max(1, n_queries // 32), "once for each warp"
    assert work["value_bytes"] == 4 * 64 * found.verified.sum(), "only survivors' rows are read"
    assert found.verified.mean() <= (260 if n_queries == 1 else 70)
    assert work["waits"] == 1


@pytest.mark.parametrize("make", [hard_data.gaussian, hard_data.far_clusters])
def test_one_query_takes_five_launches_one_wait_and_no_memory(cuda, make):
    values, queries = hard_data.rows_and_queries(make, 100_000, 32, 3)
    index = cuda.build(Rows(values), Space(metric_named("euclidean"), np.ones(32)))
    for query in queries:  # The first two may each meet a lane that has to grow.
        _, work = counted_search(index, Queries(query[None]))
    calls = [work[kind] for kind in ("launches", "waits", "allocations", "copies")]
    assert calls == [5, 1, 0, 0]


def test_queries_of_one_cluster_share_a_warp_which_skips_the_others(cuda):
    _, work = search(cuda, hard_data.far_clusters, 64, 960, n_rows=60_000)
    assert work["multiply_adds"] <= 0.35 * 960 * 60_000 * 64


def test_the_float_screen_reads_each_row_once(cuda):
    found, work = search(cuda, hard_data.gaussian, 32, 64, "manhattan")
    assert work["value_bytes"] - 4 * 32 * found.verified.sum() <= 1.01 * N_ROWS * 32 * 4
    assert found.verified.mean() <= 800
    assert (work["waits"], work["multiply_adds"]) == (1, 0)


@pytest.mark.parametrize("make", hard_data.ALL)
def test_a_narrow_table_is_pruned(cuda, make):
    _, work = search(cuda, make, 4, 100, n_rows=100_000)
    # The first k copies of a point lie in up to k leaves. How many depends on NumPy's partition.
    share = 0.2 if make is hard_data.lattice else 0.05
    itemsize = 8 if make is hard_data.large_offset else 4
    assert work["value_bytes"] / (100 * 100_000 * 4 * itemsize) < share
    # From one far outlier among the queries, all ordinary rows tie. It is searched for twice more.
    assert work["waits"] <= (3 if make is hard_data.outliers else 1)
    assert work["launches"] <= 10 * work["waits"]


def test_a_tree_skips_boxes_whose_tags_cannot_pass(cuda):
    """The rows that pass are too many to list, and all lie far from the queries."""
    values, queries = hard_data.rows_and_queries(hard_data.gaussian, 100_000, 3, 20)
    tags = (values[:, :1] > 1).astype(np.int64)
    queries[:, 0] = -2
    index = cuda.build(Rows(values, tags=tags), Space(metric_named("euclidean"), np.ones(3)))
    ones = np.ones((20, 1))
    found, work = counted_search(index, Queries(queries, filter=Filter.of(ones, ones)))
    expected = reference.nearest(reference.keys(values, queries), K, tags.T == 1)
    reference.assert_same_neighbors(found, expected)
    assert work["value_bytes"] < 0.15 * 20 * values.nbytes


def test_a_selective_filter_lists_its_rows_and_screens_nothing(cuda):
    values, queries = hard_data.rows_and_queries(hard_data.gaussian, N_ROWS, 32, 20)
    tags = np.arange(N_ROWS)[:, None] % 200
    index = cuda.build(Rows(values, tags=tags), Space(metric_named("euclidean"), np.ones(32)))
    _, work = counted_search(index, Queries(queries, filter=Filter.of(tags[:20], tags[:20])))
    assert (work["launches"], work["code_bytes"]) == (3, 0)
    assert work["value_bytes"] == 20 * values.nbytes // 200


@pytest.mark.parametrize("make", hard_data.ALL)
def test_hard_data_never_needs_more_than_the_int8_pass(cuda, make):
    """That pass reads a quarter of the bytes of a float32 scan, and few rows survive it."""
    found, work = search(cuda, make, 64, 70)
    assert work["screen_float_64"] == 0
    # Three warps each read the codes once, and for their seeds a quarter of them at most.
    assert work["code_bytes"] <= 3 * 1.3 * N_ROWS * 64
    assert found.verified.mean() <= 0.04 * N_ROWS
    assert work["waits"] == 1


def test_a_million_identical_rows_cost_almost_nothing(cuda):
    found, work = search(cuda, hard_data.identical, 12, 2, n_rows=1_000_000)
    assert found.verified.max() <= 2 * K
    assert work["code_bytes"] <= K * 128 * 32


def test_when_int8_is_too_coarse_one_float_pass_follows(cuda, monkeypatch):
    def one_column_swamps_the_rest(generator, n, d):
        values = hard_data.gaussian(generator, n, d)
        values[:, 0] += 10_000 * (np.arange(n) % 2)
        return values

    monkeypatch.setattr("nearvote_kernels.layout.survey._MAX_CELLS", 1)
    found, work = search(cuda, one_column_swamps_the_rest, 64, 70)
    float_bytes = work["value_bytes"] - 4 * 64 * found.verified.sum()
    assert 1 <= float_bytes / (N_ROWS * 64 * 4) <= 2.02, "each block of queries reads the rows once"
    assert found.verified.mean() <= 0.12 * N_ROWS
    assert work["waits"] == 3

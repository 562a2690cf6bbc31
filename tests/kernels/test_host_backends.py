"""What is particular to the faiss and cpu backends."""

from dataclasses import replace

import faiss
import numpy as np
import pytest

from nearvote_kernels import METRIC_NAMES, Filter, Live, Queries, Rows, Space, metric_named
from tests import hard_data, reference
from tests.conftest import backend_named


def build(backend, values, metric="euclidean"):
    return backend_named(backend).build(
        Rows(values), Space(metric_named(metric, p=3), np.ones(values.shape[1]))
    )


@pytest.mark.parametrize("n_queries", [1999, 2001])
def test_faiss_is_exact_on_both_sides_of_its_change_of_formula(n_queries):
    assert faiss.cvar.distance_compute_blas_threshold == 2000 * 64
    values, queries = hard_data.rows_and_queries(hard_data.far_clusters, 400, 64, n_queries)
    found = build("faiss", values).search(Queries(queries), 3)
    reference.assert_same_neighbors(found, reference.nearest(reference.keys(values, queries), 3))


@pytest.mark.parametrize(
    "metric", [name for name in METRIC_NAMES if metric_named(name).faiss_metric]
)
@pytest.mark.parametrize("make", [hard_data.gaussian, hard_data.outliers])
def test_faiss_certifies_ordinary_queries_at_the_first_try(make, metric):
    values, queries = hard_data.rows_and_queries(make, 5000, 20, 50)
    assert build("faiss", values, metric).search(Queries(queries), 10).verified.max() == 16


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("n_values", [4, 64])
@pytest.mark.parametrize("make", hard_data.ALL)
def test_cpu_verifies_few_rows_when_threads_share_a_large_index(make, n_values, metric):
    values, queries = hard_data.rows_and_queries(make, 60_000, n_values, 30)
    found = build("cpu", values, metric).search(Queries(queries), 10)
    expected = reference.nearest(reference.keys(values, queries[:3], metric), 10)
    assert np.array_equal(found.keys[:3], expected[0])
    assert np.array_equal(found.rows[:3], expected[1])
    assert found.verified.mean() < 0.03 * len(values)


@pytest.mark.parametrize("backend", ["cpu", "faiss"])
@pytest.mark.parametrize("n_values", [3, 40])
@pytest.mark.parametrize("outside", [False, True])
def test_a_filter_that_few_rows_pass_costs_few_rows(backend, n_values, outside):
    values, queries = hard_data.rows_and_queries(hard_data.gaussian, 20_000, n_values, 40)
    tags = np.stack([np.arange(20_000) % 2, np.random.default_rng(0).permutation(20_000)], axis=1)
    low = np.stack([np.zeros(40, int), np.arange(40)], axis=1)
    high = np.stack(
        [np.arange(40) % 2, 20_000 - np.arange(40) if outside else 2 * np.arange(40) - 3], axis=1
    )
    high[-1, 1] = 9000  # This one is searched for, in the same batch.
    index = backend_named(backend).build(
        Rows(values, tags=tags), Space(metric_named("euclidean"), np.ones(n_values))
    )
    live = Live(np.arange(20_000) % 7 > 0)
    found = index.search(Queries(queries, filter=Filter.of(low, high, [False, outside])), 10, live)
    passes = (((low[:, None] <= tags) & (tags <= high[:, None])) != [False, outside]).all(
        axis=2
    ) & live.mask
    reference.assert_same_neighbors(
        found, reference.nearest(reference.keys(values, queries), 10, passes)
    )
    assert found.verified[:35].max() < 100


def test_the_tree_skips_regions_whose_tags_cannot_pass():
    values = np.random.default_rng(0).random((50_000, 3))
    rows, queries = Rows(values, tags=values[:, :1] > 0.9), values[:20] / 10
    index = backend_named("cpu").build(rows, Space(metric_named("euclidean"), np.ones(3)))
    found = index.search(Queries(queries, filter=Filter.of(np.zeros((20, 1)), 0, True)), 5)
    reference.assert_same_neighbors(
        found, reference.nearest(reference.keys(values, queries), 5, values[:, 0] > 0.9)
    )
    assert found.verified.max() < 2000


@pytest.mark.parametrize("p", [1.01, 1.5, 2.3, 7, 31.9])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e5])
def test_cpu_is_exact_for_powers_that_it_must_round(p, scale):
    values, queries = (
        scale * part for part in hard_data.rows_and_queries(hard_data.gaussian, 3000, 5, 20)
    )
    index = backend_named("cpu").build(
        Rows(values), Space(metric_named("minkowski", p), np.ones(5))
    )
    expected = reference.nearest(reference.keys(values, queries, "minkowski", p), 4)
    reference.assert_same_neighbors(index.search(Queries(queries), 4), expected)


def test_cpu_hands_a_metric_that_it_lacks_to_faiss():
    space = Space(replace(metric_named("manhattan"), name="new"), np.ones(2))
    assert backend_named("cpu").build(Rows(np.ones((2, 2))), space).backend_name == "faiss"
    assert {build("cpu", np.ones((2, 2)), metric).backend_name for metric in METRIC_NAMES} == {
        "cpu"
    }

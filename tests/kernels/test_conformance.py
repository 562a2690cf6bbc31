"""What every backend must answer, to the bit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearvote_kernels import (
    METRIC_NAMES,
    Filter,
    Live,
    Neighbors,
    Queries,
    Rows,
    Space,
    metric_named,
)
from tests import hard_data, reference
from tests.hard_data import gaussian, rows_and_queries
from tests.reference import assert_same_neighbors

NARROW_AND_WIDE = pytest.mark.parametrize("n_values", [3, 41])


def build(backend, values, metric="euclidean", factors=1.0, **row_parts):
    rows = Rows(values, **row_parts)
    factors = np.full(values.shape[1], factors)
    return backend.build(
        rows, Space(metric_named(metric, p=3), factors, np.ones(rows.codes.shape[1]))
    )


def check(backend, values, queries, k, metric="euclidean", factors=1.0):
    found = build(backend, values, metric, factors).search(Queries(queries), k)
    assert_same_neighbors(
        found, reference.nearest(reference.keys(values, queries, metric, factors=factors), k)
    )


@NARROW_AND_WIDE
@pytest.mark.parametrize("metric", METRIC_NAMES)
@pytest.mark.parametrize("make", hard_data.ALL)
def test_hard_data(backend, make, metric, n_values):
    check(backend, *rows_and_queries(make, 5000, n_values, 9), 7, metric)


@pytest.mark.parametrize("n_values", [2, 12])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "hamming"])
def test_float32_subnormals_in_the_rows(backend, metric, n_values):
    generator = np.random.default_rng(7)
    values = np.exp(-generator.uniform(90, 101, (1540, n_values))).astype(np.float32)
    values[:, 0] = generator.integers(3, size=1540)
    check(backend, values[:1500], values[1500:], 5, metric)


@pytest.mark.parametrize(
    ("make", "n_rows", "n_values", "n_queries"),
    [
        (gaussian, 30_000, 16, 1),
        (gaussian, 30_000, 48, 200),
        (hard_data.heavy_tails, 20_000, 72, 70),
        (hard_data.far_clusters, 60_000, 40, 200),
        (hard_data.far_clusters, 60_000, 40, 1),
        (gaussian, 3000, 784, 200),
        (gaussian, 1500, 1536, 130),
        (gaussian, 1500, 3072, 40),
    ],
)
def test_large_tables_take_several_stages(backend, make, n_rows, n_values, n_queries):
    values, queries = rows_and_queries(make, n_rows, n_values, n_queries)
    found = build(backend, values).search(Queries(queries), 4)
    checked = slice(None, None, max(1, n_queries // 20))
    part = Neighbors(found.keys[checked], found.rows[checked], found.verified[checked])
    assert_same_neighbors(part, reference.nearest(reference.keys(values, queries[checked]), 4))


@NARROW_AND_WIDE
@pytest.mark.parametrize("metric", ["euclidean", "minkowski"])
def test_selective_filters_verify_only_the_rows_that_pass(backend, metric, n_values):
    values, queries = rows_and_queries(gaussian, 20_000, n_values, 8)
    generator = np.random.default_rng(8)
    tags = np.stack([generator.integers(1000, size=20_000), generator.permutation(20_000)], axis=1)
    # One value of the first tag, then both ends of the second: a run that wraps round.
    low = np.array([[group, 0] for group in range(4)] + [[0, 9]] * 4)
    high = np.array([[group, 20_000] for group in range(4)] + [[1000, 19_990]] * 4)
    outside = np.array([[False, False]] * 4 + [[False, True]] * 4)
    inside = (low[:, None] <= tags) & (tags <= high[:, None])
    passing = (inside != outside[:, None]).all(axis=2)
    live = Live(np.arange(20_000) % 7 > 0)

    index = build(backend, values, metric, tags=tags)
    found = index.search(Queries(queries, filter=Filter.of(low, high, outside)), 6, live)
    keys = reference.keys(values, queries, metric)
    assert_same_neighbors(found, reference.nearest(keys, 6, passing & live.mask))
    assert (found.verified <= passing.sum(axis=1)).all()


@pytest.mark.parametrize("n_rows", [1, 2, 127, 128, 129, 1025, 4097])
@pytest.mark.parametrize("n_values", [1, 7, 8, 9, 11, 31, 32, 33, 65, 130])
def test_awkward_shapes(backend, n_rows, n_values):
    for metric in ("euclidean", "manhattan"):
        check(backend, *rows_and_queries(gaussian, n_rows, n_values, 3), 4, metric)


@NARROW_AND_WIDE
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_an_answer_does_not_depend_on_its_batch(backend, metric, n_values):
    values, queries = rows_and_queries(gaussian, 1500, n_values, 300)
    index = build(backend, values, metric)
    keys, rows = reference.nearest(reference.keys(values, queries, metric), 3)
    for size in (0, 1, 2, 5, 7, 16, 17, 64, 65, 129, 300):
        assert_same_neighbors(index.search(Queries(queries[:size]), 3), (keys[:size], rows[:size]))


@NARROW_AND_WIDE
@pytest.mark.parametrize("k", [1, 64, 65, 1025, 3001, 9000, 9001])
def test_any_k(backend, k, n_values):
    check(backend, *rows_and_queries(gaussian, 9000, n_values, 2), k)


def test_the_largest_k(backend):
    check(backend, *rows_and_queries(gaussian, 70_000, 2, 1), 65_536)


def test_the_most_features(backend):
    values, queries = rows_and_queries(gaussian, 5, 65_536, 1)
    check(backend, np.sign(values), np.sign(queries), 2)  # Every code is at its extreme.


@NARROW_AND_WIDE
@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_codes_deleted_rows_filters_and_limits(backend, metric, n_values):
    generator = np.random.default_rng(1)
    values, queries = rows_and_queries(hard_data.half_identical, 3000, n_values, 20)
    codes, query_codes = (
        generator.integers(3, size=(3000, 2)),
        generator.integers(-1, 3, size=(20, 2)),
    )
    tags = np.stack([generator.integers(50, size=3000), np.arange(3000) - 2**62], axis=1)
    index = build(backend, values, metric, codes=codes, tags=tags, sequence=np.arange(3000) * 2**40)
    keys = reference.keys(values, queries, metric, codes=codes, query_codes=query_codes)

    mask = generator.random(3000) < 0.7
    group, as_of, others = (
        generator.integers(51, size=20),
        generator.choice(tags[:, 1], 20),
        np.arange(20) % 2 == 0,
    )
    chosen = Filter.of(
        np.stack([group, np.full(20, -(2**63))], axis=1),
        np.stack([group, as_of], axis=1),
        np.stack([others, np.zeros(20, bool)], axis=1),
    )
    matches = ((tags[:, 0] == group[:, None]) != others[:, None]) & (tags[:, 1] <= as_of[:, None])
    limits = np.sort(keys, axis=1)[np.arange(20), np.arange(20)]
    limits[0] = 0
    for live, query_filter, query_limits, allowed in [
        (None, None, None, True),
        (Live(mask), None, None, mask),
        (Live(np.zeros(3000, bool)), None, None, False),
        (None, chosen, None, matches),
        (None, None, limits, keys <= limits[:, None]),
        (Live(mask), chosen, limits, mask & matches & (keys <= limits[:, None])),
    ]:
        found = index.search(Queries(queries, query_codes, query_filter, query_limits), 8, live)
        assert_same_neighbors(found, reference.nearest(keys, 8, allowed))


def check_mixed(backend, values, codes, metric, n_queries=12):
    rows, queries = slice(n_queries, None), slice(n_queries)
    found = build(backend, values[rows], metric, codes=codes[rows]).search(
        Queries(values[queries], codes[queries]), 6
    )
    keys = reference.keys(
        values[rows], values[queries], metric, codes=codes[rows], query_codes=codes[queries]
    )
    assert_same_neighbors(found, reference.nearest(keys, 6))
    return found


@pytest.mark.parametrize("n_codes", [5, 40])
@pytest.mark.parametrize("metric", ["euclidean", "hamming", "gower"])
def test_categories_alone(backend, metric, n_codes):
    check_mixed(
        backend,
        np.empty((505, 0)),
        np.random.default_rng(2).integers(4, size=(505, n_codes)),
        metric,
    )


@NARROW_AND_WIDE
@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_categories_that_share_a_remainder_still_differ(backend, metric, n_values):
    generator = np.random.default_rng(4)
    codes = generator.choice([-2, 0, 32, 64, 2**24, 2**24 + 1, 2**31 - 2], (3000, 3))
    check_mixed(backend, gaussian(generator, 3000, n_values) / 10, codes, metric)


@pytest.mark.parametrize("n_values", [2, 30])
def test_categories_discard_rows_before_they_are_verified(backend, n_values):
    generator = np.random.default_rng(5)
    values, codes = (
        gaussian(generator, 60_000, n_values) / 100,
        generator.integers(8, size=(60_000, 4)),
    )
    assert check_mixed(backend, values, codes, "euclidean", 70).verified.mean() < 0.03 * len(values)


@NARROW_AND_WIDE
@pytest.mark.parametrize("share", [0.05, 0.7])
def test_gower_skips_missing_values(backend, n_values, share):
    generator = np.random.default_rng(6)
    values, codes = gaussian(generator, 5000, n_values), generator.integers(3, size=(5000, 2))
    values[generator.random(values.shape) < share], codes[generator.random(codes.shape) < share] = (
        np.nan,
        -1,
    )
    values[0], codes[0] = np.nan, -1
    assert check_mixed(backend, values, codes, "gower").keys[0].tolist() == [1] * 6


@NARROW_AND_WIDE
def test_deleting_the_first_copies_reveals_later_ones(backend, n_values):
    index = build(backend, np.ones((1000, n_values)))
    found = index.search(Queries(np.zeros((1, n_values))), 3, Live(np.arange(1000) >= 500))
    assert found.rows.tolist() == [[500, 501, 502]]


def test_more_ties_than_any_buffer_holds(backend):
    corners = np.random.default_rng(3).choice([-1.0, 1.0], (30_000, 40))
    check(backend, corners, np.zeros((2, 40)), 5)


@NARROW_AND_WIDE
@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_key_matrix(backend, metric, n_values):
    values, queries = rows_and_queries(gaussian, 300, n_values, 5)
    rows = np.array([299, 0, 7, 7, *range(100, 150)])
    keys = build(backend, values, metric, factors=0.3).key_matrix(Queries(queries), rows)
    assert np.array_equal(keys, reference.keys(values[rows], queries, metric, factors=0.3))


@NARROW_AND_WIDE
def test_cosine_measures_from_the_origin(backend, n_values):
    values, queries = rows_and_queries(hard_data.large_offset, 600, n_values, 4)
    index = backend.build(
        Rows(values), Space(metric_named("cosine"), np.full(n_values, 3.0), origin=1.8e9)
    )
    keys = reference.keys(values, queries, "cosine", factors=3.0, origin=1.8e9)
    assert_same_neighbors(index.search(Queries(queries), 5), reference.nearest(keys, 5))


@NARROW_AND_WIDE
def test_concurrent_searches(backend, n_values):
    values, queries = rows_and_queries(gaussian, 2000, n_values, 24)
    index = build(backend, values)
    keys, rows = reference.nearest(reference.keys(values, queries), 5)
    parts = [slice(start, start + 3) for start in range(0, 24, 3)]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda part: index.search(Queries(queries[part]), 5), parts)
    for part, found in zip(parts, answers, strict=True):
        assert_same_neighbors(found, (keys[part], rows[part]))


@st.composite
def problems(draw):
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    metric = draw(st.sampled_from(["euclidean", "euclidean", "cosine", *METRIC_NAMES]))
    n_rows = draw(st.sampled_from([1, 5, 130, 700, 2600]))
    n_values = draw(st.sampled_from([1, 2, 8, 10, 11, 16, 33, 70]))
    n_queries = draw(st.sampled_from([1, 3, 18]))
    dtype, query_dtype = draw(st.tuples(*[st.sampled_from([np.float32, np.float64])] * 2))
    values = draw(st.sampled_from(hard_data.ALL))(generator, n_rows + n_queries, n_values).astype(
        np.float64
    )

    def powers(shape):
        return 10.0 ** generator.uniform(
            *draw(st.sampled_from([(0, 0), (0, 0), (-3, 3), (-25, 25)])), shape
        )

    values *= powers(n_values) * powers((len(values), 1))
    values += draw(st.sampled_from([0, 0, 1, 5e4, 1e12]))
    values *= draw(st.sampled_from([1, 1, 1, 1e-42, 1e-160, 1e-320, 1e30]))
    rows, queries = values[:n_rows], values[n_rows:]
    if draw(st.booleans()):
        nudge = draw(st.sampled_from([0, 1e-15, 1e-7, 1e-3, 1e3, 1e14]))
        queries = rows[generator.integers(n_rows, size=n_queries)] * (
            1 + nudge * generator.random(queries.shape)
        )
    with np.errstate(over="ignore"):
        rows, queries = rows.astype(dtype), queries.astype(query_dtype)
    factors = powers(n_values) * (generator.random(n_values) < draw(st.sampled_from([1, 1, 0.7])))
    space = Space(metric_named(metric, p=3), factors)
    for matrix in (rows, queries):
        matrix[list(space.faults(matrix))] = 1
    usable = not space.faults(rows) and not space.faults(queries)
    return (
        rows,
        queries,
        draw(st.sampled_from([1, 2, 10, 150])),
        metric if usable else "manhattan",
        factors,
    )


@given(problems())
def test_exact_over_offsets_scales_duplicates_and_subnormals(backend, problem):
    check(backend, *problem)

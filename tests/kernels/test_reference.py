"""The reference and its checker are themselves checked."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearvote_kernels import METRIC_NAMES, Neighbors, Space, metric_named
from tests import reference


@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_distances_are_scipys(metric):
    rows, queries = np.random.default_rng(0).standard_normal((2, 30, 21)).round(1)
    options = {"p": 3} if metric == "minkowski" else {}
    expected = cdist(
        queries,
        rows,
        {"manhattan": "cityblock", "gower": "cityblock"}.get(metric, metric),
        **options,
    )
    expected /= 21 if metric == "gower" else 1
    space = Space(metric_named(metric, p=3), np.ones(21))
    np.testing.assert_allclose(
        space.distances(reference.keys(rows, queries, metric)), expected, rtol=1e-12
    )


@pytest.mark.parametrize(
    ("keys", "rows"),
    [
        ([1.0, 1.0], [2, 1]),
        ([1.0, 3.0], [1, 0]),
        ([1.0, np.nextafter(1, 2)], [1, 2]),
        ([1.0, np.inf], [1, -1]),
    ],
    ids=["tie in the wrong order", "missed row", "one bit off", "too few"],
)
def test_the_checker_names_a_wrong_query(keys, rows):
    expected = reference.nearest(np.array([[0.0, 1, 2], [3, 1, 1]]), 2)
    found = Neighbors(np.array([[0.0, 1], keys]), np.array([[0, 1], rows]), np.zeros(2))
    with pytest.raises(AssertionError, match="query 1 "):
        reference.assert_same_neighbors(found, expected)

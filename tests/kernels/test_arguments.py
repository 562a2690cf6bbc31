import numpy as np
import pytest

from nearvote_kernels import Filter, Live, Queries, Rows, Space, metric_named

EUCLIDEAN = metric_named("euclidean")


def test_faults_name_each_row_and_column():
    values = np.array([[1, 2], [np.nan, 0], [0, -np.inf], [0, 1e200], [0, 0]])
    faults = Space(metric_named("cosine"), [1, 1]).faults(values)
    assert {row: column for row, (column, _) in faults.items()} == {1: 0, 2: 1, 3: 1, 4: None}
    assert "missing" in faults[1][1]
    assert "infinite" in faults[2][1]
    assert "overflow" in faults[3][1]


def test_a_factor_or_a_power_can_make_a_value_too_large():
    assert Space(EUCLIDEAN, [1e100]).faults(np.array([[1e40], [1e60]])).keys() == {1}
    assert Space(metric_named("minkowski", 30), [1]).faults(np.array([[1e9], [1e11]])).keys() == {1}


@pytest.mark.parametrize(("p", "name"), [(1, "manhattan"), (2, "euclidean"), (np.inf, "chebyshev")])
def test_special_powers_are_the_faster_metrics(p, name):
    assert metric_named("minkowski", p).name == name


def test_values_are_never_rounded():
    assert Rows(np.array([[2**24 + 1]], np.int32)).values[0, 0] == 2**24 + 1
    assert Rows(np.array([[255]], np.uint8)).values.dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: metric_named("euclid"), "unknown metric"),
        (lambda _: metric_named("minkowski", 0.5), "p from 1"),
        (lambda _: metric_named("minkowski", np.nan), "p from 1"),
        (lambda _: Space(EUCLIDEAN, [-1]), "factor"),
        (lambda _: Rows(np.ones((2, 1)), sequence=[1, 1]), "must rise"),
        (lambda _: Rows(np.ones((2, 1)), codes=[[1]]), "2 rows"),
        (lambda index: index.search(Queries([[1]]), 1), "different columns"),
        (lambda index: index.search(Queries([[1, 2]]), 0), "k must be"),
        (lambda index: index.search(Queries([[1, 2]]), 65_537), "k must be"),
        (lambda index: index.search(Queries([[1, 2]]), 1, Live([True])), "live mask"),
        (
            lambda index: index.search(Queries([[1, 2]], filter=Filter.of([[0]], [[0]])), 1),
            "filter",
        ),
        (lambda index: index.key_matrix(Queries([[1, 2]]), np.array([3])), "out of range"),
    ],
)
def test_bad_arguments_are_refused(backend, call, message):
    index = backend.build(Rows(np.ones((3, 2))), Space(EUCLIDEAN, [1, 1]))
    with pytest.raises(ValueError, match=message):
        call(index)

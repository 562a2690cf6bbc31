import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import sklearn.neighbors
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import nearvote
from nearvote import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from tests import reference
from tests.processes import environment

ROWS, QUERIES = np.split(np.random.default_rng(0).standard_normal((240, 4)), [200])


@pytest.mark.parametrize("name", nearvote.__all__)
def test_scikit_learns_checks_and_defaults(name):
    estimator = getattr(nearvote, name)()
    assert estimator.get_params() == getattr(sklearn.neighbors, name)().get_params() | {
        "backend": "auto"
    }
    check_estimator(estimator.set_params(backend="cpu"), on_skip=None)


def test_scikit_learns_own_tests(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "tests.sklearn_plugin"]
    command += ["--pyargs", "sklearn.neighbors.tests.test_neighbors"]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 450


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "distance"},
        {"p": 3, "metric_params": {"w": [1, 0, 2, 9]}, "weights": lambda d: np.exp(-d)},
        {"metric": "seuclidean", "metric_params": {"V": np.array([1, 4, 2, 9.0])}},
        {"metric": "sqeuclidean", "weights": "distance"},
        {"metric": "cosine", "weights": "distance"},
    ],
)
def test_the_same_answers_as_scikit_learn(backend, options):
    labels = np.where(ROWS[:, :2] > 0, "up", "down")
    for name, y, method in (
        ("KNeighborsClassifier", labels, "predict_proba"),
        ("KNeighborsRegressor", ROWS, "predict"),
    ):
        ours = getattr(nearvote, name)(backend=backend.name, **options).fit(ROWS, y)
        theirs = getattr(sklearn.neighbors, name)(algorithm="brute", **options).fit(ROWS, y)
        np.testing.assert_allclose(
            getattr(ours, method)(QUERIES), getattr(theirs, method)(QUERIES), atol=1e-9
        )
        np.testing.assert_allclose(ours.kneighbors(), theirs.kneighbors(), atol=1e-9)


def test_a_grid_search_over_a_pipeline_survives_pickling():
    X, y = load_wine(return_X_y=True, as_frame=True)
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), kind()),
            {"kneighborsclassifier__n_neighbors": [1, 4, 9]},
        ).fit(X, y)
        for kind in (KNeighborsClassifier, sklearn.neighbors.KNeighborsClassifier)
    )
    assert (
        ours.cv_results_["mean_test_score"].tolist()
        == theirs.cv_results_["mean_test_score"].tolist()
    )
    assert np.array_equal(
        pickle.loads(pickle.dumps(ours)).predict_proba(X), theirs.predict_proba(X)
    )


@given(st.integers(2, 5000), st.floats(0, 6), st.booleans())
def test_a_radius_finds_every_row_within_it(n_rows, radius, is_own):
    rows = np.random.default_rng(n_rows).integers(
        9, size=(min(n_rows, 200) if is_own else n_rows, 3)
    )
    queries = rows if is_own else rows[:7]
    found = (
        NearestNeighbors(backend="cpu")
        .fit(rows)
        .radius_neighbors(None if is_own else queries, radius, False)
    )
    within = (np.sqrt(reference.keys(rows, queries)) <= radius) & ~(
        np.eye(len(queries), len(rows), dtype=bool) & is_own
    )
    assert [own.tolist() for own in found] == [np.flatnonzero(row).tolist() for row in within]


class OnADevice:
    """Like a CuPy array, it gives its values only through DLPack, and only to the host."""

    def __init__(self, values):
        self._values = values

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != (1, 0):
            raise BufferError("it is on a GPU")
        return self._values.__dlpack__(**options)

    def __array__(self, *_, **__):
        raise TypeError("no implicit conversion")


def test_dlpack_and_a_copy_of_the_input():
    rows = ROWS.copy()
    amounts = ROWS[:, 0].copy()
    model = KNeighborsRegressor(1, backend="faiss").fit(OnADevice(rows), OnADevice(amounts))
    rows[:] = 0
    amounts[:] = 0
    assert model.score(OnADevice(ROWS), OnADevice(ROWS[:, 0])) == 1

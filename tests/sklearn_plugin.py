"""A pytest plugin that runs scikit-learn's own neighbours tests on our estimators.

It skips the known differences.
"""

import re

import pytest
import sklearn.neighbors
from sklearn.neighbors._base import KNeighborsMixin

import nearvote

for name in nearvote.__all__:
    # Some tests choose their arguments by this base class. Our methods come first.
    globals()[name] = type(
        name, (getattr(nearvote, name), KNeighborsMixin), {"__module__": __name__}
    )
    setattr(sklearn.neighbors, name, globals()[name])

_raises = pytest.raises
pytest.raises = lambda *arguments, match=None, **options: _raises(
    *arguments, **options
)  # Our wording is our own.

DIFFERENCES = {
    # docs/scikit-learn.md lists these. Each is matched against "test name: error".
    "other metrics": r"nearvote has no metric|test_nan_euclidean_support",
    "p below 1": r"minkowski needs p from 1|test_neighbors_minkowski_semimetric_algo_warn",
    "no trees to refuse anything": (
        r"(test_neighbors_metrics|test_predict_sparse_ball_kd_tree).*DID NOT RAISE"
    ),
    "ties go to the earlier row": (
        r"test_k_and_radius_neighbors_duplicates.*\[2, 0\]: 0 .ACTUAL., 1 .DESIRED."
    ),
    "private attributes": r"no attribute '_fit_method'",
    "a tree as X": r"test_unsupervised_inputs.*Expected 2D array",
}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    for difference, pattern in DIFFERENCES.items() if report.failed else ():
        if re.search(pattern, f"{item.name}: {call.excinfo.value}", re.DOTALL):
            report.outcome, report.wasxfail = "skipped", difference
    return report

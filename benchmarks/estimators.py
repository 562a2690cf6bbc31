"""A fit and 10,000 predictions, beside scikit-learn's.

Run it with `python -m benchmarks.estimators [PART OF A NAME]`.
"""

import statistics
import sys
from collections.abc import Iterator

import numpy as np
import sklearn.neighbors

import nearvote

from .report import publish, verdict
from .timing import markdown_table, readable, seconds
from .workloads import skewed

_SIZES = (1000, 1_000_000, 10_000_000)
CLASSIFIER = "KNeighborsClassifier"
REGRESSOR = "KNeighborsRegressor"
CASES = {
    # name: (columns, estimator, method, options)
    "Classify, 6 columns": (6, CLASSIFIER, "predict", {}),
    "Classify, 2 columns": (2, CLASSIFIER, "predict", {}),
    "Classify, 44 columns": (44, CLASSIFIER, "predict", {}),
    "Text labels, probabilities": (6, CLASSIFIER, "predict_proba", {}),
    "Regress, distance weights, k = 40": (
        6,
        REGRESSOR,
        "predict",
        {"weights": "distance", "n_neighbors": 40},
    ),
    "Neighbours": (6, "NearestNeighbors", "kneighbors", {}),
    **{
        f"{name.title()}, {n_values} columns": (
            n_values,
            CLASSIFIER,
            "predict",
            {"metric": name, "p": 3},
        )
        for name in ("cosine", "manhattan", "chebyshev", "minkowski", "hamming")
        for n_values in (6, 44)
    },
}


def fit_and_predict(
    estimator: object, method: str, rows: np.ndarray, y: np.ndarray, queries: np.ndarray
) -> float:
    """Return the seconds. Predictions that would take minutes are timed on a part, and scaled."""
    fit = seconds(lambda: estimator.fit(rows, y))
    size = len(queries) if len(rows) <= 1000 else 160
    while (
        taken := seconds(lambda n=size: getattr(estimator, method)(queries[:n]))
    ) < 2 and size < len(queries):
        size = min(len(queries), size * 8)
    return fit + taken * len(queries) / size


def cells(name: str) -> Iterator[str]:
    n_values, kind, method, options = CASES[name]
    for n_rows in _SIZES:
        if n_rows > 1_000_000 and (n_values > 6 or "metric" in options):
            yield ""
            continue
        rows, queries = (
            part.round() if "Hamming" in name else part for part in skewed(n_rows, n_values, 10_000)
        )
        y = rows[:, 0] if kind == REGRESSOR else np.digitize(rows[:, 0], [-1, 1])
        y = np.array(["low", "middle", "high"])[y] if "Text" in name else y
        ours, peer = (getattr(module, kind)(**options) for module in (nearvote, sklearn.neighbors))
        peer.set_params(n_jobs=-1 if n_rows > 1000 else None)  # Whichever is its quicker.
        rounds = range(7 if n_rows <= 1000 else 1)
        times = [
            [fit_and_predict(each, method, rows, y, queries) for each in (ours, peer)]
            for _ in rounds
        ]
        own, theirs = map(statistics.median, zip(*times, strict=True))
        gap = np.abs(ours.kneighbors(queries[:20])[0] - peer.kneighbors(queries[:20])[0]).max()
        assert gap < 1e-6, f"{name}: the distances differ by {gap}"
        yield f"{readable(own)}, **{theirs / own:.1f}×**" + f" {verdict(False)}" * (own > theirs)


def main(wanted: list[str]) -> None:
    nearvote.NearestNeighbors().fit([[0.0]])  # Loading the backend is not timed.
    lines = []
    for name in (name for name in CASES if not wanted or any(part in name for part in wanted)):
        lines.append([name, *cells(name)])
        print(*lines[-1], sep=" | ", flush=True)
    if not wanted:
        publish(
            "estimators",
            markdown_table(["Our time, and the speed-up", *(f"{n:,} rows" for n in _SIZES)], lines),
        )


if __name__ == "__main__":
    main(sys.argv[1:])

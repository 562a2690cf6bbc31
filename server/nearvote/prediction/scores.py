"""How good predictions are. Classes are positions in a list of labels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array, Table

_GROUPS = 20


class Scoring(NamedTuple):
    task: str
    needs: str
    """What it scores: "predictions", the true class's "support", or all the "probabilities"."""
    of: Callable[[Array, Array], float]
    """Computes the score from the truth and what it needs."""
    sign: int = 1
    """-1 if lower is better."""

    def with_error(self, truth: Array, outcome: Array) -> tuple[float, float]:
        """Return the score, and its standard error from interleaved groups of rows."""
        n_groups = min(_GROUPS, len(truth))
        groups = [slice(first, None, n_groups) for first in range(n_groups)]
        with np.errstate(all="ignore"):
            scores = np.array([self.of(truth[rows], outcome[rows]) for rows in groups])
            scores = scores[np.isfinite(scores)]
            error = scores.std(ddof=1) / len(scores) ** 0.5 if len(scores) > 1 else np.nan
            return self.of(truth, outcome), float(error)


def per_class(truth: Array, predicted: Array, n_classes: int = 0) -> Table:
    """Return each class's rows, precision, recall and F1, for at least `n_classes` classes."""
    size = max(n_classes, truth.max() + 1, predicted.max() + 1)
    n_actual = np.bincount(truth, minlength=size)
    n_predicted = np.bincount(predicted, minlength=size)
    n_right = np.bincount(truth, truth == predicted, size)
    return {
        "rows": n_actual,
        "precision": n_right / np.maximum(n_predicted, 1),
        "recall": n_right / np.maximum(n_actual, 1),
        "f1": 2 * n_right / np.maximum(n_actual + n_predicted, 1),
    }


def _accuracy(truth: Array, predicted: Array) -> float:
    return float(np.mean(truth == predicted))


def _balanced_accuracy(truth: Array, predicted: Array) -> float:
    figures = per_class(truth, predicted)
    return float(figures["recall"][figures["rows"] > 0].mean())


def _f1(truth: Array, predicted: Array) -> float:
    """Return the F1 of the rarer of two classes, or the mean F1 of more."""
    figures = per_class(truth, predicted)
    seen = np.union1d(truth, predicted)
    if len(seen) != 2:
        return float(figures["f1"][seen].mean())
    first, second = seen
    rarer = second if figures["rows"][second] <= figures["rows"][first] else first
    return float(figures["f1"][rarer])


def _roc_auc(truth: Array, probabilities: Array) -> float:
    """Return the mean area over the classes, each against the rest."""
    areas = []
    for positive in np.unique(truth[truth < probabilities.shape[1]]):
        own = probabilities[truth == positive, positive]
        others = np.sort(probabilities[truth != positive, positive])
        if len(others):
            # A tie counts as half a win.
            below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
            areas.append(below.mean() / 2 / len(others))
    return float(np.mean(areas)) if areas else np.nan


def _log_loss(truth: Array, support: Array) -> float:
    return float(np.mean(-np.log(support.clip(2.0**-52))))


def _squared_error(truth: Array, predicted: Array) -> float:
    return float(np.mean(np.square(truth - predicted)))


def _rmse(truth: Array, predicted: Array) -> float:
    return float(_squared_error(truth, predicted) ** 0.5)


def _mae(truth: Array, predicted: Array) -> float:
    return float(np.mean(np.abs(truth - predicted)))


def _r2(truth: Array, predicted: Array) -> float:
    return float(1 - _squared_error(truth, predicted) / np.var(truth))


SCORINGS = {
    "accuracy": Scoring("classify", "predictions", _accuracy),
    "balanced_accuracy": Scoring("classify", "predictions", _balanced_accuracy),
    "f1": Scoring("classify", "predictions", _f1),
    "roc_auc": Scoring("classify", "probabilities", _roc_auc),
    "log_loss": Scoring("classify", "support", _log_loss, sign=-1),
    "rmse": Scoring("regress", "predictions", _rmse, sign=-1),
    "mae": Scoring("regress", "predictions", _mae, sign=-1),
    "r2": Scoring("regress", "predictions", _r2),
}


def scorings_for(task: str) -> list[str]:
    """Return the names of a task's scorings, the default first."""
    return [name for name, scoring in SCORINGS.items() if scoring.task == task]


def choose_scoring(name: str, task: str) -> str:
    if name and name not in scorings_for(task):
        raise InvalidInputError(
            f"to {task}, scoring must be one of {', '.join(scorings_for(task))}, not {name!r}"
        )
    return name or scorings_for(task)[0]

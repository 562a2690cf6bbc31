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
    """From (truth, what it needs)."""
    sign: int = 1
    """-1 if lower is better."""

    def with_error(self, truth: Array, outcome: Array) -> tuple[float, float]:
        """The score, and its standard error from the spread between interleaved groups of rows."""
        n_groups = min(_GROUPS, len(truth))
        with np.errstate(all="ignore"):
            parts = np.array(
                [self.of(truth[g::n_groups], outcome[g::n_groups]) for g in range(n_groups)]
            )
            parts = parts[np.isfinite(parts)]
            return self.of(truth, outcome), float(parts.std(ddof=1) / len(parts) ** 0.5) if len(
                parts
            ) > 1 else np.nan


def per_class(truth: Array, predicted: Array, n_classes: int = 0) -> Table:
    size = max(n_classes, truth.max() + 1, predicted.max() + 1)
    rows, chosen = np.bincount(truth, minlength=size), np.bincount(predicted, minlength=size)
    right = np.bincount(truth, truth == predicted, size)
    precision, recall = right / np.maximum(chosen, 1), right / np.maximum(rows, 1)
    return {
        "rows": rows,
        "precision": precision,
        "recall": recall,
        "f1": 2 * right / np.maximum(rows + chosen, 1),
    }


def _balanced_accuracy(truth: Array, predicted: Array) -> float:
    figures = per_class(truth, predicted)
    return float(figures["recall"][figures["rows"] > 0].mean())


def _f1(truth: Array, predicted: Array) -> float:
    """Of two classes, the rarer's. Of more, the mean."""
    figures = per_class(truth, predicted)
    seen = np.union1d(truth, predicted)
    if len(seen) == 2:
        return float(figures["f1"][seen[int(figures["rows"][seen[1]] <= figures["rows"][seen[0]])]])
    return float(figures["f1"][seen].mean())


def _roc_auc(truth: Array, probabilities: Array) -> float:
    """The mean over the classes, each against the rest."""
    areas = []
    for positive in np.unique(truth[truth < probabilities.shape[1]]):
        ours, others = (
            probabilities[truth == positive, positive],
            np.sort(probabilities[truth != positive, positive]),
        )
        if len(others):
            below = np.searchsorted(others, ours, "left") + np.searchsorted(others, ours, "right")
            areas.append(below.mean() / 2 / len(others))
    return float(np.mean(areas)) if areas else np.nan


def _squared_error(truth: Array, predicted: Array) -> float:
    return float(np.mean(np.square(truth - predicted)))


SCORINGS = {
    "accuracy": Scoring(
        "classify", "predictions", lambda truth, predicted: float(np.mean(truth == predicted))
    ),
    "balanced_accuracy": Scoring("classify", "predictions", _balanced_accuracy),
    "f1": Scoring("classify", "predictions", _f1),
    "roc_auc": Scoring("classify", "probabilities", _roc_auc),
    "log_loss": Scoring(
        "classify", "support", lambda _, own: float(np.mean(-np.log(own.clip(2.0**-52)))), -1
    ),
    "rmse": Scoring(
        "regress",
        "predictions",
        lambda truth, predicted: _squared_error(truth, predicted) ** 0.5,
        -1,
    ),
    "mae": Scoring(
        "regress",
        "predictions",
        lambda truth, predicted: float(np.mean(np.abs(truth - predicted))),
        -1,
    ),
    "r2": Scoring(
        "regress",
        "predictions",
        lambda t, predicted: float(1 - _squared_error(t, predicted) / np.var(t)),
    ),
}


def scorings_for(task: str) -> list[str]:
    """The default first."""
    return [name for name, scoring in SCORINGS.items() if scoring.task == task]


def choose_scoring(name: str, task: str) -> str:
    if name and name not in scorings_for(task):
        raise InvalidInputError(
            f"to {task}, scoring must be one of {', '.join(scorings_for(task))}, not {name!r}"
        )
    return name or scorings_for(task)[0]

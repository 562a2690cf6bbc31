"""What scores are computed from: one target's true values among some cases, and a trivial guess.

A scoring needs one kind of outcome: the "predictions", the true class's "support", or all the
"probabilities".
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import TEXT, Array, Table

from ..prediction.scores import SCORINGS
from ..prediction.vote import Vote
from ..snapshot.snapshot import Snapshot
from .validation import Cases


@dataclass
class Assessment:
    """The plain fields and the tables of the `Assessment` message in service.proto."""

    fields: dict[str, Any]
    tables: dict[str, Table] = field(default_factory=dict)


class GroundTruth:
    def __init__(self, snapshot: Snapshot, cases: Cases, target: str) -> None:
        self._snapshot = snapshot
        self._cases = cases
        self.column = snapshot.definition.target_column(target)
        self.target = snapshot.definition.targets[self.column]
        self.classes = snapshot.classes.get(self.target.name)
        self.values = cases.targets[self.column]
        """(n_cases,): numbers, or positions in `labels`."""
        self.labels: Array = np.empty(0)
        """The model's classes, then those that only held-out rows have."""
        if self.classes:
            distinct, positions = np.unique(self.values, return_inverse=True)
            unknown = np.setdiff1d(distinct, self.classes.labels)
            self.labels = np.concatenate([self.classes.labels, unknown])
            places = {label: place for place, label in enumerate(self.labels.tolist())}
            self.values = np.array([places[label] for label in distinct.tolist()])[positions]

    def outcome_shape(self, needs: str) -> tuple[int, ...]:
        """Return the shape of one kind of outcome, for all the cases."""
        if self.classes and needs == "probabilities":
            return len(self.values), len(self.classes.labels)
        return (len(self.values),)

    def outcome_type(self, needs: str) -> np.dtype[Any]:
        return np.dtype(np.int32 if self.classes and needs == "predictions" else np.float64)

    def outcome(self, needs: str, predicted: Vote | Array, rows: Array) -> Array:
        """Return one kind of outcome for some cases, from their vote or their estimates."""
        if not (self.classes and isinstance(predicted, Vote)):
            return np.asarray(predicted)
        if needs == "probabilities":
            return predicted.probabilities(len(self.classes.labels))
        if needs == "support":
            return predicted.probability_of(self.values[rows])
        return predicted.winners

    def baseline(self, scoring: str, rows: Array) -> float:
        """Return the score, on some cases, of the best guess that ignores the features."""
        truth = self.values[rows]
        needs = SCORINGS[scoring].needs
        guess: Any
        if not self.classes:
            past = self._snapshot.live_targets(self.column)
            guess = np.median(past) if scoring == "mae" else past.mean()
        elif needs == "predictions":
            guess = self.classes.sizes.argmax()
        else:
            n_unknown = len(self.labels) - len(self.classes.labels)
            priors = np.pad(self.classes.sizes, (0, n_unknown)) / self._snapshot.n_rows
            guess = priors[truth] if needs == "support" else priors
        shape = (len(truth), len(self.labels)) if needs == "probabilities" else len(truth)
        with np.errstate(all="ignore"):
            return SCORINGS[scoring].of(truth, np.broadcast_to(guess, shape))

    def assessment(self, rows: Array, scores: dict[str, tuple[float, float]]) -> Assessment:
        """Return the report on some cases. `scores` has each scoring's value and standard error."""
        fields = {
            "version": self._snapshot.version,
            "target": self.target.name,
            "rows": len(rows),
            "skipped": len(self.values) - len(rows) + self._cases.n_unlabelled,
        }
        table = {
            "score": np.array([score for score, _ in scores.values()]),
            "error": np.array([error for _, error in scores.values()]),
            "scoring": np.array(list(scores), TEXT),
            "baseline": np.array([self.baseline(scoring, rows) for scoring in scores]),
        }
        return Assessment(fields, {"scores": table})


def scored_rows(blocks: list[Array]) -> Array:
    """Join the positions of the cases that had neighbours, or raise if none had."""
    rows = np.concatenate(blocks)
    if not len(rows):
        raise InvalidInputError("no row has any neighbours outside its own group or time")
    return rows

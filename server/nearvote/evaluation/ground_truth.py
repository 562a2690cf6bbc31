"""What scores are computed from: one target's truth among some cases, and a trivial guess at it."""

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
    """See service.proto."""

    fields: dict[str, Any]
    tables: dict[str, Table] = field(default_factory=dict)


class GroundTruth:
    def __init__(self, snapshot: Snapshot, cases: Cases, target: str) -> None:
        self._snapshot, self._cases, self.column = (
            snapshot,
            cases,
            snapshot.definition.target_column(target),
        )
        self.target, self.values = (
            snapshot.definition.targets[self.column],
            cases.targets[self.column],
        )
        self.classes, self.labels = snapshot.classes.get(self.target.name), np.empty(0)
        if self.classes:  # Held-out rows may have classes that the model lacks. Those come last.
            distinct, positions = np.unique(self.values, return_inverse=True)
            self.labels = np.concatenate(
                [self.classes.labels, np.setdiff1d(distinct, self.classes.labels)]
            )
            places = {label: place for place, label in enumerate(self.labels.tolist())}
            self.values = np.array([places[label] for label in distinct.tolist()])[positions]

    def blank(self, needs: str, *leading: int) -> tuple[tuple[int, ...], Any]:
        """The shape and type of the outcomes of all the cases."""
        by_class = (len(self.classes.labels),) if self.classes and needs == "probabilities" else ()
        return (
            *leading,
            len(self.values),
            *by_class,
        ), np.int32 if self.classes and needs == "predictions" else float

    def outcome(self, needs: str, result: Vote | Array, rows: Array) -> Array:
        if not (self.classes and isinstance(result, Vote)):
            return np.asarray(result)
        if needs == "probabilities":
            return result.probabilities(len(self.classes.labels))
        return (
            result.winners if needs == "predictions" else result.probability_of(self.values[rows])
        )

    def baseline(self, scoring: str, rows: Array) -> float:
        truth, needs = self.values[rows], SCORINGS[scoring].needs
        if not self.classes:
            past = self._snapshot.live_targets(self.column)
            guess: Any = np.median(past) if scoring == "mae" else past.mean()
        elif needs == "predictions":
            guess = self.classes.sizes.argmax()
        else:
            priors = (
                np.pad(self.classes.sizes, (0, len(self.labels) - len(self.classes.labels)))
                / self._snapshot.n_rows
            )
            guess = priors[truth] if needs == "support" else priors
        shape = (len(truth), len(self.labels)) if needs == "probabilities" else len(truth)
        with np.errstate(all="ignore"):
            return SCORINGS[scoring].of(truth, np.broadcast_to(guess, shape))

    def require_some(self, rows: list[Array]) -> Array:
        if not len(scored := np.concatenate(rows)):
            raise InvalidInputError("no row has any neighbours outside its own group or time")
        return scored

    def assessment(self, rows: Array, scores: dict[str, tuple[float, float]]) -> Assessment:
        n_skipped = len(self.values) - len(rows) + self._cases.n_unlabelled
        fields = {
            "version": self._snapshot.version,
            "target": self.target.name,
            "rows": len(rows),
            "skipped": n_skipped,
        }
        table = dict(zip(("score", "error"), np.array(list(scores.values())).T, strict=True))
        table |= {
            "scoring": np.array(list(scores), TEXT),
            "baseline": np.array([self.baseline(s, rows) for s in scores]),
        }
        return Assessment(fields, {"scores": table})

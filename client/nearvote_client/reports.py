"""What tuning and evaluating return, and the stored rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from .v1 import service_pb2 as pb
from .wire import Array, Table, read_array, read_table, stack_tables


class Collector:
    """Reports the progress in a stream of assessments, and keeps the rest."""

    def __init__(self, progress: Callable[[float], object] | None) -> None:
        self._progress, self.last, self._parts = progress, pb.Assessment(), dict[str, list[Table]]()

    def add(self, message: pb.Assessment) -> None:
        self.last = message
        for field, value in message.ListFields():
            if field.message_type:
                self._parts.setdefault(field.name, []).append(read_table(value))
        if self._progress:
            self._progress(message.progress)

    def table(self, name: str) -> Table:
        return _stacked(self._parts.get(name, [{}]))

    def records(self, name: str) -> list[dict[str, Any]]:
        table = self.table(name)
        return [
            dict(zip(table, row, strict=True))
            for row in zip(*(c.tolist() for c in table.values()), strict=True)
        ]


def _stacked(tables: list[Table]) -> Table:
    return stack_tables(tables, [0] * len(tables))


class Trial(NamedTuple):
    k: int
    weights: str
    metric: str
    scale: str
    score: float
    error: float
    """The standard error."""


@dataclass(frozen=True)
class Tuning:
    scoring: str
    best: Trial
    """Of equal scores, the first in `trials`."""
    baseline: float
    """The score of always giving the commonest class, or the mean."""
    trials: list[Trial]
    rows: int
    skipped: int
    """Rows that had no neighbours, or no target."""
    version: int

    @classmethod
    def read(cls, collected: Collector) -> Self:
        (summary,), last = collected.records("scores"), collected.last
        trials = [Trial(**record) for record in collected.records("trials")]
        return cls(
            summary["scoring"],
            trials[last.best],
            summary["baseline"],
            trials,
            last.rows,
            last.skipped,
            last.version,
        )

    @property
    def best_k(self) -> int:
        return self.best.k

    @property
    def scores(self) -> dict[int, float]:
        """By k, with the best trial's other settings."""
        return {trial.k: trial.score for trial in self.trials if trial[1:4] == self.best[1:4]}

    @property
    def errors(self) -> dict[int, float]:
        return {trial.k: trial.error for trial in self.trials if trial[1:4] == self.best[1:4]}


@dataclass(frozen=True)
class Evaluation:
    target: str
    scores: dict[str, float]
    errors: dict[str, float]
    """The standard error of each score."""
    baselines: dict[str, float]
    classes: Table
    """Columns: label, rows, precision, recall, f1. Empty for regression."""
    cases: Table
    """The worst first. Columns: id, actual, predicted, contradicted, and for classes support.

    It has every row for regression, and otherwise those that their neighbours contradict.
    """
    confusion_counts: Table
    """The cells of `confusion` that are not 0. Columns: actual, predicted, count."""
    rows: int
    skipped: int
    version: int

    @classmethod
    def read(cls, collected: Collector) -> Self:
        records, last = collected.records("scores"), collected.last
        scores, errors, baselines = (
            {r["scoring"]: r[part] for r in records} for part in ("score", "error", "baseline")
        )
        classes, cases, counts = map(collected.table, ("classes", "cases", "confusion"))
        return cls(
            last.target,
            scores,
            errors,
            baselines,
            classes,
            cases,
            counts,
            last.rows,
            last.skipped,
            last.version,
        )

    @property
    def confusion(self) -> Array | None:
        """Actual classes down and predicted across, in the order of `classes`. None for regression."""
        if not self.classes:
            return None
        matrix, counts = (
            np.zeros((len(self.classes["label"]),) * 2, np.int64),
            self.confusion_counts,
        )
        matrix[counts["actual"], counts["predicted"]] = counts["count"]
        return matrix

    @property
    def residuals(self) -> Array | None:
        """Actual less predicted, for `cases`. None for classes."""
        return None if self.classes else self.cases["actual"] - self.cases["predicted"]

    @property
    def contradicted(self) -> Table:
        return {
            name: c[self.cases["contradicted"]]
            for name, c in self.cases.items()
            if name != "contradicted"
        }


class StoredRows(NamedTuple):
    features: Table
    targets: Table
    ids: Array
    attributes: Table

    @classmethod
    def gather(cls, messages: list[pb.TrainingRows]) -> Self:
        features, targets, attributes = (
            _stacked([read_table(getattr(message, part)) for message in messages])
            for part in ("features", "targets", "attributes")
        )
        return cls(
            features,
            targets,
            np.concatenate([read_array(message.ids) for message in messages]),
            attributes,
        )

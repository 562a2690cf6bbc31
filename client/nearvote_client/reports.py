"""What tuning and evaluating return, and the stored rows."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from .v1 import service_pb2 as pb
from .wire import Array, Table, read_array, read_table, stack_tables, take_rows


class Collector:
    """Reports the progress in a stream of assessments, and keeps the rest."""

    def __init__(self, progress: Callable[[float], object] | None) -> None:
        self.last = pb.Assessment()
        self._progress = progress
        self._parts: dict[str, list[Table]] = {}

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
        rows = zip(*(column.tolist() for column in table.values()), strict=True)
        return [dict(zip(table, row, strict=True)) for row in rows]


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
        (summary,) = collected.records("scores")
        last = collected.last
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
        """The score at each k, with the best trial's other settings."""
        return {trial.k: trial.score for trial in self._like_the_best()}

    @property
    def errors(self) -> dict[int, float]:
        """The standard errors of `scores`."""
        return {trial.k: trial.error for trial in self._like_the_best()}

    def _like_the_best(self) -> list[Trial]:
        settings = attrgetter("weights", "metric", "scale")
        return [trial for trial in self.trials if settings(trial) == settings(self.best)]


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
        records = collected.records("scores")
        last = collected.last
        return cls(
            target=last.target,
            scores={record["scoring"]: record["score"] for record in records},
            errors={record["scoring"]: record["error"] for record in records},
            baselines={record["scoring"]: record["baseline"] for record in records},
            classes=collected.table("classes"),
            cases=collected.table("cases"),
            confusion_counts=collected.table("confusion"),
            rows=last.rows,
            skipped=last.skipped,
            version=last.version,
        )

    @property
    def confusion(self) -> Array | None:
        """Actual classes down and predicted across, ordered as `classes`. None for regression."""
        if not self.classes:
            return None
        n_classes = len(self.classes["label"])
        counts = self.confusion_counts
        matrix = np.zeros((n_classes, n_classes), np.int64)
        matrix[counts["actual"], counts["predicted"]] = counts["count"]
        return matrix

    @property
    def residuals(self) -> Array | None:
        """Actual less predicted, for `cases`. None for classes."""
        return None if self.classes else self.cases["actual"] - self.cases["predicted"]

    @property
    def contradicted(self) -> Table:
        """The `cases` that their neighbours contradict."""
        table = take_rows(self.cases, self.cases["contradicted"])
        del table["contradicted"]
        return table


class StoredRows(NamedTuple):
    features: Table
    targets: Table
    ids: Array
    attributes: Table

    @classmethod
    def gather(cls, messages: list[pb.TrainingRows]) -> Self:
        return cls(
            features=_stacked([read_table(message.features) for message in messages]),
            targets=_stacked([read_table(message.targets) for message in messages]),
            ids=np.concatenate([read_array(message.ids) for message in messages]),
            attributes=_stacked([read_table(message.attributes) for message in messages]),
        )

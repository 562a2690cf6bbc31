"""Scores a model as it is, and finds the rows that their neighbours contradict."""

from collections.abc import Iterator

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array, Table, take_rows

from ..prediction.scores import SCORINGS, per_class, scorings_for
from ..prediction.settings import Settings
from ..prediction.vote import EQUAL
from ..snapshot.snapshot import Search, Snapshot
from .ground_truth import Assessment, GroundTruth
from .validation import Cases, Validation

_MOST_PROBABILITIES = 1 << 24
"""Past this many rows times classes, ROC AUC is left out."""
_OUTLYING = 5.0
"""Times the median residual: about 3.4 standard deviations of normal noise."""


def evaluate(
    snapshot: Snapshot, settings: Settings, target: str, validation: Validation, search: Search
) -> Iterator[float | Assessment]:
    """Yields its progress, and then its result."""
    cases = Cases(snapshot, validation)
    truth = GroundTruth(snapshot, cases, target)
    if settings.k > cases.most_neighbors:
        raise InvalidInputError(
            f"k is {settings.k}, and a row has only {cases.most_neighbors:,} others to learn from"
        )
    is_small = len(cases) * len(truth.labels) <= _MOST_PROBABILITIES
    scorings = {
        n: SCORINGS[n]
        for n in scorings_for(truth.target.task)
        if is_small or SCORINGS[n].needs != "probabilities"
    }
    outcomes = {
        scoring.needs: np.zeros(*truth.blank(scoring.needs)) for scoring in scorings.values()
    }
    leading, answered = np.zeros(len(cases)), []
    for rows, found, distances, progress in cases.search(snapshot, settings.k, search):
        predictor = snapshot.predictor(truth.column, found, distances, settings)
        for needs, outcome in outcomes.items():
            outcome[rows] = truth.outcome(
                needs, predictor.vote if predictor.classes else predictor.estimates, rows
            )
        if predictor.classes:
            leading[rows] = predictor.vote.probability_of(predictor.vote.winners)
        answered.append(rows)
        yield progress
    scored = truth.require_some(answered)
    actual, outcomes = truth.values[scored], take_rows(outcomes, scored)
    assessment = truth.assessment(
        scored, {n: s.with_error(actual, outcomes[s.needs]) for n, s in scorings.items()}
    )
    listed = {"id": cases.ids[scored], "actual": actual, "predicted": outcomes["predictions"]}
    if truth.classes:
        assessment.tables |= _class_tables(
            listed | {"support": outcomes["support"]}, leading[scored], truth.labels
        )
    else:
        misses = np.abs(actual - listed["predicted"])
        listed["contradicted"] = misses > _OUTLYING * (np.median(misses) or misses.mean())
        assessment.tables["cases"] = take_rows(listed, np.argsort(-misses, kind="stable"))
    yield assessment


def _class_tables(listed: Table, leading: Array, labels: Array) -> dict[str, Table]:
    actual, predicted, support = (
        listed["actual"],
        listed["predicted"].astype(np.int64),
        listed["support"],
    )
    pairs, counts = np.unique(actual * len(labels) + predicted, return_counts=True)
    contradicted = np.flatnonzero(
        support < leading * (1 - EQUAL)
    )  # To lose a tie is not to be contradicted.
    cases = take_rows(
        listed, contradicted[np.lexsort((-leading[contradicted], support[contradicted]))]
    )
    cases |= {side: labels[cases[side]] for side in ("actual", "predicted")}
    return {
        "classes": {"label": labels} | per_class(actual, predicted, len(labels)),
        "confusion": {
            "actual": pairs // len(labels),
            "predicted": pairs % len(labels),
            "count": counts,
        },
        "cases": cases | {"contradicted": np.ones(len(contradicted), np.bool_)},
    }

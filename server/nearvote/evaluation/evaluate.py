"""Scores a model as it is, and finds the rows that their neighbours contradict."""

from collections.abc import Iterator

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array, Table, take_rows

from ..prediction.scores import SCORINGS, per_class, scorings_for
from ..prediction.settings import Settings
from ..prediction.vote import EQUAL
from ..snapshot.snapshot import Search, Snapshot
from .ground_truth import Assessment, GroundTruth, scored_rows
from .validation import Cases, Validation

_MOST_PROBABILITIES = 1 << 24
"""Past this many rows times classes, ROC AUC is left out."""
_OUTLYING = 5.0
"""A multiple of the median residual. It is about 3.4 standard deviations of normal noise."""


def evaluate(
    snapshot: Snapshot, settings: Settings, target: str, validation: Validation, search: Search
) -> Iterator[float | Assessment]:
    """Yield the progress from 0 to 1, and then the result."""
    cases = Cases(snapshot, validation)
    truth = GroundTruth(snapshot, cases, target)
    if settings.k > cases.most_neighbors:
        raise InvalidInputError(
            f"k is {settings.k}, and a row has only {cases.most_neighbors:,} others to learn from"
        )
    scorings = {name: SCORINGS[name] for name in scorings_for(truth.target.task)}
    if len(cases) * len(truth.labels) > _MOST_PROBABILITIES:
        scorings = {name: own for name, own in scorings.items() if own.needs != "probabilities"}
    outcomes = {
        needs: np.zeros(truth.outcome_shape(needs), truth.outcome_type(needs))
        for needs in {scoring.needs for scoring in scorings.values()}
    }

    winning_shares = np.zeros(len(cases))
    answered = []
    for block in cases.search(snapshot, settings.k, search):
        predictor = snapshot.predictor(truth.column, block.found, block.distances, settings)
        predicted = predictor.vote if predictor.classes else predictor.estimates
        for needs, outcome in outcomes.items():
            outcome[block.rows] = truth.outcome(needs, predicted, block.rows)
        if predictor.classes:
            winning_shares[block.rows] = predictor.vote.probability_of(predictor.vote.winners)
        answered.append(block.rows)
        yield block.progress

    rows = scored_rows(answered)
    actual = truth.values[rows]
    outcomes = take_rows(outcomes, rows)
    scores = {name: own.with_error(actual, outcomes[own.needs]) for name, own in scorings.items()}
    assessment = truth.assessment(rows, scores)
    listed = {"id": cases.ids[rows], "actual": actual, "predicted": outcomes["predictions"]}
    if truth.classes:
        listed["support"] = outcomes["support"]
        assessment.tables |= _class_tables(listed, winning_shares[rows], truth.labels)
    else:
        assessment.tables["cases"] = _by_residual(listed)
    yield assessment


def _by_residual(listed: Table) -> Table:
    """Sort a regression's cases, the worst first, and mark the outliers."""
    misses = np.abs(listed["actual"] - listed["predicted"])
    typical = np.median(misses) or misses.mean()
    marked = listed | {"contradicted": misses > _OUTLYING * typical}
    return take_rows(marked, np.argsort(-misses, kind="stable"))


def _class_tables(listed: Table, winning_shares: Array, labels: Array) -> dict[str, Table]:
    """Return the figures by class, the confusion matrix, and the contradicted cases."""
    n_classes = len(labels)
    actual = listed["actual"]
    predicted = listed["predicted"].astype(np.int64)
    pairs, counts = np.unique(actual * n_classes + predicted, return_counts=True)

    # To lose a tie is not to be contradicted.
    support = listed["support"]
    contradicted = np.flatnonzero(support < winning_shares * (1 - EQUAL))
    worst_first = np.lexsort((-winning_shares[contradicted], support[contradicted]))
    cases = take_rows(listed, contradicted[worst_first])
    cases["actual"] = labels[cases["actual"]]
    cases["predicted"] = labels[cases["predicted"]]
    cases["contradicted"] = np.ones(len(contradicted), np.bool_)
    return {
        "classes": {"label": labels} | per_class(actual, predicted, n_classes),
        "confusion": {
            "actual": pairs // n_classes,
            "predicted": pairs % n_classes,
            "count": counts,
        },
        "cases": cases,
    }

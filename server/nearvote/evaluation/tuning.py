"""Scores every k and weighting from one search at the largest k."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.reports import Trial
from nearvote_client.wire import TEXT, Array, Table

from ..features.encoder import Geometry
from ..prediction.scores import SCORINGS, choose_scoring
from ..prediction.settings import Settings
from ..snapshot.budget import Charge
from ..snapshot.segment import SegmentBuilder
from ..snapshot.snapshot import Search, Snapshot
from .ground_truth import Assessment, GroundTruth, scored_rows
from .validation import Cases, SearchedBlock, Validation

MAX_TRIALS = 10_000
_AUTO_KS = (*range(1, 31), 35, 40, 50, 60, 75, 100)
_AUTO_SAMPLE = 10_000


@dataclass(frozen=True)
class Grid:
    """What to try. An empty list keeps the model's own value, except that k then runs to 30."""

    ks: Sequence[int] = ()
    weights: Sequence[str] = ()
    metrics: Sequence[str] = ()
    scales: Sequence[str] = ()
    scoring: str = ""


def tune(
    snapshot: Snapshot,
    settings: Settings,
    target: str,
    validation: Validation,
    grid: Grid,
    builder: SegmentBuilder,
    search: Search,
) -> Iterator[float | Assessment]:
    """Yield the progress from 0 to 1, and then the result."""
    cases = Cases(snapshot, validation)
    truth = GroundTruth(snapshot, cases, target)
    scoring_name = choose_scoring(grid.scoring, truth.target.task)
    scoring = SCORINGS[scoring_name]
    ks = _feasible_ks(grid, settings, cases.most_neighbors)
    weightings = [
        replace(settings, weights=weights)
        for weights in dict.fromkeys(grid.weights or [settings.weights])
    ]
    geometries = _geometries(grid, snapshot.definition.encoder.geometry)
    if len(ks) * len(weightings) * len(geometries) > MAX_TRIALS:
        raise InvalidInputError(f"there may be at most {MAX_TRIALS:,} trials")

    shape = (len(weightings), len(ks), *truth.outcome_shape(scoring.needs))
    dtype = truth.outcome_type(scoring.needs)
    charge = Charge(builder.budget, math.prod(shape) * dtype.itemsize)
    outcomes = np.zeros(shape, dtype)

    def record(block: SearchedBlock) -> None:
        rows = _as_index(block.rows)
        for weighting, by_k in zip(weightings, outcomes, strict=True):
            predictor = snapshot.predictor(truth.column, block.found, block.distances, weighting)
            for predicted, outcome in zip(predictor.at_each(ks), by_k, strict=True):
                outcome[rows] = truth.outcome(scoring.needs, predicted, block.rows)

    trials = []
    for number, geometry in enumerate(geometries):
        answered = []
        for block in cases.search(_with_geometry(snapshot, geometry, builder), ks[-1], search):
            if len(block.rows):
                record(block)
            answered.append(block.rows)
            yield (number + block.progress) / len(geometries)
        scored = scored_rows(answered)
        for weighting, by_k in zip(weightings, outcomes, strict=True):
            for k, outcome in zip(ks, by_k, strict=True):
                figures = scoring.with_error(truth.values[scored], outcome[scored])
                trials.append(
                    Trial(k, weighting.weights, geometry.metric, geometry.scale, *figures)
                )
    charge.release()

    table = _as_table(trials)
    if np.isnan(table["score"]).all():
        raise InvalidInputError(
            f"{scoring_name} cannot be computed, since the scored rows all have the same target"
        )
    best = int(np.nanargmax(scoring.sign * table["score"]))
    assessment = truth.assessment(scored, {scoring_name: (trials[best].score, trials[best].error)})
    assessment.fields["best"] = best
    assessment.tables["trials"] = table
    yield assessment


def _feasible_ks(grid: Grid, settings: Settings, most_neighbors: int) -> list[int]:
    """Return the grid's values of k that the model has rows for, rising."""
    ks = sorted({k for k in grid.ks or range(1, 31) if k <= most_neighbors})
    if not ks:
        raise InvalidInputError(f"k can be at most {most_neighbors:,} for this model")
    replace(settings, k=ks[0])  # This refuses a k below 1.
    return ks


def _geometries(grid: Grid, own: Geometry) -> list[Geometry]:
    metrics = dict.fromkeys(grid.metrics or [own.metric])
    scales = dict.fromkeys(grid.scales or [own.scale])
    return [replace(own, metric=metric, scale=scale) for metric, scale in product(metrics, scales)]


def _with_geometry(snapshot: Snapshot, geometry: Geometry, builder: SegmentBuilder) -> Snapshot:
    """Return a snapshot of the same rows, indexed under another metric or scaling."""
    encoder = snapshot.definition.encoder
    if geometry == encoder.geometry:
        return snapshot
    values = snapshot.live_values(builder.spool)
    encoder = encoder.changed(values, metric=geometry.metric, scale=geometry.scale)
    del values  # It may be a copy, and the new segments need the room.
    segments = tuple(
        builder.build([segment.part()], encoder.space, snapshot.point)
        for segment in snapshot.segments
    )
    definition = replace(snapshot.definition, encoder=encoder)
    return replace(snapshot, definition=definition, segments=segments)


def _as_index(rows: Array) -> slice | Array:
    """Return rising positions as a slice if they have no gaps, since a slice is faster to fill."""
    has_gaps = rows[-1] - rows[0] >= len(rows)
    return rows if has_gaps else slice(rows[0], rows[-1] + 1)


def _as_table(trials: list[Trial]) -> Table:
    table = {}
    for name, cells in zip(Trial._fields, zip(*trials, strict=True), strict=True):
        table[name] = np.array(cells, TEXT if isinstance(cells[0], str) else None)
    return table


def choose_k(snapshot: Snapshot, builder: SegmentBuilder, search: Search) -> int:
    """Return the k with the best leave-one-out RMSE or balanced accuracy.

    Unlike plain accuracy, that gains nothing from ignoring a rare class.
    """
    if snapshot.n_rows == 1:
        return 1
    definition = snapshot.definition
    classifies = definition.targets[0].task == "classify"
    grid = Grid(_AUTO_KS, scoring="balanced_accuracy" if classifies else "rmse")
    validation = Validation(sample=_AUTO_SAMPLE)
    *_, result = tune(snapshot, definition.settings, "", validation, grid, builder, search)
    assert isinstance(result, Assessment)
    return int(result.tables["trials"]["k"][result.fields["best"]])

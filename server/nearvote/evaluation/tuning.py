"""Scores every k and weighting from one search at the largest k. It yields its progress, and then its result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import TEXT

from ..prediction.scores import SCORINGS, choose_scoring
from ..prediction.settings import Settings
from ..snapshot.budget import Charge
from ..snapshot.segment import SegmentBuilder
from ..snapshot.snapshot import Search, Snapshot
from .ground_truth import Assessment, GroundTruth
from .validation import Cases, Validation

MAX_TRIALS = 10_000
_AUTO_KS = (*range(1, 31), 35, 40, 50, 60, 75, 100)
_AUTO_SAMPLE = 10_000


@dataclass(frozen=True)
class Grid:
    """What is empty keeps the model's own."""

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
    cases, geometry = Cases(snapshot, validation), snapshot.definition.encoder.geometry
    truth = GroundTruth(snapshot, cases, target)
    scoring = SCORINGS[name := choose_scoring(grid.scoring, truth.target.task)]
    ks = sorted(
        {replace(settings, k=k).k for k in grid.ks or range(1, 31) if k <= cases.most_neighbors}
    )
    weightings = [
        replace(settings, weights=w) for w in dict.fromkeys(grid.weights or [settings.weights])
    ]
    metrics, scales = (
        dict.fromkeys(grid.metrics or [geometry.metric]),
        dict.fromkeys(grid.scales or [geometry.scale]),
    )
    spaces = [
        replace(geometry, metric=metric, scale=scale) for metric, scale in product(metrics, scales)
    ]
    if not ks:
        raise InvalidInputError(f"k can be at most {cases.most_neighbors:,} for this model")
    if len(ks) * len(weightings) * len(spaces) > MAX_TRIALS:
        raise InvalidInputError(f"there may be at most {MAX_TRIALS:,} trials")
    shape, dtype = truth.blank(scoring.needs, len(weightings), len(ks))
    charge = Charge(builder.budget, math.prod(shape) * np.dtype(dtype).itemsize)
    outcomes, trials = np.zeros(shape, dtype), []
    for number, space in enumerate(spaces):
        searched, answered = (
            snapshot
            if space == geometry
            else _rebuilt(snapshot, space.metric, space.scale, builder),
            [],
        )
        for rows, found, distances, progress in cases.search(searched, ks[-1], search):
            places = (
                slice(rows[0], rows[-1] + 1)
                if len(rows) and rows[-1] - rows[0] < len(rows)
                else rows
            )
            for w, weighting in enumerate(weightings if len(rows) else ()):
                for i, result in enumerate(
                    snapshot.predictor(truth.column, found, distances, weighting).at_each(ks)
                ):
                    outcomes[w, i, places] = truth.outcome(scoring.needs, result, rows)
            answered.append(rows)
            yield (number + progress) / len(spaces)
        scored = truth.require_some(answered)
        for (w, weighting), (i, k) in product(enumerate(weightings), enumerate(ks)):
            figures = scoring.with_error(truth.values[scored], outcomes[w, i, scored])
            trials.append((k, weighting.weights, space.metric, space.scale, *figures))
        del searched
    charge.release()
    columns = zip(
        ("k", "weights", "metric", "scale", "score", "error"),
        zip(*trials, strict=True),
        strict=True,
    )
    table = {
        column: np.array(cells, TEXT if isinstance(cells[0], str) else None)
        for column, cells in columns
    }
    if np.isnan(table["score"]).all():
        raise InvalidInputError(
            f"{name} cannot be computed, since the scored rows all have the same target"
        )
    best = int(np.nanargmax(scoring.sign * table["score"]))
    assessment = truth.assessment(scored, {name: trials[best][-2:]})
    assessment.fields["best"], assessment.tables["trials"] = best, table
    yield assessment


def _rebuilt(snapshot: Snapshot, metric: str, scale: str, builder: SegmentBuilder) -> Snapshot:
    encoder = snapshot.definition.encoder.changed(
        snapshot.live_values(builder.spool), metric=metric, scale=scale
    )
    segments = tuple(
        builder.build([segment.part()], encoder.space, snapshot.point)
        for segment in snapshot.segments
    )
    return replace(
        snapshot, definition=replace(snapshot.definition, encoder=encoder), segments=segments
    )


def choose_k(snapshot: Snapshot, builder: SegmentBuilder, search: Search) -> int:
    """By balanced accuracy, which gains nothing from ignoring a rare class, or by RMSE."""
    if snapshot.n_rows == 1:
        return 1
    definition = snapshot.definition
    grid = Grid(
        _AUTO_KS,
        scoring="balanced_accuracy" if definition.targets[0].task == "classify" else "rmse",
    )
    *_, result = tune(
        snapshot, definition.settings, "", Validation(sample=_AUTO_SAMPLE), grid, builder, search
    )
    assert isinstance(result, Assessment)
    return int(result.tables["trials"]["k"][result.fields["best"]])

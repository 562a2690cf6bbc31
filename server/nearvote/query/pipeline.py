"""A query's path: encode, search, vote. Results come in blocks, so memory does not grow with the batch."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nearvote_client.errors import AbstainedError, InvalidInputError, NoNeighborsError, RowError
from nearvote_client.where import check_lengths, for_rows
from nearvote_client.wire import TEXT, Array, take_rows
from nearvote_kernels import MAX_K, NO_ROW, Queries

from ..evaluation.calibration import Calibration
from ..features.encoder import QueryRows
from ..features.fields import conform
from ..features.filters import as_filter
from ..prediction.predictor import Predictor
from ..prediction.settings import Settings
from ..prediction.vote import quantiles
from ..snapshot.snapshot import Search, SearchResult, Snapshot
from .explanation import EXTRA_NEIGHBORS, Explainer
from .request import Options, Request, Result, errors_in, steps

MAX_QUANTILES = 101
MAX_EXPLAINED_CELLS = 1 << 22
_CELLS_AT_ONCE = 1 << 20


def checked_settings(snapshot: Snapshot, question: Request) -> Settings:
    """Raises whatever is wrong with a question, apart from its rows."""
    options, definition = question.options, snapshot.definition
    settings = (
        replace(definition.settings, **options.overrides)
        if options.overrides
        else definition.settings
    )
    snapshot.require_rows()
    if settings.k > (n_others := snapshot.n_rows - (not isinstance(question.rows, dict))):
        other = "other " * (n_others < snapshot.n_rows)
        raise InvalidInputError(f"k is {settings.k}, and the model has only {n_others} {other}rows")
    if options.radius is not None and not options.radius >= 0:
        raise InvalidInputError(f"the radius must be 0 or more, not {options.radius}")
    if options.with_probabilities and not snapshot.classes:
        raise InvalidInputError("the model regresses, so it has no probabilities")
    if "class_weights" in options.overrides:
        snapshot.check_class_weights(settings)
    if options.quantiles and len(snapshot.classes) == len(definition.targets):
        raise InvalidInputError("the model classifies, so it has no quantiles")
    if len(options.quantiles) > MAX_QUANTILES or not all(
        0 <= level <= 1 for level in options.quantiles
    ):
        raise InvalidInputError(f"there may be {MAX_QUANTILES} quantiles, each from 0 to 1")
    if (
        options.explain is not None
        and settings.k * len(definition.space.shares) > MAX_EXPLAINED_CELLS
    ):
        raise InvalidInputError(
            f"an explanation may show {MAX_EXPLAINED_CELLS:,} values; use a smaller k"
        )
    if options.need_calibration:
        if question.conditions or options.radius is not None:
            raise InvalidInputError(
                "coverage and novelty are calibrated on all rows, so they take no filter or radius"
            )
        if options.coverage is not None and not 0 < options.coverage < 1:
            raise InvalidInputError(f"the coverage must be between 0 and 1, not {options.coverage}")
        if options.abstain is not None and not 0 < options.abstain <= 1:
            raise InvalidInputError(
                f"abstain must be a novelty above 0 and at most 1, not {options.abstain}"
            )
    return settings


def cells_per_row(snapshot: Snapshot, options: Options, k: int) -> int:
    """Roughly, the values that answering one row takes."""
    n_classes = sum(len(classes.labels) for classes in snapshot.classes.values())
    n_shown = 4 * len(snapshot.definition.space.shares) * (options.explain is not None)
    by_class = options.with_probabilities or options.coverage is not None
    return (
        k * (len(snapshot.definition.fields) + n_shown)
        + n_classes * by_class
        + len(options.quantiles)
    )


def least_bytes(snapshot: Snapshot, question: Request) -> int:
    """No answer to it is smaller."""
    options, k = question.options, checked_settings(snapshot, question).k
    n_classes = (
        sum(len(classes.labels) for classes in snapshot.classes.values())
        * options.with_probabilities
    )
    n_shown = snapshot.definition.space.n_values * (options.explain is not None)
    id_bytes = 8 if snapshot.definition.id_kind == "integers" else 2
    return question.n_rows * (
        k * ((8 + id_bytes) * options.with_neighbors + 4 * n_shown) + 8 * n_classes
    )


class Inquiry:
    """A question that has been checked and encoded. Search for `wanted(rows)`, `spread` it, and `decide`."""

    def __init__(
        self, snapshot: Snapshot, question: Request, calibration: Calibration | None = None
    ) -> None:
        self._snapshot, self._options, self._calibration = snapshot, question.options, calibration
        self._settings, definition = checked_settings(snapshot, question), snapshot.definition
        self._own: Array | None = None
        """Where the queries are stored rows, their sequence numbers."""
        given = question.rows
        self._rows = (
            definition.encoder.query_rows(given)
            if isinstance(given, dict)
            else self._stored_rows(given)
        )
        self._faults, self.n_rows = self._rows.faults | question.rejected, question.n_rows
        self._limit = (
            None
            if self._options.radius is None
            else definition.space.highest_key(self._options.radius)
        )
        self._conditions = question.conditions
        for column, tests in question.conditions.items():
            check_lengths(column, tests, self.n_rows)
        self.k = self._settings.k + (self._own is not None)
        if self._options.explain is not None:
            self.k = min(self.k + EXTRA_NEIGHBORS, snapshot.n_rows, MAX_K)

    def _stored_rows(self, ids: Array) -> QueryRows:
        snapshot = self._snapshot
        places = snapshot.find(conform(ids, snapshot.definition.id_kind, "the id"))
        self._own, unknown = (
            snapshot.sequence_at(places),
            np.flatnonzero(places.rows == NO_ROW).tolist(),
        )
        faults = {
            row: f"there is no row with the id {ids[row : row + 1].tolist()[0]!r:.80}"
            for row in unknown
        }
        return QueryRows(snapshot.at(places, "values"), snapshot.at(places, "codes"), faults, {})

    def answers(self, search: Search = Snapshot.search) -> Iterator[Result]:
        """At least one block, even for no rows."""
        decided_at_once = _CELLS_AT_ONCE // cells_per_row(
            self._snapshot, self._options, self._settings.k
        )
        for block in steps(
            self.n_rows, _CELLS_AT_ONCE // (self.k * len(self._snapshot.definition.fields))
        ):
            found = self.spread(block, search(self._snapshot, self.wanted(block), self.k))
            for part in steps(block.stop - block.start, decided_at_once):
                yield self.decide(
                    slice(block.start + part.start, block.start + part.stop),
                    found.take(part),
                    search,
                )

    def _block(self, rows: slice) -> Queries:
        ranges = as_filter(
            for_rows(self._conditions, rows),
            self._snapshot.definition.fields,
            rows.stop - rows.start,
        )
        return Queries(self._rows.values[rows], self._rows.codes[rows], ranges, self._limit)

    def wanted(self, rows: slice) -> Queries:
        """The sound ones among these rows."""
        block, errors = self._block(rows), errors_in(self._faults, rows)
        return block[np.delete(np.arange(len(block)), list(errors))] if errors else block

    def spread(self, rows: slice, found: SearchResult) -> SearchResult:
        """What was found for `wanted(rows)`, with a place for each of the rows."""
        errors, n_rows = errors_in(self._faults, rows), rows.stop - rows.start
        return found.spread(np.delete(np.arange(n_rows), list(errors)), n_rows) if errors else found

    def decide(self, rows: slice, found: SearchResult, search: Search = Snapshot.search) -> Result:
        snapshot, options, errors = self._snapshot, self._options, errors_in(self._faults, rows)
        if self._own is not None:
            found = found.without(found.sequence == self._own[rows, None], self.k - 1)
        wider = found
        if options.explain is not None:
            found = wider.take(np.s_[:, : self._settings.k])
        distances = snapshot.definition.space.distances(found.keys)
        answers = Result(len(distances), self._unanswered(distances, errors))
        answers.tables |= {
            kind: take_rows(table, rows) for kind, table in self._rows.flags.items() if table
        }
        if options.with_neighbors:
            found.ids[distances == np.inf] = "" if found.ids.dtype == TEXT else -1
            answers.arrays |= {"distances": distances, "ids": found.ids}
        if self._calibration and (options.with_novelty or options.abstain):
            self._add_novelty(answers, self._calibration.novelty(distances))
        if options.with_query_values:
            self._add_query_values(answers, rows)
        n_targets = len(snapshot.definition.targets) * options.with_predictions
        predictors = [
            snapshot.predictor(column, found, distances, self._settings)
            for column in range(n_targets)
        ]
        for target, predictor in zip(snapshot.definition.targets, predictors, strict=False):
            self._add_prediction(answers, target.name, predictor)
        if options.explain is not None:
            column = snapshot.definition.target_column(options.explain)
            own = None if self._own is None else self._own[rows]
            explainer = Explainer(snapshot, column, self._block(rows), found, predictors[column])
            answers.tables |= explainer.tables(wider, search, own)
        return answers

    @staticmethod
    def _unanswered(distances: Array, errors: dict[int, RowError]) -> dict[int, RowError]:
        reason = "no neighbours: no training row passed the filters and the radius"
        return {
            r: errors.get(r) or NoNeighborsError(r, reason)
            for r in (distances[:, 0] == np.inf).nonzero()[0].tolist()
        }

    def _add_novelty(self, answers: Result, novelty: Array) -> None:
        answers.arrays["novelty"] = novelty
        for row in np.flatnonzero(novelty >= (self._options.abstain or np.inf)).tolist():
            reason = f"abstained: it is further from its neighbours than {novelty[row]:.1%} of the training rows are"
            answers.errors[row] = AbstainedError(row, reason)
        answers.errors = dict(sorted(answers.errors.items()))

    def _add_query_values(self, answers: Result, rows: slice) -> None:
        encoder = self._snapshot.definition.encoder
        table = answers.tables["query_values"] = encoder.decode(
            self._rows.values[rows], self._rows.codes[rows]
        )
        for feature, words in zip(encoder.schema.categories, self._rows.categories, strict=False):
            table[feature.name] = words._replace(
                positions=words.positions[rows]
            ).cells()  # Unseen ones have no code.

    def _add_prediction(self, answers: Result, target: str, predictor: Predictor) -> None:
        name, options, failed = target, self._options, list(answers.errors)
        if predictor.classes:
            predictions = predictor.classes.labels[predictor.vote.winners]
            answers.put("tied", name, predictor.vote.tied)
            if options.with_probabilities:
                answers.put(
                    "probabilities",
                    name,
                    predictor.vote.probabilities(len(predictor.classes.labels)),
                )
        else:
            predictions = predictor.estimates.copy()
            if options.quantiles:
                answers.put(
                    "quantiles",
                    name,
                    quantiles(predictor.values, predictor.weights, options.quantiles),
                )
        if failed:
            predictions[failed] = {"O": "", "f": np.nan}.get(
                predictions.dtype.kind, np.zeros((), predictions.dtype)
            )
        answers.put("predictions", name, predictions)
        if self._calibration and options.coverage:
            answers.put(
                "sets" if predictor.classes else "intervals",
                name,
                self._calibration.cover(name, predictor, options.coverage),
            )

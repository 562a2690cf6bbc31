"""Why queries got their answers: the neighbours, each feature's share, and the alternative.

The alternative is the other outcome: the nearest other class, or the other side of the target's
median. The rivals are its nearest rows.
"""

from dataclasses import dataclass

import numpy as np

from nearvote_client.wire import Array, Table
from nearvote_kernels import Filter, Queries

from ..features.filters import open_filter
from ..prediction.predictor import Predictor
from ..snapshot.snapshot import Search, SearchResult, Snapshot

_RIVALS = 5
EXTRA_NEIGHBORS = 20
"""The rivals are usually among this many more neighbours, which cost less than a second search."""


@dataclass(frozen=True)
class _Measured:
    """Some stored rows for each query."""

    values: Array
    """(n_queries, k, n_values)."""
    codes: Array
    """(n_queries, k, n_codes)."""
    parts: Array
    """(n_features, n_queries, k): each feature's part of each row's key."""


class Explainer:
    """Explains one target's predictions for a block of queries."""

    def __init__(
        self,
        snapshot: Snapshot,
        column: int,
        queries: Queries,
        found: SearchResult,
        predictor: Predictor,
    ) -> None:
        self._snapshot = snapshot
        self._encoder = snapshot.definition.encoder
        self._column = column
        self._target = snapshot.definition.targets[column]
        self._found = found
        self._predictor = predictor
        self._is_present = found.keys < np.inf
        self._is_answered = self._is_present[:, 0]
        self._queries = queries if self._is_answered.all() else queries[self._is_answered]
        """Only those that have neighbours."""

    def tables(
        self, wider: SearchResult, search: Search, own_sequence: Array | None
    ) -> dict[str, Table]:
        """Return the explanation's tables, named and shaped as in the `Answer` message.

        `wider` holds the neighbours and those beyond them. If the queries are stored rows,
        `own_sequence` has their sequence numbers.
        """
        predictor = self._predictor
        classes = predictor.classes
        neighbors = self._measure(self._found, self._is_present)

        found_rivals = self._find_rivals(wider, search, own_sequence)
        rival_tags = found_rivals.tags[:, :, self._column]
        is_rival = found_rivals.keys < np.inf
        if classes:
            is_rival &= rival_tags == rival_tags[:, :1]
            labels = classes.labels[predictor.values]
            alternative = classes.labels[classes.positions_of(rival_tags[:, 0])]
        else:
            labels = predictor.values
            alternative = _mean(self._target.decode(rival_tags), is_rival)
        rivals = self._measure(found_rivals, is_rival)

        evidence = {
            "labels": labels,
            "weights": _normalised(predictor.weights),
            "shares": _normalised(neighbors.parts.sum(axis=2).T),
            "contrasts": _normalised(self._contrasts(neighbors, rivals, is_rival).T),
            "alternative": alternative,
            "has_alternative": is_rival[:, 0],
        }
        typical_values = _medians(rivals.values, is_rival)
        typical_codes = _commonest(rivals.codes, is_rival)
        return {
            "evidence": evidence,
            "neighbor_values": self._encoder.decode(neighbors.values, neighbors.codes),
            "alternative_values": self._encoder.decode(typical_values, typical_codes),
        }

    def _contrasts(self, neighbors: _Measured, rivals: _Measured, is_rival: Array) -> Array:
        """Return how much further the rivals are than the nearest rows that agree.

        The result is (n_features, n_queries).
        """
        predictor = self._predictor
        agrees = self._is_present
        if predictor.classes:
            agrees = agrees & (predictor.values == predictor.vote.winners[:, None])
        to_agreeing = _mean(neighbors.parts, agrees & (agrees.cumsum(axis=1) <= _RIVALS))
        to_rivals = _mean(rivals.parts, is_rival)
        contrasts = (to_rivals - to_agreeing).clip(0)
        # A borderline case has no contrast, and still needs its reasons.
        return np.where(contrasts.any(axis=0), contrasts, to_rivals)

    def _find_rivals(
        self, wider: SearchResult, search: Search, own_sequence: Array | None
    ) -> SearchResult:
        """Return the nearest rows of the other outcome that pass each query's own filters."""
        column = self._column
        ranges, is_free = self._rival_filter()
        queries = Queries(self._queries.values, self._queries.codes, ranges)[is_free]
        rows = np.flatnonzero(self._is_answered)[is_free]
        n_rivals = min(_RIVALS, wider.keys.shape[1])

        candidates = wider.take(rows)
        tags = candidates.tags[:, :, column]
        low, high, outside = (part[is_free, column, None] for part in ranges)
        is_within = (low <= tags) & (tags <= high)
        found = candidates.without(is_within == outside, n_rivals)
        short = np.flatnonzero(found.keys[:, -1] == np.inf)
        if len(short):
            found.put(short, search(self._snapshot, queries[short], n_rivals))

        rivals = found.spread(rows, len(self._is_answered))
        if own_sequence is None:
            return rivals
        return rivals.without(rivals.sequence == own_sequence[:, None], _RIVALS)

    def _rival_filter(self) -> tuple[Filter, Array]:
        """Return the queries' filters, narrowed to the other outcome, and where that can be done.

        It cannot where a query filters on the target itself.
        """
        column = self._column
        predictor = self._predictor
        unlimited = open_filter(len(self._queries), len(self._snapshot.definition.fields))
        low, high, outside = (part.copy() for part in self._queries.filter or unlimited)
        is_free = low[:, column] == unlimited.low[:, column]
        is_free &= high[:, column] == unlimited.high[:, column]
        if predictor.classes:
            tag_of_label = predictor.classes.tags[np.argsort(predictor.classes.positions)]
            winning = tag_of_label[predictor.vote.winners[self._is_answered]]
            low[:, column] = winning
            high[:, column] = winning
            outside[:, column] = True
        else:
            median = self._snapshot.medians[self._target.name]
            high[:, column] = self._target.encode(np.array([median]), learn=False)
            outside[:, column] = predictor.estimates[self._is_answered] <= median
        return Filter(low, high, outside), is_free

    def _measure(self, found: SearchResult, counts: Array) -> _Measured:
        """Fetch the found rows, and split their keys. `counts` (n_queries, k) marks real ones."""
        snapshot = self._snapshot
        space = self._encoder.space
        stand_in = snapshot.segments[0].ids.values[:1]
        locations = snapshot.find(np.where(counts, found.ids, stand_in).ravel())
        values = snapshot.at(locations, "values")
        codes = snapshot.at(locations, "codes").reshape(*counts.shape, space.n_codes)
        answered = slice(None) if self._is_answered.all() else self._is_answered

        # A stand-in may have been deleted, and is then a row of zeros.
        with np.errstate(all="ignore"):
            points = space.points(values).reshape(*counts.shape, space.n_values)
            query_points = space.points(self._queries.values)
            terms = np.zeros((len(space.shares), *counts.shape))
            terms[:, answered] = space.terms(
                points[answered], codes[answered], query_points, self._queries.codes
            )
            if space.metric.fold is np.maximum:
                terms *= terms == terms.max(axis=0)
            totals = terms.sum(axis=0)
            terms = np.where(counts & (totals > 0), terms * (found.keys / totals), 0)
        return _Measured(values.reshape(points.shape), codes, self._by_feature(terms))

    def _by_feature(self, terms: Array) -> Array:
        """Sum the terms (n_columns, ...) of each feature's columns, giving (n_features, ...)."""
        schema = self._encoder.stored_schema
        if "" in schema.features:
            return terms
        spans = dict(schema.spans)
        for column, feature in enumerate(schema.categories, schema.n_values):
            spans[feature.name] = slice(column, column + 1)
        return np.stack([terms[spans[name]].sum(axis=0) for name in schema.features])


def _mean(values: Array, counts: Array) -> Array:
    """Return the mean over the last axis of the values that count, or 0 if none does."""
    totals = np.where(counts, values, 0).sum(axis=-1)
    return np.asarray(totals / np.maximum(counts.sum(axis=-1), 1))


def _normalised(amounts: Array) -> Array:
    """Scale each row to sum to 1, unless it is all zeros."""
    totals = amounts.sum(axis=1, keepdims=True)
    return np.asarray(amounts / np.where(totals > 0, totals, 1))


def _medians(values: Array, counts: Array) -> Array:
    """Reduce (n_queries, k, columns) to the lower median of the rows that count, or NaN."""
    rising = np.sort(np.where(counts[:, :, None], values, np.nan), axis=1)
    n_values = np.count_nonzero(~np.isnan(rising), axis=1, keepdims=True)
    middle = np.maximum(n_values - 1, 0) // 2
    return np.take_along_axis(rising, middle, axis=1)[:, 0]


def _commonest(codes: Array, counts: Array) -> Array:
    """Reduce (n_queries, k, columns) to the commonest code. A tie goes to the nearest row."""
    is_same = codes[:, :, None] == codes[:, None]
    votes = (is_same & counts[:, None, :, None]).sum(axis=2) * counts[:, :, None]
    return np.take_along_axis(codes, votes.argmax(axis=1)[:, None], axis=1)[:, 0]

"""Why queries got their answers: the neighbours' values, each feature's share, and the nearest other outcome."""

import numpy as np

from nearvote_client.wire import Array, Table
from nearvote_kernels import Filter, Queries

from ..features.filters import open_filter
from ..prediction.predictor import Predictor
from ..snapshot.snapshot import Search, SearchResult, Snapshot

_RIVALS = 5
EXTRA_NEIGHBORS = 20
"""The rivals are usually among this many more, which cost less than a second search."""


class Explainer:
    def __init__(
        self,
        snapshot: Snapshot,
        column: int,
        queries: Queries,
        found: SearchResult,
        predictor: Predictor,
    ) -> None:
        self._snapshot, self._column, self._found, self._predictor = (
            snapshot,
            column,
            found,
            predictor,
        )
        self._encoder, self._present = snapshot.definition.encoder, found.keys < np.inf
        self._is_answered = self._present[:, 0]
        self._queries = queries[self._is_answered] if not self._is_answered.all() else queries

    def tables(self, wider: SearchResult, search: Search, own: Array | None) -> dict[str, Table]:
        """`wider` is the neighbours and those beyond them. `own` are the sequence numbers of stored queries."""
        predictor, present, decode = self._predictor, self._present, self._encoder.decode
        values, codes, parts = self._measure(self._found, present)
        rivals, is_rival = self._rivals(wider, search, own)
        rival_values, rival_codes, rival_parts = self._measure(rivals, is_rival)
        agrees = (
            present & (predictor.values == predictor.vote.winners[:, None])
            if predictor.classes
            else present
        )
        rival_tags = rivals.tags[:, :, self._column]
        apart = _mean(rival_parts, is_rival)
        contrasts = (apart - _mean(parts, agrees & (agrees.cumsum(axis=1) <= _RIVALS))).clip(0)
        contrasts = np.where(
            contrasts.any(axis=0), contrasts, apart
        )  # A borderline case still needs its reasons.
        if predictor.classes:
            labels, alternative = (
                predictor.classes.labels[predictor.classes.positions_of(t)]
                for t in (self._found.tags[:, :, self._column], rival_tags[:, 0])
            )
        else:
            labels, alternative = (
                predictor.values,
                _mean(self._snapshot.definition.targets[self._column].decode(rival_tags), is_rival),
            )
        evidence = {
            "labels": labels,
            "weights": _normalised(predictor.weights),
            "shares": _normalised(parts.sum(axis=2).T),
            "contrasts": _normalised(contrasts.T),
            "alternative": alternative,
            "has_alternative": is_rival[:, 0],
        }
        typical = decode(_medians(rival_values, is_rival), _commonest(rival_codes, is_rival))
        return {
            "evidence": evidence,
            "neighbor_values": decode(values, codes),
            "alternative_values": typical,
        }

    def _rivals(
        self, wider: SearchResult, search: Search, own: Array | None
    ) -> tuple[SearchResult, Array]:
        """The nearest rows of the other outcome that pass the query's filters, and which of them there are."""
        snapshot, predictor, column, queries = (
            self._snapshot,
            self._predictor,
            self._column,
            self._queries,
        )
        unlimited = open_filter(len(queries), len(snapshot.definition.fields))
        low, high, outside = (part.copy() for part in queries.filter or unlimited)
        is_free = (low[:, column] == unlimited.low[:, column]) & (
            high[:, column] == unlimited.high[:, column]
        )
        if predictor.classes:
            winning = predictor.classes.tags[np.argsort(predictor.classes.positions)][
                predictor.vote.winners[self._is_answered]
            ]
            low[:, column], high[:, column], outside[:, column] = winning, winning, True
        else:
            median = snapshot.medians[self._snapshot.definition.targets[self._column].name]
            high[:, column] = self._snapshot.definition.targets[self._column].encode(
                np.array([median]), learn=False
            )
            outside[:, column] = predictor.estimates[self._is_answered] <= median
        # A filter on the target itself leaves no other outcome to compare with.
        asked = Queries(queries.values, queries.codes, Filter(low, high, outside))[is_free]
        places, most = np.flatnonzero(self._is_answered)[is_free], min(_RIVALS, wider.keys.shape[1])
        tags = (wider := wider.take(places)).tags[:, :, column]
        low, high, outside = (part[is_free, column, None] for part in (low, high, outside))
        found = wider.without(((low <= tags) & (tags <= high)) == outside, most)
        if len(short := np.flatnonzero(found.keys[:, -1] == np.inf)):
            found.put(short, search(snapshot, asked[short], most))
        rivals = found.spread(places, len(self._found.tags[:, :, self._column]))
        if own is not None:
            rivals = rivals.without(rivals.sequence == own[:, None], _RIVALS)
        tags = rivals.tags[:, :, column]
        return rivals, (rivals.keys < np.inf) & (
            (tags == tags[:, :1]) if predictor.classes else True
        )

    def _measure(self, found: SearchResult, counts: Array) -> tuple[Array, Array, Array]:
        """The values and codes (queries, k, columns), and each feature's part (features, queries, k) of the keys."""
        snapshot, space, answered = self._snapshot, self._encoder.space, self._is_answered
        stand_in = snapshot.segments[0].ids.values[:1]
        places = snapshot.find(np.where(counts, found.ids, stand_in).ravel())
        values, codes = snapshot.at(places, "values"), snapshot.at(places, "codes")
        with np.errstate(
            all="ignore"
        ):  # A stand-in may have been deleted, and is then a row of zeros.
            points = space.points(values).reshape(*counts.shape, space.n_values)
            values, codes = (
                values.reshape(points.shape),
                codes.reshape(*counts.shape, space.n_codes),
            )
            terms = np.zeros((len(space.shares), *counts.shape))
            which = slice(None) if answered.all() else answered
            query_points = space.points(self._queries.values)
            terms[:, which] = space.terms(
                points[which], codes[which], query_points, self._queries.codes
            )
            if space.metric.fold is np.maximum:
                terms *= terms == terms.max(axis=0)
            totals = terms.sum(axis=0)
            terms = np.where(counts & (totals > 0), terms * (found.keys / totals), 0)
        return values, codes, self._by_feature(terms)

    def _by_feature(self, terms: Array) -> Array:
        schema = self._encoder.stored_schema
        if "" in schema.features:
            return terms
        places = {
            f.name: slice(schema.n_values + c, schema.n_values + c + 1)
            for c, f in enumerate(schema.categories)
        }
        return np.stack(
            [terms[(schema.spans | places)[name]].sum(axis=0) for name in schema.features]
        )


def _mean(values: Array, counts: Array) -> Array:
    """Over the last axis."""
    return np.asarray(np.where(counts, values, 0).sum(axis=-1) / np.maximum(counts.sum(axis=-1), 1))


def _normalised(amounts: Array) -> Array:
    totals = amounts.sum(axis=1, keepdims=True)
    return np.asarray(amounts / np.where(totals > 0, totals, 1))


def _medians(values: Array, counts: Array) -> Array:
    """Each is one of the values. NaN where there are none."""
    rising = np.sort(np.where(counts[:, :, None], values, np.nan), axis=1)
    middle = np.maximum(np.count_nonzero(rising == rising, axis=1, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(rising, middle, axis=1)[:, 0]


def _commonest(codes: Array, counts: Array) -> Array:
    """Of equally common codes, the nearest row's."""
    votes = ((codes[:, :, None] == codes[:, None]) & counts[:, None, :, None]).sum(axis=2) * counts[
        :, :, None
    ]
    return np.take_along_axis(codes, votes.argmax(axis=1)[:, None], axis=1)[:, 0]

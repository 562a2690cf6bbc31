"""Why queries got their answers: the neighbours' values, each feature's share, and the nearest other outcome."""

import numpy as np

from nearvote_client.wire import Array, Table
from nearvote_kernels import Filter, Queries

from ..features.conditions import open_filter
from .poll import Poll
from .snapshot import Found, Search, Snapshot

_RIVALS = 5
EXTRA_NEIGHBORS = 20
"""The rivals are usually among this many more, which cost less than a second search."""


class Explainer:
    def __init__(
        self, snapshot: Snapshot, column: int, queries: Queries, found: Found, poll: Poll
    ) -> None:
        self._snapshot, self._column, self._found, self._poll = snapshot, column, found, poll
        self._encoder, self._present = snapshot.definition.encoder, found.keys < np.inf
        self._is_answered = self._present[:, 0]
        self._queries = queries[self._is_answered] if not self._is_answered.all() else queries

    def tables(self, wider: Found, search: Search, own: Array | None) -> dict[str, Table]:
        """`wider` is the neighbours and those beyond them. `own` are the sequence numbers of stored queries."""
        poll, present, decode = self._poll, self._present, self._encoder.decode
        values, codes, parts = self._measure(self._found, present)
        rivals, is_rival = self._rivals(wider, search, own)
        rival_values, rival_codes, rival_parts = self._measure(rivals, is_rival)
        agrees = present & (poll.values == poll.vote.winners[:, None]) if poll.classes else present
        rival_tags = rivals.tags[:, :, self._column]
        apart = _mean(rival_parts, is_rival)
        contrasts = (apart - _mean(parts, agrees & (agrees.cumsum(axis=1) <= _RIVALS))).clip(0)
        contrasts = np.where(
            contrasts.any(axis=0), contrasts, apart
        )  # A borderline case still needs its reasons.
        if poll.classes:
            labels, alternative = (
                poll.classes.labels[poll.classes.positions_of(t)]
                for t in (poll.tags, rival_tags[:, 0])
            )
        else:
            labels, alternative = poll.values, _mean(poll.target.decode(rival_tags), is_rival)
        evidence = {
            "labels": labels,
            "weights": _normalised(poll.weights),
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

    def _rivals(self, wider: Found, search: Search, own: Array | None) -> tuple[Found, Array]:
        """The nearest rows of the other outcome that pass the query's filters, and which of them there are."""
        snapshot, poll, column, queries = self._snapshot, self._poll, self._column, self._queries
        unlimited = open_filter(len(queries), len(snapshot.definition.fields))
        low, high, outside = (part.copy() for part in queries.filter or unlimited)
        is_free = (low[:, column] == unlimited.low[:, column]) & (
            high[:, column] == unlimited.high[:, column]
        )
        if poll.classes:
            winning = poll.classes.tags[np.argsort(poll.classes.positions)][
                poll.vote.winners[self._is_answered]
            ]
            low[:, column], high[:, column], outside[:, column] = winning, winning, True
        else:
            median = snapshot.medians[poll.target.name]
            high[:, column] = poll.target.encode(np.array([median]), learn=False)
            outside[:, column] = poll.estimates[self._is_answered] <= median
        # A filter on the target itself leaves no other outcome to compare with.
        asked = Queries(queries.values, queries.codes, Filter(low, high, outside))[is_free]
        places, most = np.flatnonzero(self._is_answered)[is_free], min(_RIVALS, wider.keys.shape[1])
        tags = (wider := wider.take(places)).tags[:, :, column]
        low, high, outside = (part[is_free, column, None] for part in (low, high, outside))
        found = wider.without(((low <= tags) & (tags <= high)) == outside, most)
        if len(short := np.flatnonzero(found.keys[:, -1] == np.inf)):
            found.put(short, search(snapshot, asked[short], most))
        rivals = found.spread(places, len(poll.tags))
        if own is not None:
            rivals = rivals.without(rivals.sequence == own[:, None], _RIVALS)
        tags = rivals.tags[:, :, column]
        return rivals, (rivals.keys < np.inf) & ((tags == tags[:, :1]) if poll.classes else True)

    def _measure(self, found: Found, counts: Array) -> tuple[Array, Array, Array]:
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

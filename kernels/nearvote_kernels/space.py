"""The definition of distance: a metric with its factors, in float64 and in one fixed order."""

import numpy as np
from numpy.typing import ArrayLike

from .metrics import Metric
from .parallel import blocks, run_all
from .rows import MISSING_CODE, Array

LANES = 8
"""Column j is folded into lane j % 8, and the lanes by halves. Every backend keeps this order."""

KEY_SLACK = 2.0**-1000
"""More than a key can lose to underflow."""

MAX_FEATURES = 65_536
LARGEST_VALUE = 1e150
SHORTEST_VECTOR = 1e-140
CACHED_VALUES = 1 << 16
"""How many values NumPy works on at a time, so that its temporaries stay in the cache."""


def fold_columns(terms: Array, fold: np.ufunc) -> Array:
    """Fold C-ordered `terms` (n_values, ...) over the first axis, in the fixed order."""
    n_rounds, n_left = divmod(len(terms), LANES)
    n_whole = n_rounds * LANES
    rounds = terms[:n_whole].reshape(n_rounds, LANES, *terms.shape[1:])
    # NumPy adds pairwise only along the fastest axis. Along this one it goes in order.
    lanes = fold.reduce(rounds, axis=0, initial=0.0)
    fold(lanes[:n_left], terms[n_whole:], out=lanes[:n_left])
    while len(lanes) > 1:
        half = len(lanes) // 2
        lanes = fold(lanes[:half], lanes[half:])
    return np.asarray(lanes[0])


class Space:
    """A metric, a factor for each column, and the origin from which cosine measures directions.

    Keys compare *points*. A row's point is its values, and a difference is weighted by the factor.
    Under cosine the point is the unit vector of `(values - origin) * factors`, and the weight is 1.
    A metric that skips missing values divides by the sum of the `shares` of the columns that both
    rows have.
    """

    def __init__(
        self,
        metric: Metric,
        factors: ArrayLike,
        code_factors: ArrayLike = (),
        origin: ArrayLike = 0.0,
        shares: ArrayLike = 1.0,
    ) -> None:
        self.metric = metric
        self.factors = _checked_factors(factors, metric)
        self.code_factors = _checked_factors(code_factors, metric)
        self.costs = metric.mismatch_costs(self.code_factors)
        self.n_values = len(self.factors)
        self.n_codes = len(self.costs)
        self.shares = np.full(self.n_features, shares, np.float64)
        self.divisor = float(self.shares.sum()) if metric.skips_missing else 1.0
        """The most that a sum of terms is divided by."""
        self.origin = np.full(self.n_values, origin, np.float64)
        self.weights = np.ones(self.n_values) if metric.unit_vectors else self.factors
        if self.n_features == 0:
            raise ValueError("there must be at least one feature")
        self._largest = _largest_values(self.factors, metric)
        self._safe = float(self._largest.min(initial=LARGEST_VALUE))
        """A magnitude that every column allows."""
        if not (np.abs(self.origin) <= self._largest).all():
            raise ValueError("the origin is so far out that distances could overflow")

    @property
    def n_features(self) -> int:
        return self.n_values + self.n_codes

    def faults(self, values: Array) -> dict[int, tuple[int | None, str]]:
        """Find the rows of `values` (n_rows, n_values) that have no distance.

        The result is {row: (the column at fault or None, the reason)}, in the order of the rows.
        """
        if values.size <= 64 and not self.metric.unit_vectors:
            # On one short row, NumPy's calls would take as long as the search.
            total = sum(map(abs, values.ravel().tolist()))
            if total <= self._safe:
                return {}
        found: dict[int, tuple[int | None, str]] = {}
        for block in blocks(len(values), 16 * CACHED_VALUES // max(1, self.n_values)):
            part = values[block]
            for row, column in self._first_bad_columns(part).items():
                found[block.start + row] = (column, _describe_value(float(part[row, column])))
            if self.metric.unit_vectors:
                for row in self._without_direction(part).tolist():
                    fault = (None, "has length zero, so it has no cosine")
                    found.setdefault(block.start + row, fault)
        return dict(sorted(found.items()))

    def _first_bad_columns(self, values: Array) -> dict[int, int]:
        """Return {row: column} for each row's first value that is too large or must not be NaN."""
        lowest = float(values.min(initial=0))
        highest = float(values.max(initial=0))
        if -self._safe <= lowest and highest <= self._safe:
            return {}
        is_bad = np.abs(values) > self._largest
        if not self.metric.skips_missing:
            is_bad |= np.isnan(values)
        bad_rows = np.flatnonzero(is_bad.any(axis=1)).tolist()
        return {row: int(is_bad[row].argmax()) for row in bad_rows}

    def _without_direction(self, values: Array) -> Array:
        """Return the numbers of the rows that are too close to the origin to have a cosine."""
        suspects = np.arange(len(values))
        # A few columns clear nearly every row.
        for columns in (slice(0, 4), slice(None)):
            with np.errstate(over="ignore", invalid="ignore"):
                scaled = (values[suspects, columns] - self.origin[columns]) * self.factors[columns]
            suspects = suspects[np.abs(scaled).max(axis=1, initial=0) < SHORTEST_VECTOR]
        return suspects

    def lengths(self, values: Array) -> Array:
        """Return what cosine divides each row by, as (n_rows,). Under other metrics it is empty."""
        lengths = np.empty(len(values) if self.metric.unit_vectors else 0)

        def measure(block: slice) -> None:
            terms = np.subtract(values[block].T, self.origin[:, None], order="C")
            terms *= self.factors[:, None]
            np.square(terms, out=terms)
            lengths[block] = np.sqrt(fold_columns(terms, np.add))

        run_all(measure, blocks(len(lengths), CACHED_VALUES // max(1, self.n_values)))
        return lengths

    def points(self, values: Array, lengths: Array | None = None) -> Array:
        """Return the points of `values` (..., n_values). Only cosine makes a new array."""
        if not self.metric.unit_vectors:
            return values
        if lengths is None:
            lengths = self.lengths(values)
        points: Array = values - self.origin
        points *= self.factors
        points /= lengths[..., None]
        return points

    def _differences(self, points: Array, query_points: Array) -> Array:
        """Return the weighted differences (n_values, n_queries, n_rows) in float64."""
        differences = np.subtract(
            points.transpose(2, 0, 1), query_points.T[:, :, None], dtype=np.float64, order="C"
        )
        differences *= self.weights[:, None, None]
        return np.asarray(differences)

    def _mismatches(self, codes: Array, query_codes: Array) -> Array:
        """Return where the categories count as different, as (n_codes, n_queries, n_rows)."""
        mismatches: Array = codes.transpose(2, 0, 1) != query_codes.T[:, :, None]
        if self.metric.skips_missing:
            mismatches &= _both_present(codes, query_codes)
        return mismatches

    def terms(self, points: Array, codes: Array, query_points: Array, query_codes: Array) -> Array:
        """Return the terms (n_features, n_queries, n_rows) that `keys` folds for such arguments."""
        value_terms = self.metric.term(self._differences(points, query_points))
        code_terms = self._mismatches(codes, query_codes) * self.costs[:, None, None]
        return np.concatenate([value_terms, code_terms])

    def keys(self, points: Array, codes: Array, query_points: Array, query_codes: Array) -> Array:
        """Return the keys (n_queries, n_rows) of rows against queries.

        `points` is (n_queries, n_rows, n_values), or (1, n_rows, n_values) if the queries share
        their rows. `query_points` is (n_queries, n_values). The codes have the like shapes.
        """
        differences = self._differences(points, query_points)
        keys = fold_columns(self.metric.term(differences), self.metric.fold)
        for cost, mismatches in zip(self.costs, self._mismatches(codes, query_codes), strict=True):
            self.metric.fold(keys, cost * mismatches, out=keys)
        if not self.metric.skips_missing:
            return keys
        present = np.concatenate([~np.isnan(differences), _both_present(codes, query_codes)])
        shares = present * self.shares[:, None, None]
        total_shares = shares.cumsum(axis=0)[-1]  # Unlike sum, cumsum always goes in order.
        means = np.divide(keys, total_shares, out=np.ones_like(keys), where=total_shares > 0)
        return np.asarray(means)

    def distances(self, keys: Array) -> Array:
        """Turn keys into the distances that users see."""
        return self.metric.output(keys, self.n_features)

    def highest_key(self, radius: float) -> float:
        """Return the highest key whose distance, as users see it, is at most `radius`."""
        # Rounding rules out an inverse. Floats order as their bits do, so search the bits, trying
        # 1,024 at a time. The key with the bits `low` is within the radius, and `high` is not.
        low = 0
        high = int(np.array(np.inf).view(np.int64))
        while high - low > 1:
            step = max(1, (high - low) // 1024)
            bits = low + np.arange(0, high - low, step)
            n_within = int(np.count_nonzero(self.distances(bits.view(np.float64)) <= radius))
            low = int(bits[n_within - 1])
            if n_within < len(bits):
                high = int(bits[n_within])
        return float(np.array(low, np.int64).view(np.float64))


def _both_present(codes: Array, query_codes: Array) -> Array:
    """Return where a row and a query both have a category, as (n_codes, n_queries, n_rows)."""
    row_has = codes.transpose(2, 0, 1) != MISSING_CODE
    query_has = query_codes.T[:, :, None] != MISSING_CODE
    return np.asarray(row_has & query_has)


def _checked_factors(factors: ArrayLike, metric: Metric) -> Array:
    checked = np.array(factors, np.float64, ndmin=1)
    in_range = (checked >= 1 / LARGEST_VALUE) & (checked <= LARGEST_VALUE)
    if not (in_range | (checked == 0)).all():
        raise ValueError(f"a factor must be 0, or from {1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}")
    if metric.is_norm:
        return checked
    # Hamming asks only whether values differ, and a small factor could round a difference away.
    return np.where(checked == 0, 0.0, 1.0)


def _largest_values(factors: Array, metric: Metric) -> Array:
    """Return the largest magnitude (n_values,) of each column at which no key can overflow."""
    largest_term = 1e300 / max(1, len(factors))
    largest_difference = largest_term ** (1 / max(2, metric.degree))
    largest = largest_difference / 2 / np.maximum(factors, 1 / LARGEST_VALUE)
    return np.asarray(np.minimum(LARGEST_VALUE, largest))


def _describe_value(value: float) -> str:
    if np.isnan(value):
        return "is missing (NaN)"
    if np.isinf(value):
        return "is infinite"
    return "is so large that distances could overflow"

"""The definition of distance: a metric with its factors, evaluated in float64 in one fixed order."""

from typing import Any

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
    whole = len(terms) // LANES * LANES
    # NumPy adds pairwise only along the fastest axis. Along this one it goes in order.
    lanes = fold.reduce(
        terms[:whole].reshape(whole // LANES, LANES, *terms.shape[1:]), axis=0, initial=0.0
    )
    rest = len(terms) - whole
    fold(lanes[:rest], terms[whole:], out=lanes[:rest])
    while len(lanes) > 1:
        lanes = fold(lanes[: len(lanes) // 2], lanes[len(lanes) // 2 :])
    return np.asarray(lanes[0])


class Space:
    """A metric, a factor for each column, and the origin from which cosine measures directions.

    Keys compare *points*. A row's point is its values, and a difference is weighted by the factor.
    Under cosine the point is the unit vector of `(values - origin) * factors`, and the weight is 1.
    A metric that skips missing values divides by the sum of the `shares` of the columns that both rows have.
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
        self.n_values, self.n_codes = len(self.factors), len(self.costs)
        self.shares = np.full(self.n_values + self.n_codes, shares, np.float64)
        self.divisor = float(self.shares.sum()) if metric.skips_missing else 1.0
        """The most that a sum of terms is divided by."""
        self.origin = np.full(self.n_values, origin, np.float64)
        self.weights = np.ones(self.n_values) if metric.unit_vectors else self.factors
        if self.n_values + self.n_codes == 0:
            raise ValueError("there must be at least one feature")
        largest_term = (1e300 / max(1, self.n_values)) ** (1 / max(2, metric.degree)) / 2
        self._largest = np.minimum(
            LARGEST_VALUE, largest_term / np.maximum(self.factors, 1 / LARGEST_VALUE)
        )
        self._safe = float(self._largest.min(initial=LARGEST_VALUE))
        if not (np.abs(self.origin) <= self._largest).all():
            raise ValueError("the origin is so far out that distances could overflow")

    def faults(self, values: Array) -> dict[int, tuple[int | None, str]]:
        """The rows that have no distance, as {row: (column or None, reason)}."""
        found: dict[int, tuple[int | None, str]] = {}
        # On one short row, NumPy's calls would take as long as the search.
        if (
            values.size <= 64
            and not self.metric.unit_vectors
            and sum(map(abs, values.ravel().tolist())) <= self._safe
        ):
            return found
        for block in blocks(len(values), 16 * CACHED_VALUES // max(1, self.n_values)):
            part = values[block]
            if not (
                -self._safe <= float(part.min(initial=0))
                and float(part.max(initial=0)) <= self._safe
            ):
                bad = np.abs(part) > self._largest
                bad |= np.isnan(part) & (not self.metric.skips_missing)
                for row in np.flatnonzero(bad.any(axis=1)).tolist():
                    column = int(bad[row].argmax())
                    found[block.start + row] = (column, _describe_value(float(part[row, column])))
            if self.metric.unit_vectors:
                for row in self._without_direction(part).tolist():
                    found.setdefault(
                        block.start + row, (None, "has length zero, so it has no cosine")
                    )
        return dict(sorted(found.items()))

    def _without_direction(self, values: Array) -> Array:
        suspects = np.arange(len(values))
        # A few columns clear nearly every row.
        for columns in (slice(0, 4), slice(None)):
            with np.errstate(over="ignore", invalid="ignore"):
                scaled = (values[suspects, columns] - self.origin[columns]) * self.factors[columns]
            suspects = suspects[np.abs(scaled).max(axis=1, initial=0) < SHORTEST_VECTOR]
        return suspects

    def lengths(self, values: Array) -> Array:
        """What cosine divides each row by. Empty under the other metrics."""
        lengths = np.empty(len(values) if self.metric.unit_vectors else 0)

        def measure(block: slice) -> None:
            terms = np.subtract(values[block].T, self.origin[:, None], order="C")
            terms *= self.factors[:, None]
            lengths[block] = np.sqrt(fold_columns(np.square(terms, out=terms), np.add))

        run_all(measure, blocks(len(lengths), CACHED_VALUES // max(1, self.n_values)))
        return lengths

    def points(self, values: Array, lengths: Array | None = None) -> Array:
        """The points of `values` (..., n_values). Unless they are unit vectors, that is `values` itself."""
        if not self.metric.unit_vectors:
            return values
        if lengths is None:
            lengths = self.lengths(values)
        points: Array = values - self.origin
        points *= self.factors
        points /= lengths[..., None]
        return points

    def _differences(self, points: Array, query_points: Array) -> Array:
        differences = np.subtract(
            points.transpose(2, 0, 1), query_points.T[:, :, None], dtype=np.float64, order="C"
        )
        differences *= self.weights[:, None, None]
        return np.asarray(differences)

    def _compare_codes(self, codes: Array, query_codes: Array) -> tuple[Array, Any]:
        """Where they differ, and where both count."""
        rows, queries = codes.transpose(2, 0, 1), query_codes.T[:, :, None]
        if not self.metric.skips_missing:
            return rows != queries, True
        both = (rows != MISSING_CODE) & (queries != MISSING_CODE)
        return (rows != queries) & both, both

    def terms(self, points: Array, codes: Array, query_points: Array, query_codes: Array) -> Array:
        """What `keys` folds: (n_values + n_codes, m, n)."""
        mismatches = self._compare_codes(codes, query_codes)[0] * self.costs[:, None, None]
        return np.concatenate(
            [self.metric.term(self._differences(points, query_points)), mismatches]
        )

    def keys(self, points: Array, codes: Array, query_points: Array, query_codes: Array) -> Array:
        """Keys (m, n) of rows (m or 1, n, columns) against queries (m, columns)."""
        differences = self._differences(points, query_points)
        keys = fold_columns(self.metric.term(differences), self.metric.fold)
        differ, both = self._compare_codes(codes, query_codes)
        for cost, mismatches in zip(self.costs, differ, strict=True):
            self.metric.fold(keys, cost * mismatches, out=keys)
        if not self.metric.skips_missing:
            return keys
        present = np.concatenate([~np.isnan(differences), both])
        shared = (present * self.shares[:, None, None]).cumsum(axis=0)[
            -1
        ]  # Unlike sum, it always goes in order.
        return np.asarray(np.divide(keys, shared, out=np.ones_like(keys), where=shared > 0))

    def distances(self, keys: Array) -> Array:
        """The distances that users see."""
        return self.metric.output(keys, self.n_values + self.n_codes)

    def highest_key(self, radius: float) -> float:
        """The highest key whose distance, as users see it, is at most `radius`."""
        # Rounding rules out an inverse. Floats order as their bits do, so search those, 1,024 ways at a time.
        low, high = 0, int(np.array(np.inf).view(np.int64))
        while high - low > 1:
            bits = np.arange(0, high - low, max(1, (high - low) // 1024)) + low
            n_within = int(np.count_nonzero(self.distances(bits.view(np.float64)) <= radius))
            low, high = (
                int(bits[n_within - 1]),
                int(bits[n_within]) if n_within < len(bits) else high,
            )
        return float(np.array(low, np.int64).view(np.float64))


def _checked_factors(factors: ArrayLike, metric: Metric) -> Array:
    checked = np.array(factors, np.float64, ndmin=1)
    if not ((checked == 0) | ((checked >= 1 / LARGEST_VALUE) & (checked <= LARGEST_VALUE))).all():
        raise ValueError(f"a factor must be 0, or from {1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}")
    # Hamming asks only whether values differ, and a small factor could round a difference away.
    return checked if metric.is_norm else (checked != 0).astype(np.float64)


def _describe_value(value: float) -> str:
    if np.isnan(value):
        return "is missing (NaN)"
    return "is infinite" if np.isinf(value) else "is so large that distances could overflow"
